"""The constants of the search for an infimum. One that stops short is false evidence."""

#: The region that is searched goes this many times as far down as the best point so far.
SEARCH_WIDENING = 1.3
#: The climbs that start from each profile.
PROFILE_STARTS = 3
#: Standard errors from the estimate at which a coordinate has run off, as in separation.
RUN_OFF = 10.0

#: Nats. Against brute force on Laplace regressions, a search missed at most 0.001.
RIPPLE = 0.05
