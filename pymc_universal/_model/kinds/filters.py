"""Predict each row of a group from the rows before it, with the group's effects unknown.

The product of such predictions is a joint density, and stays one when each is bent on its own.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtr

from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.kinds.quadrature_effects import Quadrature

REACH = 4.5  # standard deviations that the grid covers
MOST = {1: 401, 2: 41, 3: 15}  # nodes along each axis
STRIDE = 32  # rows of a group that are taken in at once


def grid(d1: Quadrature, z: np.ndarray) -> np.ndarray:
    """Choose values for a group's effects, as close together as D1's groups can tell apart."""
    root = d1.centres(z)[1]
    size, width = root.shape[1], np.quantile(np.linalg.norm(root, axis=1).min(axis=1), 0.1)
    count = int(np.clip(np.nan_to_num(2 * REACH / (1.3 * width)), 11, MOST[size]))
    nodes = np.array(list(itertools.product(np.linspace(-REACH, REACH, count), repeat=size)))
    return nodes[(nodes**2).sum(axis=1) <= REACH**2]


def _by_group(pieces: Sequence[Any], group: np.ndarray) -> np.ndarray:
    """Sort the terms by group and then by piece, and shuffle them unless time matters.

    A file that is sorted by the outcome would otherwise make a right model look wrong.
    """
    keys = [
        np.full(len(piece.numbers), float(i))
        + (0 if piece.likelihood.ordered else np.random.default_rng(0).random(len(piece.numbers)))
        for i, piece in enumerate(pieces)
    ]
    return np.lexsort((np.concatenate(keys), group))


def on_grid(
    pieces: Sequence[Any], nodes: np.ndarray, tables: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Average predictions over fixed values of the effects. However coarse, it is normalised."""
    pattern = pieces[0].latent.pattern
    group = pattern.block_of_term[np.concatenate([piece.numbers for piece in pieces])]
    position = pd.Series(pattern.block).groupby(pattern.block).cumcount().to_numpy()
    order = _by_group(pieces, group)
    first = np.searchsorted(group[order], group[order])
    total, mean = np.full((2, len(group)), -np.inf), np.zeros((4, len(group)))
    for chunk in np.array_split(nodes, math.ceil(len(nodes) * len(group) / 200_000)):
        if not len(chunk):
            continue
        table = np.array([tables(node[position]) for node in chunk]).swapaxes(0, 1)
        table[np.isnan(table)] = -np.inf
        # Whole multiples of a small power of 2 add exactly, so no row's sum feels a later row.
        steps = np.round(np.clip(table[0][:, order], -1e4, 1e4) * 2**12) / 2**12
        before = np.cumsum(steps, axis=1) - steps
        weights = np.empty(steps.shape)
        weights[:, order] = before - before[:, first] - (chunk**2).sum(axis=1)[:, None] / 2
        new = np.logaddexp(total, logsumexp([weights, weights + table[0]], axis=1))
        rest = np.nan_to_num(table[1:], neginf=0, posinf=0)
        mean = mean * np.exp(total[0] - new[0]) + (rest * np.exp(weights - new[0])).sum(axis=1)
        total = new
    return np.vstack([total[1] - total[0], mean])


def gaussian(pieces: Sequence[Any], z: np.ndarray) -> np.ndarray:
    """Predict Normal outcomes exactly, by updating each block's effects as its rows come in."""
    pattern = pieces[0].latent.pattern
    numbers = np.concatenate([piece.numbers for piece in pieces])
    found = zip(*(piece.moments(z) for piece in pieces), strict=True)
    mean, sigma, loading = map(np.concatenate, found)
    residual = (flat_values([o for piece in pieces for o in piece.outcomes]) - mean) / sigma
    block, sizes = pattern.block_of_term[numbers], np.r_[np.bincount(pattern.block), 0]
    position = np.r_[pd.Series(pattern.block).groupby(pattern.block).cumcount(), 0]
    order = _by_group(pieces, block)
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
            # Not even the rounding of a row's own outcome may reach its mean, which is a covariate.
            shift[rows] = (expected + np.tril(factor, -1) @ white)[at][:, 0]
            width[rows] = factor.diagonal(0, 1, 2)[at]
            centre[active] += gain.mT @ white
            spread[active] -= gain.mT @ gain
    surprise = (residual - shift) / width
    log_density = -(surprise**2 + math.log(2 * math.pi)) / 2 - np.log(sigma * width)
    return np.array([log_density, ndtr(surprise), mean + sigma * shift, 0 * mean, 0 * mean])
