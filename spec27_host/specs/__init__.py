"""Read spec files and datasets into one model, `Spec`, and write specs."""
