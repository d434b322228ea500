"""Where the error comes from: bias, variance, data mismatch and overfitting to dev."""
