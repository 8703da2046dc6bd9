"""The constants that several fits share, and that cost only power or time."""

#: Nats left when an estimate is good enough, and when a mere start is.
LOOSE, START = 1e-2, 0.05

# How far a log or a logit has moved when it is taken to have diverged toward its boundary.
#: From the first start: it would be slow to come back in the next subregion.
DRIFTED = 6
#: From the priors' centre: an estimate this far out rules some outcomes out for good.
ON_BOUNDARY = 17
#: From the priors' centre: no new start is made from such a value.
UNUSABLE = 18
#: From 0: a mixture component with such a value has collapsed or emptied.
COLLAPSED = 25
