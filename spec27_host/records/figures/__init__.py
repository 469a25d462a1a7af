"""The figures of a run: pass rates with their intervals, robustness, and differences."""
