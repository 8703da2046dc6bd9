"""Functions around the tests: fitting, selecting, merging and loading."""
