"""The thresholds of the checks on the user's data.

A check that misses what it looks for lets false evidence through. Each comment says which way that
lies. The other way refuses more ordinary models.
"""

#: The rows that are searched for identities and for sort keys. Lower misses.
MAX_ROWS = 20_000

# Covariates that were computed from the outcomes. One that is missed puts D0 into D1's covariates.
#: The rows that are compared with each lag and each window. Lower misses long windows.
HEAD = 360
#: The last rows of those, on which the lags and windows are ranked. Lower misses.
RANKED_ROWS = 100
#: The best-ranked candidates, which are tested in full. Lower misses.
N_CANDIDATES = 3
#: The longest lag that is always tried; longer ones are tried if correlations point. Lower misses.
MAX_LAG = 60
#: The same, for a function of the outcome. Lower misses.
MAX_TRANSFORMED_LAG = 12
#: The longest lag in a weighted mean with unknown weights. Lower misses.
MAX_FILTER_LAG = 15
#: The correlation of two columns' differences at which a longer lag is tried. Higher misses.
LAG_CORRELATION = 0.2
#: The widths of the rolling summaries that are tried. Any other width is missed.
WINDOWS = (*range(2, 121), 150, 180, 200, 250, 252)
#: The groupings within which rows are compared. Lower misses.
MAX_GROUP_COLUMNS = 10
#: Nats against chance that an identity needs; the many comparisons use up about ten. Higher misses.
EVIDENCE = 18.0
#: The same for a group's mean in the outcome's own units, where few are compared. Higher misses.
EXACT_MEAN_EVIDENCE = 12.0
#: The same for the last row's outcome, if it takes few values and every row agrees. Higher misses.
TIED_LAG_EVIDENCE = 6.0
#: The changes of value that it needs. With fewer, sorted rows would pass for a lag. Higher misses.
TIED_LAG_CHANGES = 3
#: The error in a column that was kept in a file, as a share of its spread. Lower misses.
FILE_ERROR = 1e-6
#: The error in a column in single precision, as a share of its largest value. Lower misses.
SINGLE_ERROR = 2e-7
#: The same in double precision. Lower misses.
DOUBLE_ERROR = 1e-13
#: The multiple of those errors that is allowed after a change of units. Lower misses.
ERROR_MARGIN = 4
#: For all the rows, and for the share of a panel's that fit best: the multiple of the standard
#: deviation of rounding by which a lag may be off. Lower misses.
ROUNDING_MARGINS = {1.0: 1.5, 0.6: 1.05}
#: The relative error within which two difference ratios make a candidate. Lower misses.
RATIO_ERROR = 1e-3
#: The difference ratios that must agree. Higher misses.
MIN_RATIOS = 3
#: The relative error within which quantities that were computed from a column agree. Lower misses.
DERIVED_ERROR = 1e-6
#: The same for ratios of small differences, which lose digits. Lower misses.
QUOTIENT_ERROR = 1e-5
#: The same for the slope of one column on another. Lower misses.
SLOPE_ERROR = 1e-7
#: A column with a larger share of distinct values is as good as continuous. Higher misses.
FINE = 0.9
#: A column with no more than this share may label groups. Lower misses.
COARSE = 0.6
#: The share of rows that may break a pattern, as the first of each series does. Lower misses.
STRAY = 0.02
#: The fewest rows in which anything is sought. Higher misses.
MIN_ROWS = 8
#: The fewest changes of value among the rows that agree. Higher misses.
MIN_CHANGES = 7
#: The fewest changes of direction for a monotone function of a lag. Higher misses.
MIN_REVERSALS = 10
#: The fewest distinct values for a monotone function of a later outcome. Higher misses.
MIN_LEAD_VALUES = 21
#: The fewest distinct values for a running mean, or for copies on a grid. Higher misses.
MIN_VALUES = 12
#: The fewest rows that must show a match, beyond those that chance explains. Higher misses.
MIN_MATCHES = 5
#: A covariate that orders all but this share of the outcomes is taken as their cause, and its lag
#: is not compared with theirs. Higher misses.
CAUSE_REVERSALS = 0.1
#: The share of rows, beyond chance, that must equal a lag or a window. Higher misses.
AGREEING_SHARE = 0.3
#: The share of steps that must be those of a running mean. Higher misses.
RUNNING_SHARE = 0.4
#: The share of a column's values that must be copies, or be linear in the outcome. Higher misses.
COPIED_SHARE = 0.2
#: The same for copies of outcomes that lie on a grid. Higher misses.
COPIED_SHARE_ON_GRID = 0.45
#: The share of copies that are the row's own, above which a column is no mere lag. Higher misses.
OWN_SHARE = 0.3
#: The multiple of the matches by chance that copies must reach. Higher misses.
CHANCE_MULTIPLE = 4
#: A copy's error, at most, as a share of the usual gap between outcomes. Lower misses.
GAP_SHARE = 0.02
#: The least weight that counts in a weighted mean. Higher misses.
LEAST_WEIGHT = 1e-3
#: The least ratio of singular values at which those weights are identified. Higher misses.
LEAST_CONDITION = 1e-4
#: The columns of a wide outcome that are compared with the covariates. Lower misses.
MAX_SOURCES = 5

# Rows that are copies of others. If they are missed, D1 holds outcomes of D0.
#: The fewest values that must be repeated. Higher misses.
MIN_REPEATED = 10
#: Their least share of the distinct values. Higher misses.
REPEATED_SHARE = 0.25
#: The median gap between values over the least, below which rounding explains them. Higher misses.
SPARSE_GAPS = 12

# The mass of a hand-written density. A mass that is not 1 shifts the log e-value in every row.
#: Nats that the error in the mass may add up to, over all the rows. Higher misses.
TOTAL_MASS_ERROR = 0.02
#: The error always allowed in one row, as for a constant in single precision. Higher misses.
ROW_MASS_ERROR = 2e-7
#: The rows that are checked at random, besides those at which a covariate is extreme. Lower misses.
CHECKED_ROWS = 8
#: The parameter values at which the mass must be 1. Lower misses.
CHECKED_POINTS = 2
#: The error allowed in a sum of probabilities that is not added term by term. Higher misses.
SUM_ERROR = 1e-3
#: The error of each piece of an integral, far below what is allowed in the whole. Higher misses.
PIECE_ERROR = 1e-10
#: Nats by which a log-density differs on both sides of an atom. Lower takes a density for an atom.
JUMP = 1e-3
#: A constant density far from the data stands for 0 if its mass over one spread of the outcomes is
#: below this. Higher misses.
FLOOR_MASS = 1e-6
#: Nats by which the log-probability of a tail may turn back. Higher misses.
WOBBLE = 1e-6
#: Nats by which a log-probability may be above 0. Higher misses.
ABOVE_ONE = 1e-9
#: Nats within which the log-probability of a tail must come to 0. Higher misses.
NEAR_ONE = 1e-3
#: The largest standard error at which a multivariate mass is measured. Higher misses.
JOINT_MAX_ERROR = 0.02
#: The standard errors by which it may then differ from 1. Higher misses.
JOINT_ERRORS = 5
#: A further difference that is allowed. Higher misses.
JOINT_SLACK = 1e-3
#: An estimate above this rules out 1, whatever its error. Higher misses.
JOINT_EXCESS = 20.0
#: The rows on which terms are shown not to depend on each other. Lower misses.
SAMPLED_ROWS = 200

# A Potential of several outcome arrays is not held to a mass of 1, so a covariate must not pass.
#: The multiple of its range beyond its values at which an outcome is tried. Higher misses.
FAR = 10.0
#: The share of its highest density that it must have fallen below there. Higher misses.
FALLEN = 0.1
#: The least relative change in the density of a share, which has no tail. Lower misses.
SHARE_VARIATION = 0.5
#: The least mass that the marginal may have over the values that were seen. Lower misses.
LEAST_SEEN = 0.5
#: The most. Higher misses.
MOST_SEEN = 1.2
#: The relative error within which an array is a combinatorial constant. Higher misses.
CONSTANT_ERROR = 1e-8
#: Columns with a correlation this near 1 are one column in two units. Higher misses.
SAME_COLUMN = 1e-9

# Survival data in Poisson form, which can be neither simulated nor checked as counts.
#: Real counts look so like events with this probability, which is cause to refuse. Lower misses.
SURE = 2e-5
#: This probability is cause to doubt a rejection. Lower misses.
LIKELY = 1e-2

# Rows that were sorted by their outcomes. If that is missed, earlier rows predict later ones.
#: The columns of a wide outcome that are tried as keys. Lower misses.
MAX_OUTCOMES = 50
#: The columns that are combined into a key. Lower misses.
MAX_KEY_COLUMNS = 30
#: The steps from which their weights are learned. Lower misses.
MAX_STEPS = 200
#: The steps for each column, below which some combination is in order by chance. Higher misses.
STEPS_A_COLUMN = 5
#: The rates of one column over another that are tried. Lower misses.
MAX_RATES = 40
#: The groupings that are tried. Lower misses.
MAX_GROUPINGS = 8
#: The most groups for each row. Lower misses.
GROUP_SHARE = 0.75
#: The least mean length of a covariate's runs, for it to label groups. Higher misses.
RUN_LENGTH = 2.5
#: The sizes of unlabelled blocks that are tried. Any other size is missed.
BLOCK_SIZES = range(2, 31)
#: The fewest such blocks. Higher misses.
FEWEST_BLOCKS = 15
#: Nats at which groups count as sorted; fewer than for rows, since groups are few. Higher misses.
SORTED_GROUPS = 10.0
#: The share of groups that must be in order, if others were added after them. Higher misses.
SORTED_SHARE = 0.7
#: The share of all times in order, at which censored ones count as sorted too. Higher misses.
SORTED_TIMES = 0.9
#: The ratio of between-group to within-group variance at which groups that are not exchangeable may
#: really rise one after another. Lower misses.
REAL_DIFFERENCES = 4.0

#: The largest outcome, and one over the smallest scale. Higher, a square overflows in a fit.
LARGEST = 1e120

#: Rows that are drawn at each of two points, to show that a missing factor has no parameter in it.
#: With fewer, a factor that changes a little with the parameters could pass, and bias every test.
OWN_DRAWS = 40_000
#: Standard errors by which their mean likelihood ratio may differ from 1.
OWN_DRAW_ERRORS = 4.5
