"""A likelihood as arrays and functions, with no graph, so that it can be sent to a worker."""
