"""One metric to optimize, and others that need only be good enough."""
