"""Finding predictions and targets in a module that was not written for us."""
