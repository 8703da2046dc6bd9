"""The thresholds of the search for a maximum.

Those marked "Validity" bear on the denominator, where a wrong value could leave a peak unfound and
so create false evidence. The others cost only power or time.
"""

#: Validity: nats left when a local fit is first compared with the others.
ROUGH = 1e-4
#: Validity: local fits that end this close in value are taken to have found one peak.
SAME = 5e-3
#: Validity: a rough fit within this many nats of the best is finished and verified.
CONTENDER = 1.0
#: Validity: a search that has not settled after this many starts has failed.
MAX_STARTS = 600
#: Validity: starts in a row that must gain nothing. Fewer are needed if a search of similar data
#: has supplied its peaks, and fewer still if that found only one and the rows are plentiful.
PATIENCE, SHARED_PATIENCE, REGULAR_PATIENCE = 24, 10, 4
#: Validity: the first and the last of those, where the peak is on the edge of a support.
EDGE_PATIENCE, REGULAR_EDGE_PATIENCE = 12, 1
#: Validity: where only a few scales can give another peak, fits start this far along each log.
SCALE_JUMPS = (-3.0, 2.0)
#: Validity: a scale of latent values is scanned if it moves far within this many standard errors.
SCALE_RADIUS = 2.0
#: Validity: the pairs of nonlinear parameters whose values a thorough search tries swapping.
MAX_EXCHANGES = 15
#: Validity: the bends of a curve that a thorough search scans, for each pair of the parameters that
#: bend it and in all, and the best of them from which it climbs.
SCANNED_BENDS, MOST_BENDS, BEST_BENDS = 200, 2_000, 5
#: Validity: rows for each parameter that count as plentiful.
PLENTIFUL = 15
#: Validity: further idle starts for each rival peak, and the most that they can add.
PER_RIVAL, MOST_FOR_RIVALS = 8, 150
#: Validity: a peak more than this many nats below the best is not one of its crowd.
RELEVANT = 12.0
#: Validity: the most that the chance may be of one more start finding a new peak.
UNSEEN = 0.05
#: Validity: up to this many subregions are each searched in full.
FEW_SUBREGIONS = 12
#: Validity: of more subregions, this many of the best are searched in full at a time.
CONTENDERS = 3
#: A coordinate that has moved this far may have slid along a level ridge.
SLID = 1e6
#: Validity: nats that holding it still may lose, to rounding error, if the ridge is level.
LEVEL = 1e-2
#: Validity: a fit has lost its digits if this relative change moves its value by more than that.
LAST_DIGITS = 2e-15
#: The coordinates that are held still, one after another, before such a fit is given up.
MOST_HELD = 8

#: Nats left when an estimate is good enough, and when a mere start is.
LOOSE, START = 1e-2, 0.05
#: Nats above a density as wide as the data, at which a fit that never ends has collapsed.
DEGENERATE = 12.0
#: Nats above a density as wide as the value itself. Floats are no finer.
RESOLUTION = 30.0

# How far a log or a logit has moved when it is taken to have run off toward its boundary.
#: From the first start: it would be slow to come back in the next subregion.
DRIFTED = 6
#: Validity: from the best peak: the fit is on that peak's plateau, and is no rival.
ON_PLATEAU = 12
#: From the priors' centre: an estimate this far out rules some outcomes out for good.
ON_BOUNDARY = 17
#: From the priors' centre: no new start is made from such a value.
UNUSABLE = 18
#: From 0: a mixture component with such a value has collapsed or emptied.
COLLAPSED = 25
#: Validity: a smooth climb that stalls below the best peak, with a log this far from its value
#: there, has met rounding error on a plateau. It is not finished by the ellipsoid method.
FAR_LOG = 15.0
