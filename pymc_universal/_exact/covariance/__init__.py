"""Exact tails for the coefficients of a Normal model whose covariance has unknown parameters."""
