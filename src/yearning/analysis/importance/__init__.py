"""Weights that make a training set stand in for dev, from a classifier that tells the two apart."""
