"""The Check protocol, every kind of check, and the one function that gives a verdict."""
