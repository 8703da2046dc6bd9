"""Mixtures, whose many peaks are reached by assigning rows to components."""
