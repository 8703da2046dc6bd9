"""The thresholds at which compiled code is checked. A fault that is missed is false evidence."""

#: The relative difference allowed from PyMC's own log-density. Rounding is far smaller. Higher
#: misses a fault in compiling.
REFERENCE_ERROR = 1e-6
#: The step from the priors' centre to the point at which the two are compared. Lower misses a
#: fault that vanishes at the centre.
FAR_STEP = 0.3
#: A shorter step, for when PyMC loses its digits at the longer one. Lower misses the same.
NEAR_STEP = 1e-3
#: The error of a probability that PyMC computes as one minus another. Higher misses a wrong tail.
PROBABILITY_ERROR = 1e-15
#: The least that such a probability can be. Lower misses a wrong tail.
LEAST_PROBABILITY = 1e-17
#: The relative error in the log of a discrete term below that. Higher misses a wrong tail.
TAIL_ERROR = 0.02
#: With more rows than this, only a sample is compared. Lower misses a fault in a few rows.
MAX_COMPARED = 20_000
#: The size of that sample. Lower misses the same.
SAMPLED_ROWS = 2000

#: The tail probability beyond which a hand-written CDF is not compared with its density. Higher
#: misses a CDF that is wrong in its tails, and residuals then reject a right model.
CDF_TAIL = 0.02
#: The relative error allowed in its rise. Higher misses a wrong CDF.
RISE_ERROR = 0.01
#: The absolute error allowed besides. Higher misses a wrong CDF.
RISE_FLOOR = 1e-7
#: How far it may go above 1. Higher misses a wrong CDF.
CDF_EXCESS = 1e-6
#: The share of rows that may disagree, as at a kink. Higher misses a wrong CDF.
WRONG_SHARE = 0.2
