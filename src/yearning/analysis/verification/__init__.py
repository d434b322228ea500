"""Whether a search or the objective that it maximises is at fault."""
