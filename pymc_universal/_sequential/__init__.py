"""Tests and sets that hold however often the data are looked at."""
