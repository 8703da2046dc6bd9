"""Rewrites of a model, as people write it, into rows with a log-density each."""
