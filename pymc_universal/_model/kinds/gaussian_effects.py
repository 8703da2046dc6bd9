"""Normal outcomes whose mean is linear in Normal effects: the integral in closed form.

With y = mean + Z u + noise, only the matrix I + ZᵀWZ is factored, one block of linked effects at
a time. No matrix has a line and a column for each row.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from scipy.special import ndtr

from pymc_universal._likelihood.interface import Subset, Tables
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model import graph
from pymc_universal._model.analysis.structure import is_affine
from pymc_universal._model.dists import arguments, dist_name
from pymc_universal._model.kinds.effects import Effects, Integrated, flattened, last_rows
from pymc_universal._model.model_graph import ModelGraph

MAX_BLOCK = 2_000  # linked effects, as crossed factors have
STRIDE = 32  # rows of a block that a prediction takes in at once


@dataclass(frozen=True)
class _Layout:
    """Where each term's effects lie, with blocks of one size next to each other."""

    sizes: list[tuple[int, int]]  # a block's size, and how many blocks have it
    place: np.ndarray  # of each term's effects, in a vector
    pairs: np.ndarray  # of each pair of them, in the blocks' flattened matrices


@dataclass(frozen=True)
class Gaussian(Integrated):
    """A linear mixed model's likelihood."""

    @cached_property
    def _layout(self) -> _Layout:
        pattern = self.likelihood.pattern
        index = pattern.index[self.numbers]
        used, inverse = np.unique(index, return_inverse=True)
        # A term that lacks a colour points at a spare effect, on which its loading is 0.
        block = np.unique(np.append(pattern.block, -1)[used], return_inverse=True)[1]
        size = np.bincount(block)[block]
        order = np.lexsort((block, size))
        place = np.argsort(order)
        first = np.searchsorted(
            (size * (len(used) + 1) + block)[order], size * (len(used) + 1) + block
        )
        line = (np.cumsum(size[order]) - size[order])[place]
        at = inverse.reshape(index.shape)
        pairs = line[at][:, :, None] + (place - first)[at][:, None, :]
        pairs[block[at][:, :, None] != block[at][:, None, :]] = 0
        sizes, counts = np.unique(size, return_counts=True)
        return _Layout(
            list(zip(sizes.tolist(), (counts // sizes).tolist(), strict=True)), place[at], pairs
        )

    @cached_property
    def _probes(self) -> np.ndarray:
        colour = self.likelihood.pattern.colour
        return (np.arange(-1, colour.max() + 1)[:, None] == colour).astype(float)

    @cached_property
    def _y(self) -> np.ndarray:
        return np.concatenate([outcome.values.ravel() for outcome in self.outcomes])

    def moments(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each term's mean and scale, and in units of that scale its loadings."""
        means, sigma = self._forward(z, self._probes)
        return means[0], sigma, ((means[1:] - means[0]) / sigma).T

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        layout, (mean, sigma, loading) = self._layout, self.moments(z)
        if not (sigma > 0).all():
            return -math.inf, np.full(len(z), np.nan)
        residual = (self._y - mean) / sigma
        outer = loading[:, :, None] * loading[:, None, :]
        total = sum(size * size * count for size, count in layout.sizes)
        matrices = np.bincount(layout.pairs.ravel(), outer.ravel(), total)
        pull = np.bincount(layout.place.ravel(), (loading * residual[:, None]).ravel())
        effects, log_determinant, line, at = np.empty(len(pull)), 0.0, 0, 0
        for size, count in layout.sizes:
            blocks = matrices[line : line + count * size * size].reshape(count, size, size)
            blocks += np.eye(size)
            if size == 1:
                log_determinant += np.log(blocks).sum()
                blocks[...] = 1 / blocks
            else:
                log_determinant += 2 * np.log(np.linalg.cholesky(blocks).diagonal(0, 1, 2)).sum()
                blocks[...] = np.linalg.inv(blocks)
            span = slice(at, at + count * size)
            effects[span] = (blocks @ pull[span].reshape(count, size, 1)).ravel()
            line, at = line + blocks.size, span.stop
        own = effects[layout.place]
        residual = residual - (loading * own).sum(axis=1)
        value = len(sigma) * math.log(2 * math.pi) + log_determinant
        value = -(value + residual @ residual + effects @ effects) / 2 - np.log(sigma).sum()

        # The gradient is the mean of the complete-data gradient over the effects' posterior.
        spread = (matrices[layout.pairs] * loading[:, None, :]).sum(axis=2)
        by_loading = (residual[:, None] * own - spread).T / sigma
        by_mean = np.vstack([residual / sigma - by_loading.sum(axis=0), by_loading])
        by_sigma = (residual**2 + (spread * loading).sum(axis=1) - 1) / sigma
        return float(value), self._backward(
            z, self._probes, np.ascontiguousarray(by_mean), by_sigma
        )[0]

    def rounding_error(self, z: np.ndarray) -> float:
        """Return 0: nothing here cancels."""
        return 0.0

    @np.errstate(all="ignore")
    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return the log-density that each outcome has on its own."""
        means, sigma = self._forward(z, self._probes)
        variance = sigma**2 + ((means[1:] - means[0]) ** 2).sum(axis=0)
        return self._by_outcome(
            -((self._y - means[0]) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
        )

    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        """Return the log-densities given the effects, from the loadings that the integral uses."""
        mean, sigma, loading = self.moments(z)
        own = np.append(effects, 0)[self.likelihood.pattern.index[self.numbers]]
        residual = (self._y - mean) / sigma - (loading * own).sum(axis=1)
        return self._by_outcome(-(residual**2 + math.log(2 * math.pi)) / 2 - np.log(sigma))

    def predictor(self, z: np.ndarray) -> Callable[[Subset, Tables], list[np.ndarray]]:
        """Predict each row from those before it in its block, with the effects unknown."""
        return lambda rows, tables: last_rows(rows, self._filtered(rows.history, z))

    def _filtered(self, pieces: Sequence[Any], z: np.ndarray) -> np.ndarray:
        """Predict Normal outcomes exactly, by updating each block's effects as its rows come in."""
        pattern = self.likelihood.pattern
        numbers = np.concatenate([piece.numbers for piece in pieces])
        found = zip(*(piece.moments(z) for piece in pieces), strict=True)
        mean, sigma, loading = map(np.concatenate, found)
        residual = (flat_values([o for piece in pieces for o in piece.outcomes]) - mean) / sigma
        block, sizes = pattern.block_of_term[numbers], np.r_[np.bincount(pattern.block), 0]
        position = np.r_[pattern.position, 0]
        order = self._arrivals(pieces, block)
        turn = np.argsort(order) - np.searchsorted(block[order], block)
        shift, width = np.zeros(len(block)), np.ones(len(block))
        for size in np.unique(sizes[block[block >= 0]]):
            terms = np.flatnonzero(sizes[block] == size)
            slot = np.unique(block[terms], return_inverse=True)[1]
            centre = np.zeros((slot.max() + 1, size, 1))
            spread = np.tile(np.eye(size), (len(centre), 1, 1))
            stride = int(min(STRIDE, math.ceil(len(terms) / len(centre))))
            for _, chosen in pd.Series(terms).groupby(turn[terms] // stride):
                rows = chosen.to_numpy()
                active, line = np.unique(slot[chosen.index], return_inverse=True)
                at = (line, turn[rows] % stride)
                design, values = (np.zeros((len(active), stride, last)) for last in (size, 1))
                columns = position[pattern.index[numbers[rows]]]
                np.add.at(design, (at[0][:, None], at[1][:, None], columns), loading[rows])
                values[at] = residual[rows, None]
                shared = design @ spread[active]
                factor = np.linalg.cholesky(shared @ design.mT + np.eye(stride))
                inverse = np.tril(np.linalg.inv(factor))
                expected = design @ centre[active]
                white, gain = inverse @ (values - expected), inverse @ shared
                # Not even the rounding of its own outcome may reach a row's mean, a covariate.
                shift[rows] = (expected + np.tril(factor, -1) @ white)[at][:, 0]
                width[rows] = factor.diagonal(0, 1, 2)[at]
                centre[active] += gain.mT @ white
                spread[active] -= gain.mT @ gain
        surprise = (residual - shift) / width
        log_density = -(surprise**2 + math.log(2 * math.pi)) / 2 - np.log(sigma * width)
        return np.array([log_density, ndtr(surprise), mean + sigma * shift, 0 * mean, 0 * mean])


class GaussianEffects(Effects):
    """Compiles each term's mean, whose slopes are its loadings, and its scale."""

    needs_moments, subset, max_linked = True, Gaussian, MAX_BLOCK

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

    def _values(self) -> Variable:
        return flattened([each.moments[0] for each in self.model.lifted])

    def _outputs(self, nodes: Variable) -> tuple[list[Variable], list[Variable]]:
        transform = self.model.transform
        scales = [flattened([each.moments[1] for each in self.model.lifted])]
        scales = graph.rewrite(scales, transform.no_effects, graph.checks_as_values)
        return [self._at_nodes(self._values(), nodes), *scales], [transform.z]
