"""Inference on a mean with no model: families of distributions, bets against them, and KLinf."""
