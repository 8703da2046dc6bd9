"""The constants that bear on the validity of a Monte Carlo test."""

#: A simulated statistic this close below the observed one counts as a tie, against rejecting. It
#: must exceed the optimiser's error, or the ties of discrete data would lower the p-value.
TIE = 1e-3
