"""From graphs to functions of arrays."""
