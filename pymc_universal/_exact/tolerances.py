"""The constants that bear on the validity of exact tails."""

#: The shares of α for a tail that is not in closed form, for the e-value that confines the nuisance
#: parameters, and for the e-value that the result reports. They must sum to at most 1.
TAIL_SHARE, CONFINING_SHARE, REPORTED_SHARE = 0.97, 0.025, 0.005

#: Standard errors by which a searched tail is moved outward, for what its search may have left.
#: With less, the p-value could fall below that of a member of the null.
SEARCH_MARGIN = 0.012
#: The same, as a factor on a tail that is found on a grid or by simulation.
TAIL_MARGIN = 1.02
#: Nats by which a search without gradients takes an e-value to be lower, for the same reason.
EDGE_MARGIN = 0.3
#: Those two for a meta-analysis of counts, whose many baselines are searched only roughly.
STUDY_MARGIN, STUDY_EDGE_MARGIN = 1.05, 1.0
#: That factor for a contrast between groups of counts. In small groups its tail has minor peaks.
GROUP_MARGIN = 1.15
#: The chance of the likeliest set of outcomes, above which a tail's jumps are too large to leave to
#: a smooth search. The exact tail is then scanned too, and multiplied by the second number.
COARSE, SCAN_MARGIN = 1e-6, 1.04
#: Standard errors of a simulated tail that are added to it, since the draws at one member say only
#: roughly what those at the next would. With fewer, a member's p-value could exceed the null's.
SIMULATION_MARGIN = 4.0
#: The draws just short of the observed statistic, of which the heaviest is added to the tail.
N_NEXT = 5
#: The times that it is added again, since its weight too differs by chance between members.
RESOLUTION_MARGIN = 1.0
#: A simulated series that falls short of the observed statistic counts in part, by a factor of e
#: less for each such amount. With less, the count would be too rough in ρ to find its top.
NEAR_MISS = 0.03
#: The multiple of that count's square root that is added, for the roughness that is left.
RANK_MARGIN = 0.7
#: Refitted statistics this close are tied, since each fit stops short by a little.
REFIT_TIE = 2e-3
#: Standard errors by which an end lies further out still, so that the test rejects all beyond it.
END_MARGIN = 0.006

#: Nats by which a null's verified maximum may pass that of the fit that a search has followed. With
#: more, the null has another peak, and the search says nothing about that.
OTHER_PEAK = 0.1
#: Nats below that fit at which a climb toward a curved null is given up.
FAR_BELOW = 50.0
#: Nats below the best peak of the whole model, within which a second peak may hold the truth.
RIVAL_PEAK = 15.0

#: The relative error up to which a model is taken to have the structure that was read from it.
#: With more, a statistic would be simulated under a law that is not the model's.
SAME_STRUCTURE = 1e-7
#: The relative change up to which a covariance's slopes are constant. With more, its score would
#: depend on the fit at which they are measured.
FLAT = 1e-4
#: Statistics this close are tied. With less, rounding could break a tie in favour of rejection.
TIE = 1e-9

#: A row's probabilities must sum to 1 this closely at a test point, or its law is taken as unknown.
#: At any other point the error is added to the tail.
MASS_ERROR = 1e-6
#: A characteristic function is dropped below this modulus, and what is dropped is added to the
#: tail.
NEGLIGIBLE_MODULUS = 1e-9
#: The frequencies reach this many inverse widths of the smoothed step. Fewer would cut off a part
#: of the integral that could be negative.
FREQUENCY_REACH = 6.0

#: The chance of a group's total is found from this many angles, and this many more per standard
#: deviation. With fewer, other totals would be confused with it by more than `TOTAL_ERROR`.
TOTAL_PERIOD, TOTAL_ERROR = (14, 7), 1e-8
#: The angles that a moment needs, beyond which the terms are below that error.
MOST_ANGLES = 19
#: The relative difference up to which the effects bear alike on two rows. With more, their total
#: would not remove them.
SAME_LOADINGS = 1e-12

#: The leverage above which a unit is fitted exactly. With more, rounding would pass for a residual.
FULL_LEVERAGE = 1 - 1e-8

# How thoroughly each supremum is searched for. With less, a least favourable member may be missed.
#: For a covariance: lattice points that are tried, evaluations for each coordinate, and the units
#: from the best fit at which a variance is as good as 0 or infinite.
N_CANDIDATES, EVALUATIONS, LIMIT = 12, 14, 12.0
#: For a parameter of the covariance: the rays for each nuisance parameter after the first, beside
#: those along the axes; and the standard errors at which each is tried.
RAYS_EACH, RAY_STEPS = 12, (1.5, 3.0, 4.5, 7.0, 12.0)
#: For two proportions: points of a null's curve, and values beyond the null's own.
N_MEMBERS, N_FURTHER = 500, 12
#: For a score: the distance within which two searches have met, and the standard errors behind the
#: best within which a search's exact tail is found.
SAME_MEMBER, COMPETITIVE = 0.15, 0.15
#: A row's influence is its jump in the score, times the change in its log odds that the e-value
#: allows. The influence from which rows are given starts, those rows for each unit of the largest
#: influence, and the most.
INFLUENTIAL, ROWS_EACH, MOST_ROWS = 1.0, 2.0, 8
#: For its scan: the directions, and the members.
N_RAYS, N_SCANNED = 16, 80
#: Distinct sizes of its terms, up to which it may lie on a lattice.
FEW_STEPS = 8
#: For a refitted ratio: the draws at each edge of the allowed set; and in a nonlinear regression,
#: whose tail may be heavy at several of them, the edges that are simulated in full.
N_PROBES, N_CURVED_EDGES = 40, 3
#: For a contrast between groups of counts: the ratio of each τ that is tried to the last, the most
#: that are tried above the fit's, and the edges that are simulated in full.
RUNG_FACTOR, MOST_RUNGS, N_GROUP_EDGES = 2.0, 6, 2
#: The nats past the edge of the allowed set to which those go; and the multiples of τ by which the
#: groups' levels are moved, of which the first that is allowed is tried.
RUNG_MARGIN, LEVEL_SHIFTS = 1.0, (1.0, 0.65, 0.35)
#: The log of a Poisson rate at which draws are capped. The statistic ignores any set with a count
#: past the second number, which must be far lower, so that the cap cannot change its law.
LARGEST_LOG_RATE, LARGEST_COUNT = 28.0, 1e10
#: A follow-up is as good as endless at this multiple of the last time; or on the whole line, at so
#: many ranges of the outcomes beyond it.
ENDLESS_FACTOR, ENDLESS_RANGES = 1e6, 20.0
#: The outcomes for each parameter that must differ from the commonest. With fewer, its tail can be
#: heaviest where all the rates fall together, which those edges miss.
EVENTS_EACH = 2
#: For a meta-analysis of counts: the ratio of each τ that is tried to the last, those whose
#: baselines are moved, and the members besides the fit that are simulated in full.
SPREAD_FACTOR, N_CLIMBS, N_SIMULATED = 1.6, 2, 2
#: The τ above which such a search is too rough, so that the tail is at least the sign test's.
ROUGH_SPREAD = 5.0
#: The standard errors from its estimate at which δ is tried, when τ is tested.
CONTRAST_STEPS = -5.0, -2.5, 0.0, 2.5, 5.0
#: For a series: the distances of ρ from its fit, over that at which its penalty starts; and the
#: standard errors beyond the null's own value at which the entry is tried too.
RADII, FURTHER_VALUES = (0.6, 1.2, 2.0), (0.4, 1.2)
#: And the amounts by which the sum of ρ falls short of 1, times the rows.
NEAR_UNIT_ROOT = (-2.0, 0.0, 3.0)
