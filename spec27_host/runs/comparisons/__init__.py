"""Compare a run with another, or with its baseline."""
