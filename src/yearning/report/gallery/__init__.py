"""The page on which a person tags mistakes."""
