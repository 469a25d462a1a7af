"""`spec27 import`: read logged conversations, store and score them, or write them as cases."""
