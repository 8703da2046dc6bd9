"""Ways in which residuals can depart from a standard Normal, learned from data."""
