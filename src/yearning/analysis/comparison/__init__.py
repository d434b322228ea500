"""Whether a change has helped, and how many examples it takes to tell."""
