"""Where a run's recordings are kept, and when they are replaced or pruned."""
