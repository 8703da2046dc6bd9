"""The constants that bear on the validity of a model check."""

#: Residuals are tilted only within this many standard deviations. Further out a CDF has too few
#: digits, and the tilted density would not be normalised.
LIMIT = 6.0
#: A narrower interval of residuals is taken as a point, since its mass would be all rounding error.
NARROWEST = 1e-7
#: A probability within this share of the CDF is that of the lowest possible outcome. With less,
#: rounding could count part of the lower tail twice.
CDF_ERROR = 1e-11
#: Continuous outcomes are checked as rounded if one step of their grid has more than this
#: probability, as a Normal's has at a quarter of its scale. With more, ties would count as a fault.
COARSE = 0.1
#: The quantile of the rows' densities at which that probability is taken.
COARSE_QUANTILE = 0.9
#: A mixture of more than so many components may have at most so many parameters. With more, its
#: maximum could be missed.
MANY_COMPONENTS = 9
MOST_IN_MIXTURE = 60

# Rows that were sorted within groups would count as serial correlation. A stricter value of any of
# these lets such rows through, and a looser one hides real correlation.
#: They were sorted if the steps one way outnumber the others by this share of all,
STEP_MAJORITY = 0.25
#: and outnumber those of the fitted mean by this share and by this many standard errors,
UNEXPLAINED_SHARE = 0.1
UNEXPLAINED_ERRORS = 2.5
#: and if at most this share of the steps back follow another. In a real series, many do.
REPEATED_SHARE = 0.15
#: The fewest pairs of adjacent rows that must share a covariate's value, for their order to tell.
MIN_PAIRS = 10
