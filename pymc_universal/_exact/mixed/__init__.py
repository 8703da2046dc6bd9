"""Exact tails in a mixed logistic or Poisson regression, given the totals of its groups."""
