"""The constants that bear on the validity of a randomization test."""

import math

#: A statistic within this share of the observed one counts as a tie. With less, rounding error
#: could break ties in favour of rejecting.
TIE = 1e-9
#: The seed of the made-up assignments to which the model is fitted. With a common one, they could
#: be the real assignment of a user's simulation, and the fit would then have seen it.
PATTERN_SEED = 0x5EED_A551_6AED

# A column that was computed from the treatment, and is not computed again, can make a false effect.
#: It is refused if it matches the assignment by a chance of this many nats. With more it could
#: pass, and with fewer an innocent one would be refused more than once in 10,000 experiments.
NO_COINCIDENCE = math.log(1e4)
#: Points are on a line if it leaves this share of their variance. With less, a column that was
#: rounded could pass.
ON_A_LINE = 1e-4
#: An interaction also needs one line for all the arms to leave this many times that share,
OFF_ONE_LINE = 100
#: and is certain with this many distinct points in each arm. With more, some would pass.
POINTS_ON_A_LINE = 4
#: The columns among which every pair is compared. An interaction beyond them is not found.
MAX_PAIRED = 1_000

# To compute an innocent column again would make the statistic depend on the real assignment.
#: That is done only if a covariate would match the arms so well by a chance of this many nats,
CERTAIN = math.log(1e6)
#: and if its lines leave at most this share of its variance.
EXACT = 1e-10
#: A unit's arm can be read off the column if no other arm's value is within this many of the
#: column's standard deviations. With less, rounding error would count as a match.
SAME_VALUE = 1e-4

# An interval for a shift must hold every shift that is not rejected.
#: The farthest shift that is tried, in ranges of the outcomes. If it is not rejected, that side is
#: open. With a nearer one, the shift might not yet outweigh the outcomes' own differences.
FAR = 100.0
#: How far beyond an end shifts are tried, in its distances from the centre. A piece of the set that
#: lies between these is missed.
BEYOND = (30.0, 8.0, 2.0, 0.5, 0.1, 0.02)
#: Nats past the threshold, beyond which the other arms' shifts are not searched. They start level
#: with the two in question, so a search gains little. With fewer, it might have gained enough.
HOPELESS = 15.0
#: Nats to which that search converges, and which are taken off its result.
JOINT_MARGIN = 0.05
