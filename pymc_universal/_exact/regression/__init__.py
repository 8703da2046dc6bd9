"""Exact tails for a regression with independent rows, of any distribution."""
