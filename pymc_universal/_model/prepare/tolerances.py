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
#: Log-likelihoods this close, relatively, show that a scale's sign makes no difference. Higher,
#: negative values that do matter are left out.
SYMMETRY_ERROR = 1e-9
