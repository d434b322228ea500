"""The kinds of example on which a model does worst."""
