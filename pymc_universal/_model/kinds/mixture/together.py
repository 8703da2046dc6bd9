"""The posterior modes of a plain mixture on many D1, with one call for all of them at each step.

Every D1 starts, steps and stops by its own rows alone, so no estimate owes anything to its D0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_universal._fit.estimators.bayesian import Auto
from pymc_universal._fit.estimators.estimate import Estimate, Estimator
from pymc_universal._fit.tolerances import LOOSE
from pymc_universal._likelihood.interface import Likelihood, Stacked, Subset
from pymc_universal._model.graphs.functions import LinkedCode
from pymc_universal._model.graphs.stacked import StackedCode
from pymc_universal._model.kinds.independent_rows import FEW_VALUES
from pymc_universal._model.kinds.mixture import em
from pymc_universal._model.kinds.mixture.starts import MixtureStarts
from pymc_universal._optimize.problem import Evaluations

MAX_STEPS = 12
#: Standard errors. A mode that is farther than the first from EM's solution, or at which the
#: likelihood is steeper than the second, may have collapsed or be held by a prior in conflict.
FARTHEST, STEEPEST = 8.0, 2.0


@dataclass(frozen=True, kw_only=True)
class ModesTogether(Auto):
    """The usual estimator, which can also fit many D1 at once."""

    names: tuple[str, ...]
    priors: StackedCode

    @np.errstate(all="ignore")
    def together(
        self, d1: Sequence[Subset], rngs: Sequence[np.random.Generator]
    ) -> list[Estimate | None]:
        """Fit some D1 of one length. None stands for one that needs the care of a call."""
        first, count, code = d1[0], len(d1), self.priors.code
        if code is None or not em.applies(self.names, first):
            return [None] * count
        start, bases = em.starts(self.names, d1, rngs)
        likelihoods, fixed = first.stacked(d1), np.tile(first.fixed, (count, 1))
        priors = code.stage(fixed, np.array(1.0), *self.prior.function.data)

        def points(places: np.ndarray) -> np.ndarray:
            return start + np.einsum("sij,sj->si", bases, places)

        def posteriors(places: np.ndarray) -> Evaluations:
            z = points(places)
            (values, gradients), (log_priors, slopes) = likelihoods(z), priors(z)
            return values + log_priors, np.einsum("si,sij->sj", gradients + slopes, bases)

        places = _climb(posteriors, start.shape)
        z = points(places)
        slopes = np.einsum("si,sij->sj", likelihoods(z)[1], bases)
        is_plain = ((np.abs(places) < FARTHEST) & (np.abs(slopes) < STEEPEST)).all(axis=1)
        parameters = first.likelihood.parameters
        return [
            Estimate(parameters.point(mode, first.fixed), mode[None], first.fixed)
            if plain
            else None
            for mode, plain in zip(z, is_plain, strict=True)
        ]


def _climb(objectives: Stacked, shape: tuple[int, ...]) -> np.ndarray:
    """Climb each function from 0 by BFGS. Return where each ended, or NaN if it has not."""
    count, size = shape
    places, lengths = np.zeros(shape), np.ones((count, 1))
    inverses = np.tile(np.eye(size), (count, 1, 1))
    values, slopes = objectives(places)
    # The curvature is only a guess until a step has been taken.
    tolerances = np.full(count, LOOSE / 100)
    for _ in range(MAX_STEPS):
        steps = np.einsum("sij,sj->si", inverses, slopes)
        goes_on = (steps * slopes).sum(axis=1) > tolerances
        if not goes_on.any():
            break
        steps *= lengths
        tried, ahead = objectives(places + steps)
        changes = slopes - ahead
        products = (steps * changes).sum(axis=1)
        rose = goes_on & (tried >= values) & (products > 0)
        shares = steps[rose] / products[rose, None]
        turn = np.eye(size) - shares[:, :, None] * changes[rose, None, :]
        inverses[rose] = turn @ inverses[rose] @ turn.mT + shares[:, :, None] * steps[rose, None, :]
        places[rose] += steps[rose]
        values[rose], slopes[rose], tolerances[rose] = tried[rose], ahead[rose], LOOSE
        lengths = np.where(rose[:, None], 1, lengths / 4)
    left = np.einsum("si,sij,sj->s", slopes, inverses, slopes)
    return np.where(((left <= tolerances) & np.isfinite(values))[:, None], places, np.nan)


def if_plain(estimator: Estimator, likelihood: Likelihood) -> Estimator:
    """Let the usual estimator fit many D1 at once, if the model is a small, plain mixture."""
    starts, parameters = likelihood.on().starts(), likelihood.parameters
    if type(estimator) is not Auto or not isinstance(starts, MixtureStarts):
        return estimator
    prior, code = estimator.prior, estimator.prior.function.code
    is_free = not (parameters.box.bounded or parameters.discontinuities or prior.reads)
    is_plain = is_free and set(starts.names) == set(parameters.variables)
    if not (is_plain and likelihood.n_units <= 2 * FEW_VALUES and isinstance(code, LinkedCode)):
        return estimator
    return ModesTogether(prior, names=starts.names, priors=StackedCode(code, 2))
