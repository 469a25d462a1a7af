"""What an agent may do, worked out from its options and from what this machine can enforce."""
