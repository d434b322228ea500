"""Views of results: the terminal, TensorBoard and files."""
