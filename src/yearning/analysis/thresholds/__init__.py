"""Where to put the line between yes and no."""
