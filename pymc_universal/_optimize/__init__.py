"""Optimisers. They see only callables, and know nothing of models or data."""
