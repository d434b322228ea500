"""Weights for sources and examples: checking, estimating and tuning them."""
