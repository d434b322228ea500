"""Many fits, on one runner."""
