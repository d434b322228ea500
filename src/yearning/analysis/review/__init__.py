"""Looking at mistakes: which ones, the sheet on which they are tagged, and what the tags add up to."""
