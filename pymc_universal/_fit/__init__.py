"""Fitting a likelihood: the null's supremum, and apart from it the estimators."""
