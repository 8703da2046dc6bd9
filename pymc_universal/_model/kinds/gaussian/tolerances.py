"""The constants that bear on the validity of the integrals over Normal effects."""

#: The nodes of two Gauss-Hermite rules. The lower bound uses the finer, less its difference
#: from the coarser. With fewer, that might not cover the error, and a numerator could be too high.
BOUND_NODES = (12, 20)
