"""Randomised experiments, whose guarantee comes from the randomisation alone."""
