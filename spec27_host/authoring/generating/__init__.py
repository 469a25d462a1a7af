"""`spec27 generate`: have a model draft cases from a policy."""
