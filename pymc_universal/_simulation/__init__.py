"""Power and Monte Carlo tests, from data that the model draws."""
