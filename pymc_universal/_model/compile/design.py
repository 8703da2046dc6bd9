"""The design matrix of a logistic or a Poisson regression, read from its graph."""

import numpy as np

from pymc_universal._likelihood.counts import CountRegressions
from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.interface import Likelihood

MAX_ENTRIES = 200_000  # of a design; with more, each fit's time goes on arithmetic anyway
FAR = 2.0**100  # a coefficient at which the offset costs its covariate no digits
#: Validity: Newton's method is trusted only where it cannot lose a direction to rounding error. So
#: the covariates' cross-products may have no eigenvalue below the first, as a share of the largest,
#: and no covariate may be more than the second times its usual size.
LEAST_EIGENVALUE, MOST_OUTLYING = 1e-9, 1e5
#: Validity: the relative difference allowed between the closed form and the compiled likelihood.
AGREEMENT = 1e-9


@np.errstate(all="ignore")
def regression(
    likelihood: Likelihood, predictor: BoundFunction, is_binomial: bool
) -> CountRegressions | None:
    """Write a likelihood in closed form, if its design is well conditioned and the two agree."""
    (outcome,), parameters = likelihood.outcomes, likelihood.parameters
    staged, size = predictor.stage(parameters.nothing_fixed()), len(parameters.base)
    points = np.vstack([np.zeros(size), FAR * np.eye(size)])
    table = np.array([staged(z)[0] for z in points])[:, outcome.columns[0]]
    design = np.ascontiguousarray((table[1:] - table[0]).T / FAR)
    if not (np.isfinite(table).all() and _is_well_conditioned(design)):
        return None
    y = outcome.values.astype(float)
    trials = np.ones(len(y)) if outcome.trials is None else outcome.columns[outcome.trials]
    found = CountRegressions(design[None], table[:1], y[None], 1.0 * trials[None], is_binomial)
    return found if _agrees(found, likelihood) else None


def _is_well_conditioned(design: np.ndarray) -> bool:
    sizes = np.abs(design)
    largest = sizes.max(axis=0)
    if not largest.all():
        return False
    is_usual = sizes > largest / MOST_OUTLYING
    if (2 * is_usual.sum(axis=0) <= np.count_nonzero(sizes, axis=0)).any():
        return False
    unit = design / largest
    unit /= np.linalg.norm(unit, axis=0)
    eigenvalues = np.linalg.eigvalsh(unit.T @ unit)
    return bool(eigenvalues[0] > LEAST_EIGENVALUE * eigenvalues[-1])


def _agrees(found: CountRegressions, likelihood: Likelihood) -> bool:
    """Compare the value and the gradient, at a point that owes nothing to the outcomes."""
    sizes = np.abs(found.design[0]).max(axis=0)
    z = np.sin(1.0 + np.arange(len(sizes))) / sizes / np.sqrt(len(sizes))
    value, gradient = likelihood.on()(z)
    own, slopes, _ = found(z[None])
    error = AGREEMENT * (abs(value) + found.y.sum())
    is_level = abs(own[0] + found.constants()[0] - value) < error
    return bool(is_level and (np.abs(slopes[0] - gradient) < error * sizes).all())
