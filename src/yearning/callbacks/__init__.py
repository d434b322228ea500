"""One thin file a callback: gather, call the mathematics, log."""
