"""What the kinds share whose terms each depend on the effects through one linear predictor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._likelihood.functions import PartialFunction
from pymc_universal._model.compile.effect_pattern import Pattern
from pymc_universal._model.compile.kind import NotIntegrable
from pymc_universal._model.graphs import graph
from pymc_universal._model.kinds.effects import Effects, Integrated, flattened, remembered
from pymc_universal._model.kinds.gaussian.blocks import Blocks
from pymc_universal._model.kinds.gaussian.crossed import Crossed, largest_colour, shared_by_all
from pymc_universal._model.kinds.gaussian.solution import Solution
from pymc_universal._model.kinds.gaussian.state_space import Chains, StateSpace
from pymc_universal._model.rewrites import latent_series

MAX_BLOCK = 2_000  # linked effects that are factored together
MAX_ENTRIES = 30_000_000  # of any dense matrix


def _is_crossed(pattern: Pattern) -> bool:
    """Tell whether one dense factorisation is less work than one for each block."""
    n_terms, colours = pattern.index.shape
    _, levels, others = largest_colour(pattern)
    by_block = np.sum(np.bincount(pattern.block).astype(float) ** 3) + 30 * n_terms * colours**2
    return colours > 1 and (others + levels + n_terms * (colours > 8)) * others**2 < by_block


@dataclass(frozen=True)
class LinearPredictors(Integrated):
    """Some terms, each with a predictor that is linear in Normal effects."""

    @remembered
    def _solver(self) -> Callable[..., Solution]:
        pattern, chains = self.likelihood.pattern, self.likelihood.chains
        if chains is not None:
            return StateSpace(pattern, chains, self.numbers)
        if (pattern.index == pattern.index[0]).all():
            return shared_by_all
        return (Crossed if _is_crossed(pattern) else Blocks)(pattern, self.numbers)

    @remembered
    def _probes(self) -> np.ndarray:
        """No effects, and then those of each colour."""
        colour = self.likelihood.pattern.colour
        return (np.arange(-1, colour.max() + 1)[:, None] == colour).astype(float)

    @cached_property
    def _forward(self) -> PartialFunction:
        return self._forward_at(self._probes)

    @cached_property
    def _backward(self) -> PartialFunction:
        return self._backward_at(self._probes)

    def _integral(
        self, y: np.ndarray, sigma: np.ndarray, means: np.ndarray, dynamics: Sequence[np.ndarray]
    ) -> tuple[Solution, np.ndarray, np.ndarray]:
        """Integrate Normal outcomes. Return too the gradients along `means` and along `sigma`.

        `means` has shape (1 + n_colours, n_terms): with no effects, and with those of each colour.
        """
        residual = (y - means[0]) / sigma
        loading = ((means[1:] - means[0]) / sigma).T
        found = self._solver(residual, loading, *dynamics)
        by_loading = found.by_loading.T / sigma
        by_means = np.vstack([found.noise / sigma - by_loading.sum(axis=0), by_loading])
        by_sigma = (found.noise**2 + found.leverage - 1) / sigma
        found = found._replace(value=found.value - float(np.log(sigma).sum()))
        return found, np.ascontiguousarray(by_means), by_sigma

    def _shifts(self, means: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return each predictor given the effects, from the loadings that the integral uses."""
        own = np.append(effects, 0)[self.likelihood.pattern.index[self.numbers]]
        return means[0] + ((means[1:] - means[0]).T * own).sum(axis=1)


class LinearEffects(Effects):
    """Compiles each term's predictor, whose slopes are its loadings, and any series' dynamics."""

    @cached_property
    def _series(self) -> list[latent_series.Dynamics]:
        """The dynamics of each array of effects, if any of them is a series."""
        effects = self.model.transform.model_graph.effects
        if not any(latent_series.is_series(each.prior) for each in effects):
            return []
        return [latent_series.dynamics(each.prior, each.value.type.shape) for each in effects]

    def _dynamics(self) -> list[Variable]:
        if not self._series:
            return []
        width = max(each.order for each in self._series)
        rho = [each.rho @ np.eye(each.order, width) for each in self._series]
        drift, sd = (
            flattened([getattr(e, name) for e in self._series]) for name in ("drift", "sd")
        )
        outputs = self.model.transform.express([drift, sd, pt.concatenate(rho)])
        return graph.rewrite(outputs, hook=graph.checks_as_values)

    def _arranged(self, pattern: Pattern) -> dict[str, Any]:
        if self._series:
            arrays = [(each.count, each.length, each.order) for each in self._series]
            chains = Chains.of(pattern, arrays)
            return {"pattern": chains.linking(pattern), "chains": chains}
        size = largest = int(np.bincount(pattern.block).max())
        entries = math.prod(pattern.index.shape)
        if _is_crossed(pattern):
            _, levels, size = largest_colour(pattern)
            entries = max(entries, levels * size)
        if size > MAX_BLOCK or entries > MAX_ENTRIES:
            raise NotIntegrable(f"{largest:,} of them are linked, too many to factor")
        return {"pattern": pattern}
