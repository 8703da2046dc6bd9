"""What every method shares: arguments, e-value arithmetic, splits, results and files."""
