"""Tests whose numerators move with the null, and so pay little for nuisance parameters."""
