"""Normal outcomes whose mean is linear in Normal effects: the integral in closed form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from scipy.special import ndtr

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.interface import Subset, Tables
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.affine import is_affine
from pymc_universal._model.graphs.dists import arguments, dist_name
from pymc_universal._model.kinds.batches import Batched, Grouping
from pymc_universal._model.kinds.effects import flattened, last_rows, remembered
from pymc_universal._model.kinds.gaussian.hierarchy import NormalIntegrals
from pymc_universal._model.kinds.gaussian.linear_effects import (
    MAX_BLOCK,
    LinearEffects,
    LinearPredictors,
)
from pymc_universal._model.kinds.gaussian.state_space import StateSpace
from pymc_universal._model.read.model_graph import ModelGraph

STRIDE = 32  # rows of a block that a prediction takes in at once
LARGEST_LOADING = 1e5  # of an effect on a row that is predicted, over the row's noise
SMALL_BLOCK = 4  # linked effects, up to which the blocks of many subsets are factored together


@dataclass(frozen=True)
class Gaussian(LinearPredictors):
    """A linear mixed model's likelihood."""

    @remembered
    def _y(self) -> np.ndarray:
        return flat_values(self.outcomes)

    def moments(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each term's mean and scale, and in units of that scale its loadings."""
        means, sigma, *_ = self._forward(z)
        return means[0], sigma, ((means[1:] - means[0]) / sigma).T

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        means, sigma, *dynamics = self._forward(z)
        if not (sigma > 0).all():
            return -math.inf, np.full(len(z), np.nan)
        found, by_means, by_sigma = self._integral(self._y, sigma, means, dynamics)
        gradient = self._backward(z, by_means, by_sigma, *found.by_dynamics)[0]
        return found.value, gradient

    def rounding_error(self, z: np.ndarray) -> float:
        """Return 0: nothing here cancels."""
        return 0.0

    @np.errstate(all="ignore")
    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return each outcome's log-density on its own, or in a series given its past."""
        if self.likelihood.chains is not None:
            return self._by_outcome(self._in_time(z)[0])
        mean, sigma, loading = self.moments(z)
        width = np.sqrt(1 + (loading**2).sum(axis=1))
        return self._by_outcome(_table(self._y, mean, sigma * width)[0])

    def likely_effects(self, z: np.ndarray) -> np.ndarray:
        """Return the effects' posterior means, unless some are the states of a series."""
        pattern = self.likelihood.pattern
        if self.likelihood.chains is not None:
            return super().likely_effects(z)
        means, sigma = self._forward(z)
        noise = self._integral(self._y, sigma, means, [])[0].noise
        scores = ((means[1:] - means[0]) * noise / sigma).T
        size = len(pattern.block)
        return np.bincount(
            pattern.index[self.numbers].ravel() % (size + 1), scores.ravel(), size + 1
        )[:size]

    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        """Return the log-densities given the effects."""
        means, sigma, *_ = self._forward(z)
        return self._by_outcome(_table(self._y, self._shifts(means, effects), sigma)[0])

    def predictor(self, z: np.ndarray) -> Callable[[Subset, Tables], list[np.ndarray]]:
        """Predict each row from those before it in its block, with the effects unknown."""
        if self.likelihood.chains is not None:
            return lambda rows, tables: last_rows(rows, self._after_history(rows.history, z))
        if self.likelihood.most_linked > MAX_BLOCK:
            raise UnsupportedModelError(
                f"More than {MAX_BLOCK:,} effects are linked, too many to predict each row from "
                "those before it. Check the model on the rows of some of the groups."
            )
        return lambda rows, tables: last_rows(rows, self._filtered(rows.history, z))

    def _in_time(self, z: np.ndarray) -> np.ndarray:
        """Predict each term from those at earlier times."""
        assert isinstance(self._solver, StateSpace)
        means, sigma, *dynamics = self._forward(z)
        residual = (self._y - means[0]) / sigma
        loading = ((means[1:] - means[0]) / sigma).T
        shift, variance = self._solver.predictions(residual, loading, *dynamics)
        return _table(self._y, means[0] + sigma * shift, sigma * np.sqrt(variance))

    def _after_history(self, pieces: Sequence[Any], z: np.ndarray) -> np.ndarray:
        """Filter the pieces together, and return the predictions of the last."""
        pairs = zip(self.likelihood.outcomes, *(piece.outcomes for piece in pieces), strict=True)
        outcomes = tuple(
            whole.take(
                np.flatnonzero(
                    np.isin(whole.columns[0], np.concatenate([o.columns[0] for o in own]))
                )
            )
            for whole, *own in pairs
        )
        both = replace(self, outcomes=outcomes, fixed=pieces[-1].fixed)
        return both._in_time(z)[:, np.searchsorted(both.numbers, pieces[-1].numbers)]

    def _filtered(self, pieces: Sequence[Any], z: np.ndarray) -> np.ndarray:
        """Predict Normal outcomes exactly, by updating each block's effects as its rows come in."""
        pattern = self.likelihood.pattern
        numbers = np.concatenate([piece.numbers for piece in pieces])
        found = zip(*(piece.moments(z) for piece in pieces), strict=True)
        mean, sigma, loading = map(np.concatenate, found)
        # An estimate with no noise would leave the updates no digits. Any density may predict.
        excess = np.maximum(np.abs(loading).max(axis=1, initial=0) / LARGEST_LOADING, 1)
        sigma = sigma * excess
        loading = loading / excess[:, None]
        residual = (flat_values([o for piece in pieces for o in piece.outcomes]) - mean) / sigma
        block = pattern.block_of_term[numbers]
        sizes = np.r_[np.bincount(pattern.block), 0]
        position = np.r_[pattern.position, 0]
        order = self._arrivals(pieces, block)
        turn = np.argsort(order) - np.searchsorted(block[order], block)
        shift = np.zeros(len(block))
        width = np.ones(len(block))
        for size in np.unique(sizes[block[block >= 0]]):
            terms = np.flatnonzero(sizes[block] == size)
            slot = np.unique(block[terms], return_inverse=True)[1]
            centre = np.zeros((slot.max() + 1, size, 1))
            covariance = np.tile(np.eye(size), (len(centre), 1, 1))
            stride = int(min(STRIDE, math.ceil(len(terms) / len(centre))))
            for _, chosen in pd.Series(terms).groupby(turn[terms] // stride):
                rows = chosen.to_numpy()
                active, place = np.unique(slot[chosen.index], return_inverse=True)
                at = (place, turn[rows] % stride)
                design, values = (np.zeros((len(active), stride, last)) for last in (size, 1))
                columns = position[pattern.index[numbers[rows]]]
                np.add.at(design, (at[0][:, None], at[1][:, None], columns), loading[rows])
                values[at] = residual[rows, None]
                shared = design @ covariance[active]
                factor = np.linalg.cholesky(shared @ design.mT + np.eye(stride))
                inverse = np.tril(np.linalg.inv(factor))
                expected = design @ centre[active]
                white = inverse @ (values - expected)
                gain = inverse @ shared
                # Not even the rounding of its own outcome may reach a row's mean, a covariate.
                shift[rows] = (expected + np.tril(factor, -1) @ white)[at][:, 0]
                width[rows] = factor.diagonal(0, 1, 2)[at]
                centre[active] += gain.mT @ white
                covariance[active] -= gain.mT @ gain
        return _table(mean + sigma * residual, mean + sigma * shift, sigma * width)


@dataclass(frozen=True)
class _Hierarchy(Batched, Gaussian):
    """The same where few effects are linked, so that many subsets can be done in one pass."""

    def _integrals(self, alike: Sequence[Any]) -> NormalIntegrals:
        return NormalIntegrals(Grouping(alike), np.concatenate([each._y for each in alike]))

    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        table = self._table(z)
        return self._by_outcome(_table(self._y, self._shifted(table, effects), table[-1])[0])


def _table(y: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Return a table of Normal predictions, of shape (5, n_terms)."""
    standardised = (y - mean) / sd
    log_density = -(standardised**2 + math.log(2 * math.pi)) / 2 - np.log(sd)
    return np.array([log_density, ndtr(standardised), mean, 0 * mean, 0 * mean])


class GaussianEffects(LinearEffects):
    """Compiles each term's mean and scale."""

    needs_moments, subset = True, Gaussian

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether every outcome is Normal, with a mean that is linear in the effects."""
        if not model_graph.effects:
            return False
        if any(
            dist_name(obs.dist) != "Normal" or obs.term is not None for obs in model_graph.observed
        ):
            return False
        dists = [obs.graph for obs in model_graph.observed]
        moving = graph.dependents(dists, [effect.value for effect in model_graph.effects])
        return all(
            is_affine(mean, moving) and scale not in moving for mean, scale in map(arguments, dists)
        )

    def _arranged(self, pattern: Pattern) -> dict[str, Any]:
        arranged = super()._arranged(pattern)
        if not self._series and np.bincount(pattern.block).max() <= SMALL_BLOCK:
            return arranged | {"subset": _Hierarchy}
        return arranged

    def _is_table_affine(self) -> bool:
        model_graph = self.model.transform.model_graph
        table = [each for obs in model_graph.observed for each in arguments(obs.graph)]
        moving = graph.dependents(table, [each.value for each in model_graph.free_rvs])
        return all(is_affine(each, moving) for each in table)

    def _values(self) -> Variable:
        return flattened([each.moments[0] for each in self.model.lifted])

    def _outputs(self, nodes: Variable) -> tuple[list[Variable], list[Variable]]:
        transform = self.model.transform
        scales = [flattened([each.moments[1] for each in self.model.lifted])]
        scales = graph.rewrite(scales, transform.no_effects, graph.checks_as_values)
        return [self._at_nodes(self._values(), nodes), *scales, *self._dynamics()], [transform.z]
