"""Optimisers, samplers, splits and e-value arithmetic. Nothing here knows PyMC."""
