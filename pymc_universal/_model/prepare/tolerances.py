"""How far a parameter's range goes past its prior's bounds.

A range that is too narrow leaves part of a null, or of a confidence set, unsearched.
"""

#: The values at which a scale, a probability or a correlation ends by its meaning. Without one,
#: a likelihood that is defined just short of it is taken to go on for ever.
NATURAL_ENDS = (-1.0, 0.0, 1.0)
#: The steps past a bound at which the likelihood is tried, relative to the bound's size. Fewer,
#: and a range on which it is defined may be missed.
STEPS_PAST_BOUND = (1e-9, 1e-4, 0.1, 0.9, 10.0)
#: The values of the other parameters at which each step is tried. Fewer, and it may be missed too.
N_PROBES = 3
#: The step back from a bound, relative to its size, at which a finite likelihood shows that the
#: bound is what ends it. With a longer one, an underflow on the way could pass for an edge.
STEP_INSIDE = 1e-9
#: A longer step from a bound of 0, near which a function of 1 / shape overflows.
STEP_FROM_0 = 0.1
#: The factors on the other parameters, at which a likelihood that has underflowed is tried again.
#: Without the second, a scale's range could be wider than it need be.
SHRINKAGES = (1.0, 1e-6)
#: Log-likelihoods this close, relatively, show that a scale's sign makes no difference. Higher,
#: negative values that do matter are left out.
SYMMETRY_ERROR = 1e-9
