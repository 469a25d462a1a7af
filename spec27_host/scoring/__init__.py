"""Transcript in, verdict out."""
