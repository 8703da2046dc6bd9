"""A model at rows that it has not seen: their distributions, and their mean curve."""
