"""The constants of an inversion that bear on coverage.

A search tests only some of the values that it leaves out of a set. These say where else it looks.
"""

#: Multiples of an end's distance at which values are tried too. With fewer, a piece may be missed.
BEYOND = (1.5, 3.0, 12.0, 50.0, 250.0, 1000.0)
#: The number of those that are tried however strong the evidence is.
ALWAYS_TRIED = 2
#: Nats past the threshold at which a side is taken to have no further piece. A lower value would
#: stop the search where the evidence might still fall again.
HOPELESS = 25.0
#: Nats, and more for each parameter, by which a rival peak is too low to hold a piece of a set.
#: Lower values would skip a peak at which the test does not reject.
OUTCLASSED, OUTCLASSED_EACH = 25.0, 3.0
#: Fits from this many of a mixture's components are tried, as any of them may be the entry's.
MAX_SIBLINGS = 10
#: Nats of rounding noise at which a fit can no longer show that a value is rejected. With a higher
#: value, an end could be put where the arithmetic fails.
NOISY = 0.01
#: First steps from the estimate, beyond which an end is checked for such noise.
REMOTE = 3.0
#: Nats to be gained past a prior's bound, for a sequence to go there too. A higher value would
#: leave out a truth that lies plainly beyond it.
GAIN_PAST_BOUND = 0.5
