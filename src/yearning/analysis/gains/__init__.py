"""What each part of a system is worth."""
