"""A start for a plain mixture of bell-shaped laws, by Normal EM on the outcomes themselves.

It is within a few steps of the mode, and needs no evaluation of the model's likelihood.
"""

import numpy as np

from pymc_universal._likelihood.interface import Subset
from pymc_universal._model.kinds.mixture import assignments

MAX_STEPS = 60


def start(
    names: tuple[str, ...], data: Subset, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a point and a basis, or None for another kind of model or if priors forbid it."""
    parameters = data.likelihood.parameters
    count = data.outcomes[0].components
    if not names or data.size < 3 * count or not np.ptp(y := data.outcomes[0].values):
        return None
    w, mu, sigma = places = [parameters.variables[name].natural for name in names]
    if w.stop - w.start != count or mu.stop - mu.start != count:
        return None
    rules = [assignments.by_quantile(data), assignments.by_gaps(data)]
    rules += [assignments.at_random(data, rng) for _ in range(3 * (count - 2))]
    shares = np.array([rule[0].T for rule in rules], dtype=float)
    centre, spread = y.mean(), y.std()
    weights, means, scales = _em((y - centre) / spread, shares, sigma.stop - sigma.start == 1)
    # The components take the order that the priors give their means.
    order = np.argsort(means)[np.argsort(np.argsort(parameters.centre[mu], kind="stable"))]
    natural, steps = parameters.centre.copy(), np.zeros(len(parameters.centre))
    natural[w], natural[mu] = weights[order], centre + spread * means[order]
    natural[sigma] = spread * scales[order][: sigma.stop - sigma.start]
    rows = natural[w] * data.size
    steps[w], steps[mu] = natural[w] / np.sqrt(rows), natural[sigma] / np.sqrt(rows)
    steps[sigma] = natural[sigma] / np.sqrt(2 * (rows if len(natural[sigma]) > 1 else data.size))
    moved = [natural]
    for j in np.delete(np.r_[tuple(places)], count - 1):
        moved.append(natural + 1e-3 * steps[j] * (np.arange(len(natural)) == j))
        moved[-1][w.stop - 1] += 1 - moved[-1][w].sum()
    z = np.array([parameters.unconstrained(each) for each in moved])
    return (z[0], 1e3 * (z[1:] - z[0]).T) if np.isfinite(z).all() else None


def _em(y: np.ndarray, shares: np.ndarray, tied: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run EM from several starts at once. A light penalty keeps every weight and scale positive."""
    previous, count = -np.inf, shares.shape[1]
    for _ in range(MAX_STEPS):
        rows = shares.sum(axis=2, keepdims=True) + 1e-12
        means = (shares @ y)[..., None] / rows
        squares = (y - means) ** 2
        sums = (shares * squares).sum(axis=2, keepdims=True) + 0.1 / len(y)
        if tied:
            variances = sums.sum(axis=1, keepdims=True) / len(y) + 0 * rows
        else:
            variances = np.where(rows > 2.5, sums / rows, (sums + 0.1) / (rows + 1))
        weights = (rows + 1) / (len(y) + count)
        heights = np.exp(squares * (-0.5 / variances)) * (weights / np.sqrt(variances)) + 1e-300
        total = heights.sum(axis=1, keepdims=True)
        values = np.log(total).sum(axis=(1, 2)) + np.log(weights).sum(axis=(1, 2))
        # A start is given up once 15 more steps like its last would not put it in front.
        if (values + 15 * (values - previous) < values.max() + 0.2).all():
            break
        shares, previous = heights / total, values
    best = values.argmax()
    return weights[best, :, 0], means[best, :, 0], np.sqrt(variances[best, :, 0])
