"""Prediction sets for new outcomes, and confidence bands for a mean curve."""
