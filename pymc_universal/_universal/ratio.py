"""An e-value against each member of the null, and the infimum of those.

    e(θ) = Σ weight · Π over batches of L(batch; offset + keep · θ) / L(batch; θ)

Each batch's offset comes from earlier batches. So if θ is true, each product has a mean of at most
1, and so does e(θ). The infimum over the null is at most e(true θ), and is an e-value for the whole
null. Leaving terms out only lowers it, so they may be chosen after seeing the data.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from pymc_universal._core import evalues
from pymc_universal._core.errors import NullFitError
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.region import Region
from pymc_universal._likelihood.regression import Batch
from pymc_universal._likelihood.stack import Stack
from pymc_universal._optimize.problem import Box, Evaluations, Objective, Problem, remembering
from pymc_universal._universal.infimum_starts import InfimumStarts
from pymc_universal._universal.paths import Forecast, PastFit, Path
from pymc_universal._universal.tolerances import RIPPLE

NEGLIGIBLE = 4.0  # nats below the best, at which a term is not worth evaluating
MAX_COSTLY_TERMS = 4  # that are kept near the data, where rows are not independent
FAR_TERMS = 2  # of each sort, that are kept for what they add far from the data
FARTHEST = 200.0  # that a log or a logit is taken to be, at the end of its range


@dataclass(frozen=True)
class Term:
    """One numerator on one path: batch `k` is scored at `offsets[k] + keep[k] * z`."""

    path: int
    log_weight: float
    keep: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class Member:
    """Reads the points of a null, whose `fixed` values override some coordinates of `z`.

    Attributes
    ----------
    held, anchor : numpy.ndarray
        Marks those coordinates, and gives the values that they stand for.
    released : numpy.ndarray
        Marks the coordinates that are natural values, free of their priors' bounds.
    """

    fixed: np.ndarray
    held: np.ndarray
    anchor: np.ndarray
    released: np.ndarray
    box: Box

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, parameters: Parameters, fixed: np.ndarray) -> "Member":
        """Find the coordinates that some fixed values stand for."""
        held, released = np.zeros((2, len(parameters.base)), dtype=bool)
        for variable in parameters.variables.values():
            own = fixed[variable.natural]
            at = variable.unconstrained
            if variable.kind == "elementwise":
                held[at], released[at] = np.isfinite(own), np.isinf(own)
            else:
                held[at] = np.isfinite(own).all()
        anchor = parameters.unconstrained(np.where(np.isfinite(fixed), fixed, parameters.centre))
        anchor = np.where(np.isfinite(anchor), anchor, np.sign(np.nan_to_num(anchor)) * FARTHEST)
        return cls(fixed, held, anchor, released, parameters.box)

    @property
    def on_boundary(self) -> bool:
        """Whether some fixed value is at the end of its range, which no `z` reaches."""
        return bool((np.abs(self.anchor[self.held]) == FARTHEST).any())

    def batches(self, path: Path) -> list[Subset]:
        """Return a path's batches, with any released values let past their bounds too."""
        if not self.released.any():
            return path.batches
        free = np.isinf(self.fixed)
        return [b.fix(np.where(free & np.isnan(b.fixed), np.inf, b.fixed)) for b in path.batches]

    def moved(
        self, keep: np.ndarray, offsets: np.ndarray, z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the points at which batches are scored, and how fast those move with `z`."""
        points = offsets + keep * np.where(self.held, self.anchor, z)
        inside = self.box.clip(points)
        rates = np.where(self.released, 1.0, keep * (~self.held & (inside == points)))
        return np.where(self.released, z, inside), rates


@dataclass(frozen=True, kw_only=True)
class InverseSum(Subset):
    """Minus the log of a sum of likelihood ratios, in the guise of a log-likelihood.

    Its supremum is found and verified by the code that finds a denominator, with the same care.
    """

    rows: Subset  # the plain likelihood, which guides the search

    @classmethod
    def around(cls, rows: Subset, **terms: Any) -> Self:
        """Combine some terms. However regular the likelihood, their sum may have several peaks."""
        searched = replace(
            rows.likelihood, one_peak=False, concave_in=frozenset(), starts=InfimumStarts
        )
        return cls(searched, rows.outcomes, rows.fixed, rows=rows, **terms)

    @abstractmethod
    def _log_terms(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log of each weighted term, and its gradient."""

    @cached_property
    def whole(self) -> Subset:
        """The plain likelihood, with the null's values fixed."""
        return self.rows.fix(self.fixed)

    @property
    def estimate(self) -> PastFit | None:
        """A fit with the priors, which stays finite where the likelihood's own peak does not."""
        return None

    @property
    def _denominators(self) -> list[Subset]:
        return [self.whole]

    @cached_property
    def _remembered(self) -> Objective:
        return remembering(lambda z: minus_log_sum(*self._log_terms(z)))

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        return self._remembered(z)

    def problem(self, box: Box) -> Problem:
        """Pose the search. The sum has kinks only where the likelihood has."""
        has_kinks = self.whole.problem(box).has_kinks
        # A search that fails is given up safely, so a smooth integral is not worth the ellipsoids.
        polished = has_kinks or self.likelihood.is_product
        return replace(super().problem(box), has_kinks=has_kinks, polished=polished)

    def rounding_error(self, z: np.ndarray) -> float:
        """Return the largest error of a denominator. The numerators are safe already."""
        return max(scored.rounding_error(z) for scored in self._denominators)

    def shortfall(self, z: np.ndarray) -> float:
        """Allow too for the shallow minima between kinks, which no search could all visit."""
        return super().shortfall(z) + RIPPLE * self.likelihood.kinked

    def fails(self, z: np.ndarray) -> bool:
        """Tell whether some denominator could not be computed."""
        return any(scored.fails(z) for scored in self._denominators) or super().fails(z)

    def is_ruled_out(self, z: np.ndarray) -> bool:
        """Ask the plain likelihood. Validity: at the truth, that is not 0."""
        return self.whole(z)[0] == -math.inf and not self.whole.fails(z)

    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return the likelihood's terms, which show whether a fit has collapsed."""
        return self.whole.terms(z)

    def sample(self, size: int, rng: np.random.Generator) -> Subset:
        """Return the likelihood of some rows, to make a start."""
        return self.whole.sample(size, rng)


@dataclass(frozen=True, kw_only=True)
class InverseEValue(InverseSum):
    """Minus log e(θ), for the terms on some paths."""

    paths: Sequence[Path]
    moving: Sequence[Term]
    forecasts: Sequence[Forecast]

    @classmethod
    def of(cls, rows: Subset, paths: Sequence[Path], moving: Sequence[Term]) -> Self:
        """Combine the terms with the forecasts of every path."""
        forecasts = [
            replace(each, weight=each.weight / len(paths))
            for path in paths
            for each in path.forecasts
        ]
        return cls.around(rows, paths=paths, moving=moving, forecasts=forecasts)

    @property
    def estimate(self) -> PastFit | None:
        """The fit to all but the last batch."""
        return self.paths[0].fits[-1]

    @cached_property
    def _member(self) -> Member:
        return Member.of(self.likelihood.parameters, self.fixed)

    @cached_property
    def _batches(self) -> list[list[Subset]]:
        return [self._member.batches(path) for path in self.paths]

    @cached_property
    def _scored(self) -> dict[int, Subset]:
        return {term.path: self.paths[term.path].scored.fix(self.fixed) for term in self.moving}

    @cached_property
    def _forecast_rows(self) -> list[Subset]:
        return [each.rows.fix(self.fixed) for each in self.forecasts]

    @property
    def _denominators(self) -> list[Subset]:
        return [*self._scored.values(), *self._forecast_rows]

    @cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The moving terms' `keep` and `offsets`, by term, batch and coordinate."""
        shape = len(self.moving), len(self.paths[0].batches), len(self._member.held)
        keep = np.reshape([term.keep for term in self.moving], (*shape[:2], 1))
        return keep, np.reshape([term.offsets for term in self.moving], shape)

    @cached_property
    def _subsets(self) -> list[Subset]:
        """Every numerator's batches, and then every denominator."""
        batches = [batch for term in self.moving for batch in self._batches[term.path]]
        return batches + self._denominators

    @cached_property
    def _stacks(self) -> Callable[[int], Stack]:
        """From a number of points, to those subsets repeated for each."""
        subsets = self._subsets
        return cache(lambda count: Stack(subsets * count))

    @cached_property
    def _signs(self) -> np.ndarray:
        """Each subset's coefficient in each term's log. Shape (n_terms, n_subsets)."""
        scored, n_moving = list(self._scored), len(self.moving)
        own = [scored.index(term.path) for term in self.moving]
        own += range(len(scored), len(scored) + len(self.forecasts))
        numerators = np.eye(len(own), n_moving).repeat(len(self.paths[0].batches), axis=1)
        return np.hstack([numerators, -np.eye(len(self._denominators))[own]])

    @cached_property
    def _constants(self) -> np.ndarray:
        """The part of each term's log that ignores the null: its weight, and any forecast."""
        forecasts = [math.log(each.weight) + each.log_density for each in self.forecasts]
        return np.array([term.log_weight for term in self.moving] + forecasts)

    def _points(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where each subset is evaluated, and how fast that moves with `z`.

        `z` has shape (n_points, n_params), and the results (n_points, n_subsets, n_params).
        """
        moved, rates = self._member.moved(*self._steps, z[:, None, None])
        shape = len(z), -1, z.shape[1]
        same = z[:, None].repeat(len(self._denominators), axis=1)
        points = np.concatenate([moved.reshape(shape), same], axis=1)
        return points, np.concatenate([rates.reshape(shape), np.ones(same.shape)], axis=1)

    def _combined(self, values: np.ndarray, gradients: np.ndarray) -> Evaluations:
        """Turn the subsets' values and gradients into the terms', for each point."""
        shape = len(values), len(self.moving), len(self.paths[0].batches)
        n_batches = shape[1] * shape[2]
        own = self._signs.argmin(axis=1)
        logs = self._constants - values[:, own]
        slopes = -gradients[:, own]
        logs[:, : shape[1]] += values[:, :n_batches].reshape(shape).sum(axis=2)
        slopes[:, : shape[1]] += gradients[:, :n_batches].reshape(*shape, gradients.shape[2]).sum(2)
        return np.fmax(logs, -np.inf), slopes  # 0 / 0 is no evidence.

    def _log_terms(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs, gradients = self._log_terms_at(z[None])
        return logs[0], gradients[0]

    def _log_terms_at(self, z: np.ndarray) -> Evaluations:
        """Return by point each weighted term's log, the moving ones first, and its gradient."""
        points, rates = self._points(z)
        values, gradients = self._stacks(len(z))(points.reshape(-1, z.shape[1]))
        return self._combined(values.reshape(len(z), -1), rates * gradients.reshape(rates.shape))

    @cached_property
    def _engine(self) -> Batch | None:
        """Every numerator's batches and then every denominator, if they have exact Hessians."""
        subsets = self._subsets
        return subsets[0].batch(subsets) if self.rows.likelihood.has_hessians else None

    @np.errstate(all="ignore")
    def hessian(self, z: np.ndarray) -> np.ndarray | None:
        """Return the exact Hessian, if the likelihood has one."""
        if self._engine is None:
            return None
        points, rates = self._points(z[None])
        values, gradients, hessians = self._engine.derivatives(points[0])
        (logs,), (slopes,) = self._combined(values[None], gradients[None] * rates)
        value, gradient = minus_log_sum(logs, slopes)
        shares = np.exp(logs + value)
        weights = (shares @ self._signs)[:, None, None] * rates[0, :, None] * rates[0, ..., None]
        spread = np.where(shares[:, None] > 0, slopes + gradient, 0.0)
        return (
            -np.where(weights == 0, 0.0, weights * hessians).sum(0) - (spread.T * shares) @ spread
        )

    @np.errstate(all="ignore")
    def at_points(self, points: np.ndarray) -> Evaluations:
        """Evaluate at all the points together."""
        values, gradients = zip(*map(minus_log_sum, *self._log_terms_at(points)), strict=True)
        return np.where(np.less(values, np.inf), values, -np.inf), np.array(gradients)

    @np.errstate(all="ignore")
    def pruned(self, z: np.ndarray) -> Self:
        """Keep the terms that matter at a point, and the best of those that matter far from it."""
        logs = self._log_terms(z)[0]
        moving, forecast = logs[: len(self.moving)], logs[len(self.moving) :]
        leaning = np.array([term.keep.min() < 1 for term in self.moving], dtype=bool)
        kept = moving > logs.max() - NEGLIGIBLE
        if not self.likelihood.is_product:
            kept[np.argsort(-moving)[MAX_COSTLY_TERMS:]] = False
        kept[np.flatnonzero(leaning)[np.argsort(-moving[leaning])[:FAR_TERMS]]] = True
        return replace(
            self,
            moving=list(itertools.compress(self.moving, kept)),
            forecasts=[self.forecasts[i] for i in np.argsort(-forecast)[:FAR_TERMS]],
        )


def minus_log_sum(logs: np.ndarray, gradients: np.ndarray) -> tuple[float, np.ndarray]:
    """Return minus the log of a sum and its gradient, from the logs of its terms and theirs."""
    top = logs.max()
    if not math.isfinite(top):
        return -top, np.full(gradients.shape[1], np.nan)
    shares = np.exp(logs - top)
    used = shares > 1e-16
    return -top - math.log(shares.sum()), -shares[used] @ gradients[used] / shares.sum()


def infimum(
    ratio: InverseEValue,
    region: Region,
    near: Supremum,
    rng: np.random.Generator,
    ceiling: float = math.inf,
) -> Supremum:
    """Return minus the log of the e-value for a whole null, whose best fit is `near`.

    If the search cannot be verified, the forecast terms alone give a lower e-value, which needs
    only the null's maximum likelihood.
    """
    try:
        return supremum(ratio, region, rng, near.with_equivalent_modes(), ceiling=ceiling)
    except NullFitError as error:
        return replace(by_forecasts(ratio, region, near, rng), failure=str(error))


def by_forecasts(
    ratio: InverseEValue, region: Region, near: Supremum, rng: np.random.Generator
) -> Supremum:
    """Return the same for the forecasts alone."""
    suprema = [supremum(each.rows, region, rng, near).log_likelihood for each in ratio.forecasts]
    numerators = [math.log(each.weight) + each.log_density for each in ratio.forecasts]
    log_e_value = np.logaddexp.reduce(evalues.log_ratio(numerators, suprema))
    return replace(near, log_likelihood=-float(log_e_value))
