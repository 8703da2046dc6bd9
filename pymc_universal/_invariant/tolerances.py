"""The constants of the invariant e-values that bear on validity."""

#: A singular value of a null's unit columns below this, times their number, is rounding error. If
#: larger, a real direction of the null could be dropped, and would count as evidence.
RANK_ERROR = 1e-14
#: The same for what lies beyond another span. If larger, a model that only nearly follows a null's
#: directions would be taken to follow them exactly.
RANK_ERROR_BEYOND = 1e-9
#: The same on a stream's first rows, of columns that are orthonormal over all of its rows.
RANK_ERROR_OF_FIRST_ROWS = 1e-13
#: A unit direction of the null that is shorter than this on D1 cannot be fitted there. If smaller,
#: the fit's rounding error would be carried to D0, and would count as evidence.
UNSEEN_IN_D1 = 1e-7
#: A sum of columns that is this short, as a share of their own lengths, has cancelled. If larger, a
#: real direction of the null could be dropped.
CANCELLED = 1e-14
#: Residuals this small, as a share of the outcomes, are rounding error. If smaller, that error
#: could be scaled up into evidence.
EXACT_FIT = 1e-13
#: A contrast is estimable if at most this share of it lies outside the design's row space. If
#: larger, one that the data say nothing about could get a finite interval.
ESTIMABLE = 1e-8
#: The precision of an interval's half-width. Ten times this is added, so that it errs outward.
END_PRECISION = 1e-9
