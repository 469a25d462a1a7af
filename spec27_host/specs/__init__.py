"""Spec files and datasets, all read into one Spec."""
