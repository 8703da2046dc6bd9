"""A start for a plain mixture of bell-shaped laws, by Normal EM on the outcomes themselves.

It is within a few steps of the mode, and needs no evaluation of the model's likelihood. Many sets
of rows are done at once, and none of them has any bearing on another's start.
"""

from collections.abc import Sequence

import numpy as np

from pymc_universal._likelihood.interface import Subset
from pymc_universal._model.kinds.mixture import assignments

MAX_STEPS = 60
STEP = 1e-3  # standard errors, over which the transforms' slopes are measured


def applies(names: tuple[str, ...], data: Subset) -> bool:
    """Tell whether each component has a weight and a mean of its own, and a few rows."""
    count, variables = data.outcomes[0].components, data.likelihood.parameters.variables
    if not names or data.size < 3 * count:
        return False
    return all(variables[name].shape == (count,) for name in names[:2])


def solutions(
    names: tuple[str, ...], subsets: Sequence[Subset], rngs: Sequence[np.random.Generator]
) -> np.ndarray:
    """Return a point for each of some subsets of one length. Shape (n_subsets, n_params).

    It is not finite if the outcomes are all equal, or if the priors forbid the point.
    """
    parameters = subsets[0].likelihood.parameters
    return np.array([parameters.unconstrained(each) for each in _natural(names, subsets, rngs)])


def start(
    names: tuple[str, ...], data: Subset, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return one such point, and a step of a standard error for each value but the last weight."""
    parameters = data.likelihood.parameters
    (natural,) = _natural(names, [data], [rng])
    w, mu, sigma = (parameters.variables[name].natural for name in names)
    rows = natural[w] * data.size
    errors = np.zeros(len(natural))
    is_tied = sigma.stop - sigma.start == 1
    errors[w] = natural[w] / np.sqrt(rows)
    errors[mu] = natural[sigma] / np.sqrt(rows)
    errors[sigma] = natural[sigma] / np.sqrt(2 * (data.size if is_tied else rows))
    moving = np.delete(np.r_[w, mu, sigma], w.stop - w.start - 1)
    moved = natural + STEP * np.diag(errors)[moving]
    moved[:, w.stop - 1] += 1 - moved[:, w].sum(axis=1)
    z = parameters.unconstrained(natural)
    return z, np.array([parameters.unconstrained(each) - z for each in moved]).T / STEP


def _natural(
    names: tuple[str, ...], subsets: Sequence[Subset], rngs: Sequence[np.random.Generator]
) -> np.ndarray:
    """Return the solutions' natural values."""
    parameters = subsets[0].likelihood.parameters
    count = subsets[0].outcomes[0].components
    y = np.array([each.outcomes[0].values for each in subsets], dtype=float)
    order = np.argsort(y, axis=1, kind="stable")
    y = np.take_along_axis(y, order, axis=1)
    shares = _cuts(y, count)
    if count > 2:
        drawn = [
            [assignments.at_random(data, rng)[0][own].T for _ in range(3 * (count - 2))]
            for data, rng, own in zip(subsets, rngs, order, strict=True)
        ]
        shares = np.concatenate([shares, drawn], axis=1)
    w, mu, sigma = [parameters.variables[name].natural for name in names]
    is_tied = sigma.stop - sigma.start == 1
    centre, spread = y.mean(axis=1, keepdims=True), y.std(axis=1, keepdims=True)
    found = _em((y - centre) / spread, shares.astype(float), is_tied)
    # The components take the order that the priors give their means.
    ranks = np.argsort(np.argsort(parameters.centre[mu], kind="stable"))
    weights, means, scales = np.take_along_axis(found, np.argsort(found[1])[None, :, ranks], 2)
    natural = np.tile(parameters.centre, (len(y), 1))
    natural[:, w] = weights
    natural[:, mu] = centre + spread * means
    natural[:, sigma] = spread * scales[:, : sigma.stop - sigma.start]
    return natural


def _cuts(y: np.ndarray, count: int) -> np.ndarray:
    """Assign sorted outcomes in equal shares, and by their widest gaps."""
    ranks = np.arange(y.shape[1]) + 0.5
    equal = np.searchsorted(np.arange(1, count) / count * len(ranks), ranks)
    gaps = np.argsort(np.diff(y))[:, ::-1][:, : count - 1]
    by_gaps = (ranks > gaps[:, :, None] + 1).sum(axis=1)
    labels = np.stack([np.broadcast_to(equal, y.shape), by_gaps], axis=1)
    return labels[:, :, None, :] == np.arange(count)[:, None]


def _em(y: np.ndarray, shares: np.ndarray, tied: bool) -> np.ndarray:
    """Return each subset's best weights, means and scales. A light penalty keeps them positive.

    `shares` is by subset, start, component and row.
    """
    (n_subsets, n_starts, count, size) = shares.shape
    y = y[:, None, None, :]
    found = np.empty((3, n_subsets, count))
    running = np.arange(n_subsets)
    previous = np.full((n_subsets, n_starts), -np.inf)
    for step in range(MAX_STEPS):
        rows = shares.sum(axis=3, keepdims=True) + 1e-12
        means = (shares * y).sum(axis=3, keepdims=True) / rows
        squares = (y - means) ** 2
        sums = (shares * squares).sum(axis=3, keepdims=True) + 0.1 / size
        if tied:
            variances = np.broadcast_to(sums.sum(axis=2, keepdims=True) / size, rows.shape)
        else:
            variances = np.where(rows > 2.5, sums / rows, (sums + 0.1) / (rows + 1))
        weights = (rows + 1) / (size + count)
        heights = np.exp(squares * (-0.5 / variances)) * (weights / np.sqrt(variances)) + 1e-300
        total = heights.sum(axis=2, keepdims=True)
        values = np.log(total).sum(axis=(2, 3)) + np.log(weights).sum(axis=(2, 3))
        shares = heights / total
        # A start is given up once 15 more steps like its last would not put it in front.
        hopes = values + 15 * (values - previous)
        goes_on = (hopes.max(axis=1) >= values.max(axis=1) + 0.2) & (step < MAX_STEPS - 1)
        if not goes_on.all():
            ended = np.flatnonzero(~goes_on)
            best = np.array([weights, means, np.sqrt(variances)])[..., 0]
            found[:, running[ended]] = best[:, ended, values[ended].argmax(axis=1)]
            running, y, shares, values = (each[goes_on] for each in (running, y, shares, values))
        if not len(running):
            break
        previous = values
    return found
