"""The public entry points, one module each."""
