"""What can be proved from a model's graph, whatever its data."""
