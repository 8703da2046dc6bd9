"""The constants of bands and prediction sets that bear on validity."""

#: A score within this of the conformal threshold is kept. If smaller, rounding could break a tie.
TIE = 1e-9
#: A rank within this of a whole number is that number. If larger, a rank could be lost.
WHOLE_NUMBER = 1e-9

# The search for a curve's extremes over a joint confidence set. An extreme that falls short makes
# the band too narrow.
#: The most parameters for which that search has been checked against brute force.
MAX_PARAMETERS = 7
#: The walkers that sample the set, and the steps that each takes. With fewer, a part of the set
#: could be missed.
N_WALKERS, N_STEPS = 48, 30
#: A point needs no search of its own if, over all the known members, it differs from one that had
#: a search by at most this share of the band's reach. Its shortfall is then about half the square
#: of this; or where the curve has a kink, of the order of the second figure itself.
ALIKE, ALIKE_WITH_KINKS = 0.1, 0.06
#: The share of its reach by which each end is moved outward. It must exceed that shortfall, and
#: with kinks the ripples between them too.
MARGIN, MARGIN_WITH_KINKS = 0.02, 0.06
#: Nats by which the cutoff is lowered if the set is unbounded. Such a set has spurs too thin to
#: find, as where a steep curve passes through one outcome. If smaller, they could leave the band.
WIDER_IF_UNBOUNDED = 2.0
#: A search starts from each team of walkers that has this share of the reach. If larger, a second
#: local maximum could be missed.
CONTENDER = 0.4
#: The share of the reach to which one search converges. It must be well below the margin.
PRECISION = 1e-3
#: How far the search goes, at first and at most, in multiples of each parameter's typical size. An
#: end that still moves between the two is infinite. If nearer, a drift could be taken for a limit.
NEAR_LIMIT, FAR_LIMIT = 1e4, 1e7
