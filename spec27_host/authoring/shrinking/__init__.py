"""Reduce a failed conversation to the smallest scripted spec that fails in the same way."""
