"""A conversation's world, from the guest's side: its fixture, and its services."""
