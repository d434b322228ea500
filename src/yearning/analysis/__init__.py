"""The mathematics: plain functions over arrays, each beside its result type. No Lightning."""
