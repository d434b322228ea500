"""Weighting the loss of a training step."""
