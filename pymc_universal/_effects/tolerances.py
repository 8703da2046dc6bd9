"""The constants that bear on whether an average effect is the one that was asked for."""

#: Standard deviations by which a precomputed column may differ from its formula, as after being
#: written to a file. With fewer, an interaction would be held still while its factor is varied.
EXACT = 1e-4
#: The same, for five neighbouring values of a spline's basis and the cubic through them.
SMOOTH = 1e-7
#: Rows beyond a formula's coefficients. With fewer, a column could fit it by chance.
FEWEST_SPARE = 4
