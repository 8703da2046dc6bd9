"""Estimates from D1. A poor one costs power, and never validity."""
