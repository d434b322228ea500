"""Private, repeatable access to the examples behind the loaders and datasets that users give."""
