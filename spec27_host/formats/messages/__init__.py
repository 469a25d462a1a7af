"""Read chat messages, as other programs write them, into turns."""
