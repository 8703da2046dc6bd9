"""The constants that bear on the validity of a sequential test of a model."""

# To resume with another model, or with changed rows, would join two processes into one.
#: A relative change in the likelihood of the old rows that passes for rounding error. With more, a
#: real change could pass.
SAME_LIKELIHOOD = 1e-7
#: How far from the priors' centre that likelihood is probed. The later steps are for one that is 0
#: at the first, and are taken until it has been positive at `N_PROBES` points.
PROBE_STEPS = (1e-4, 0.3, 2, -2, 6, -6, 15, -15)
N_PROBES = 3
#: The digits that are compared of a prior's bounds, which come through a transform.
SUPPORT_DIGITS = 12
#: With fewer rows the covariates are not hashed, since a vector of constants could pass for one.
MIN_HASHED_ROWS = 8
#: Follow-up times that differ by this share of the longest are the same. With more, a record could
#: be changed after it was used.
SAME_TIME = 1e-9

# The invariant e-value is false evidence if earlier outcomes steered the covariates.
#: The rows ahead at which that is tested, for doses that change with each row or with each cohort.
STEERING_LEADS = (1, 3, 10)
#: The level of each test. A lower one misses more steering, and a higher one costs power.
STEERING_LEVEL = 1e-6
#: The first rows, which are tested. Steering that starts later is missed.
STEERING_ROWS = 5_000
