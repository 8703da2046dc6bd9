"""Exact p-values for a sample of fixed size, and the intervals that invert them."""
