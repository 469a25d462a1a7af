"""Chat messages as other programs write them, read into turns."""
