"""Exact tails in a Normal regression on earlier values of its own outcome."""
