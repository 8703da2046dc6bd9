"""Confidence sets."""
