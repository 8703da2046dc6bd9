"""The constants that bear on validity, in what every method shares."""

# Sorted rows seem to foretell each other, which is false evidence in a sequential test. A stricter
# value of any of these lets such rows through, and a looser one refuses innocent data.
#: Rows count as sorted with at most this share of the steps against the order that a shuffle has,
STRAY_STEPS = 0.1
#: provided that a shuffle gives such an order only by a chance of this many nats,
SORTED = 12.0
#: or if the first of them are in an order that a shuffle gives by a chance of this many nats,
SORTED_RUN = 30
#: or if one value divides them into two runs, each of at least this length.
SHORTEST_RUN = 15
#: Bins are also looked for in this share of the rows, since new ones may follow the sorted ones.
SORTED_HEAD = 0.9
#: Rows were sorted by a rounded value if the gaps between its bins are below this many times the
#: gaps between the values within a bin.
BIN_GAP = 5.0
#: With two bins, so many values on each side of the cut must lie within a bin's standard deviation,
#: which is scaled down in bins of more than `BIN_ROWS` rows.
VALUES_AT_CUT = 10
BIN_ROWS = 200
#: Standard errors from which a slope within groups shows a real drift, and so excuses the order.
DRIFT = 3.0
#: A covariate excuses the order if its steps agree with the outcome's by this much on average,
#: over at least `FEWEST_STEPS` steps.
IN_STEP = 0.75
FEWEST_STEPS = 10

#: A resumed stream skips rows that new ones would match only by a chance of this many nats. With
#: more, old rows would be counted twice; with fewer, new ones would be dropped.
NO_COINCIDENCE = 20.0
#: The rows that a stream keeps from each end. A repeat of rows between them is not recognised.
REMEMBERED = 2048

#: Nats by which an e-value may fall short of a threshold of e-BH, so that one exactly at it still
#: passes once both are logs. The false discovery rate can exceed its level by this share.
LOG_ROUNDING = 1e-12
