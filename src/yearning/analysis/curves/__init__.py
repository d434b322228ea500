"""Learning curves: subsets to train on, a forecast from the errors, and a verdict."""
