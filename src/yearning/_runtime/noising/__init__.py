"""Adding noise to training batches, and evaluating under it."""
