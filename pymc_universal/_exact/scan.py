"""A Normal linear null, against a mean that is linear once a change point or a rate is given.

Such a parameter means nothing under the null, so the statistic is the largest F over a grid of it.
That is a function of the null's residuals, whose law is the same all over the null.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
from scipy import linalg
from scipy.stats import qmc

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.seeds import TRIALS, seeded_rng
from pymc_universal._exact.tests import PValue, with_e_value
from pymc_universal._exact.tolerances import SAME_STRUCTURE, TAIL_SHARE, TIE
from pymc_universal._invariant import linear_nulls
from pymc_universal._invariant.regression import LinearNull, project_out, span
from pymc_universal._likelihood.region import restrict
from pymc_universal._model.analysis import linear
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.hypothesis import Null

MAX_SMOOTH = 2  # parameters that need a grid of their own
GRID, REACH = 128, 4.0  # its points, and how far it goes from a prior's centre in a log or a logit
MAX_ENTRIES = 4_000_000  # outcomes times points
MAX_SCANNED = 256  # points that the statistic uses
BLOCK, N_BLOCKS = 500, 8  # of draws


@dataclass(frozen=True)
class ScanTest:
    """Tests outcomes `y` against a basis for each point: shape (n_terms, n_points, n_added)."""

    null: LinearNull
    bases: np.ndarray
    y: np.ndarray
    seed: int
    guarantee: ClassVar[Guarantee] = "proved"

    @classmethod
    def of(cls, comparison: Comparison, null: LinearNull | None, seed: int) -> Self | None:
        """Design the test, of a given linear null or else of one that fixes some coefficients."""
        model, likelihood = comparison.model.alternative, comparison.alternative
        model_graph = model.model_graph
        is_plain = likelihood.is_product and not likelihood.ordered
        if not is_plain or linear.not_normal(model_graph) or not linear.has_one_scale(model_graph):
            return None
        if not linear.not_linear(model_graph):
            return None
        parameters, names = likelihood.parameters, linear.coefficient_names(model_graph)
        is_coefficient = np.zeros(len(parameters.centre), dtype=bool)
        for name in names:
            is_coefficient[parameters.variables[name].natural] = True
        axes = np.eye(len(is_coefficient))[:, is_coefficient]
        points = _grid(comparison, names)
        if not names or not 1 < len(points) <= MAX_ENTRIES / likelihood.n_units:
            return None
        moments = linear_nulls.moments_in_order(model, likelihood)
        with np.errstate(all="ignore"):
            origins = np.where(is_coefficient, 0.0, points)
            offsets, weights = np.transpose([moments(each) for each in origins], (1, 0, 2))
            designs = np.array([linear.slopes(lambda at: moments(at)[0], o, axes) for o in origins])
        if not (np.isfinite(designs).all() and np.isfinite(offsets).all() and weights.min() > 0):
            return None
        if null is None and comparison.null.model is model:
            null = _linear_null(comparison.null, axes, offsets, weights[0], designs)
        if null is None or null.degrees <= len(axes.T) + 1:
            return None
        kept = np.linspace(0, len(points) - 1, min(len(points), MAX_SCANNED)).astype(int)
        added = [span(each / null.weights[:, None], null.columns) for each in designs[kept]]
        size = max(each.shape[1] for each in added)
        bases = np.stack([np.pad(each, ((0, 0), (0, size - each.shape[1]))) for each in added], 1)
        return cls(null, bases, linear_nulls.outcomes_in_order(likelihood), seed) if size else None

    def _statistics(self, white: np.ndarray) -> np.ndarray:
        """Return the most that any point explains of each column of whitened outcomes."""
        residuals = project_out(white, self.null.columns)
        if self.null.scaled:
            residuals /= np.linalg.norm(residuals, axis=0) + np.finfo(float).tiny
        return np.sum(np.tensordot(residuals.T, self.bases, 1) ** 2, axis=2).max(axis=1)

    def run(self, log_e_value: float) -> PValue:
        """Rank the statistic among those of noise."""
        (observed,) = self._statistics(self.null.whitened(self.y)[:, None])
        rng = seeded_rng(self.seed, TRIALS)
        blocks = (self._statistics(rng.normal(size=(len(self.y), BLOCK))) for _ in range(N_BLOCKS))
        count = sum(int((each >= observed * (1 - TIE)).sum()) for each in blocks)
        tail = (1 + count) / (1 + BLOCK * N_BLOCKS)
        p_value = with_e_value(tail / TAIL_SHARE, log_e_value)
        return PValue(p_value, lambda natural: p_value)


def _grid(comparison: Comparison, coefficients: list[str]) -> np.ndarray:
    """Return natural values for every piece between jumps, or across the smooth parameters."""
    model_graph, parameters = (
        comparison.model.alternative.model_graph,
        comparison.alternative.parameters,
    )
    region = restrict(parameters, {}, {})
    is_smooth = np.zeros(len(parameters.base), dtype=bool)
    for name in set(linear.mean_names(model_graph)) - set(coefficients):
        is_smooth[parameters.variables[name].unconstrained] = True
    is_smooth[list(parameters.discontinuities)] = False
    has_no_scale = not parameters.is_log_scale[is_smooth].all()
    is_both = is_smooth.any() and region.n_subregions > 1
    if has_no_scale or is_both or is_smooth.sum() > MAX_SMOOTH or parameters.open_ended:
        return np.zeros((0, 0))
    points = np.tile(parameters.base, (GRID, 1))
    if is_smooth.any():
        points[:, is_smooth] += REACH * (
            2 * qmc.Sobol(is_smooth.sum(), scramble=False).random(GRID) - 1
        )
    else:
        points = np.array([each.box.clip(parameters.base) for each in region.subregions()])
    return np.array([parameters.natural(z, parameters.nothing_fixed()) for z in points])


def _linear_null(
    null: Null, axes: np.ndarray, offsets: np.ndarray, weights: np.ndarray, designs: np.ndarray
) -> LinearNull | None:
    """Return the null that fixes some contrasts, if it is one linear model at every point.

    `offsets` has shape (n_points, n_terms), and `designs` (n_points, n_terms, n_coefficients).
    """
    parameters, contrasts, targets = null.likelihood.parameters, [], []
    for name, (lower, upper) in null.bounds.items():
        function, is_fixed = null.model.function(name), (lower == upper).ravel()
        places = (parameters.variables[each].natural for each in null.model.parents(name))
        is_range = (np.isfinite([lower, upper]).any(axis=0).ravel() != is_fixed).any()
        if (
            is_range
            or function.quotient
            or not function.linear
            or not all(axes[at].any() for at in places)
        ):
            return None
        origin = parameters.centre - axes @ (axes.T @ parameters.centre)
        values = partial(function.values, parameters.base)
        contrasts.append(linear.slopes(values, origin, axes)[is_fixed])
        targets.append((lower.ravel() - values(origin))[is_fixed])
    if not contrasts:
        return None
    member = np.linalg.lstsq(np.vstack(contrasts), np.concatenate(targets))[0]
    moves = linalg.null_space(np.vstack(contrasts))
    means, columns = (offsets + designs @ member) / weights, designs @ moves / weights[:, None]
    basis = span(columns[len(columns) // 2])
    for mean, own in zip(means, columns, strict=True):
        spanned = np.c_[own, mean - means[0]]
        sizes = np.linalg.norm(np.c_[own, np.abs(mean) + np.abs(means[0])], axis=0)
        if (np.linalg.norm(project_out(spanned, basis), axis=0) > SAME_STRUCTURE * sizes).any():
            return None
    is_scaled = not linear.has_known_scale(null.model.model_graph)
    return LinearNull(means[0] * weights, weights, basis, is_scaled)
