"""Inference on a mean with no model, by betting and KLinf."""
