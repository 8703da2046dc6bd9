"""Reading and compiling PyMC models: the only place for graph surgery."""
