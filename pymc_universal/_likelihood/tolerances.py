"""The constants of the likelihoods that bear on validity."""

#: Exact Hessians are trusted only where they cannot lose a direction, and so pass a slope for a
#: peak. The design's cross-products may have no eigenvalue below the first, as a share of the
#: largest, and no covariate may be more than the second times its usual size.
LEAST_EIGENVALUE, MOST_OUTLYING = 1e-9, 1e5
#: The relative difference allowed between the engine and the compiled likelihood. A wider one
#: could let a wrong design through.
AGREEMENT = 1e-9

#: The relative and absolute margin by which a subregion stops short of a jump. It must
#: keep rounding from crossing the jump, and leave out no likelihood that matters.
JUMP_MARGIN, LEAST_JUMP_MARGIN = 1e-10, 1e-12

#: A call subtracts one bound on its error, and a denominator adds this many back.
ERROR_MARGIN = 4
