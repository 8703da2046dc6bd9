"""Reading and compiling a PyMC model. No other package touches a graph."""
