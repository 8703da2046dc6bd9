"""Tools for PyTensor graphs, which know nothing of any one model."""
