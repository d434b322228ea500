"""What error analysis needs from a Trainer: examples, their features, and the dynamics of the fit."""
