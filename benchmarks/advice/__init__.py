"""Is the advice right? Faults are planted on real data, and every remedy is tried."""
