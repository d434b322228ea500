"""Fitting fresh copies of the user's module with the user's own recipe, and leaving no trace."""
