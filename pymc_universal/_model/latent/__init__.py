"""Likelihoods with Normal effects integrated out."""
