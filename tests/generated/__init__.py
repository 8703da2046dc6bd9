"""Seeded models and data with a known truth, and the invariants that every function must keep.

`cases` draws a truth and data in NumPy, `writings` turns one into a model as a user might write
it, `watching` looks inside a call, and `checks` holds the invariants of each public function.
"""
