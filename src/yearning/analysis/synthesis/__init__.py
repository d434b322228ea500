"""Whether a model has overfit to the noise that it was trained with."""
