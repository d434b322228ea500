"""From everything that a run measured to what to do next."""
