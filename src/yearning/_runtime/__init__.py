"""The only code that reaches into a Trainer. One `Runtime` serves all of its callbacks."""
