"""Estimators on D1, null fits on D0, and the records that hold their results."""
