"""Ways to assign rows to a mixture's components.

Assigning rows needs no knowledge of how the user parametrised the components.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp, softmax

from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome

#: For each mixture, the components that each term may use.
Assignment = list[np.ndarray]


def _standardised(outcome: Outcome) -> np.ndarray:
    values = outcome.term_values
    spread = values.std(axis=0) if len(values) else np.ones(1)
    return (values - values[:1]) / np.where(spread > 0, spread, 1)


def _position(outcome: Outcome) -> np.ndarray:
    """Place each term along the outcomes' main axis."""
    values = _standardised(outcome)
    if values.shape[1] == 1 or len(values) < 2:
        return values[:, 0]
    values = values - values.mean(axis=0)
    return values @ np.linalg.svd(values, full_matrices=False)[2][0]


def _bins(position: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(position))
    ranks[np.argsort(position, kind="stable")] = np.arange(len(position)) + 0.5
    return np.searchsorted(cuts * len(position), ranks)


def _one_hot(labels: np.ndarray, components: int) -> np.ndarray:
    return labels[:, None] == np.arange(components)


def by_quantile(data: Subset, most: float = math.inf) -> Assignment:
    """Give each component an equal share of the sorted outcomes; or each of the first `most`."""
    masks = []
    for outcome in data.mixtures:
        count = min(outcome.components, most)
        labels = _bins(_position(outcome), np.arange(1, count) / count)
        masks.append(_one_hot(labels, outcome.components))
    return masks


def by_gaps(data: Subset) -> Assignment:
    """Cut the sorted outcomes where they lie farthest apart."""
    masks = []
    for outcome in data.mixtures:
        ordered = np.sort(position := _position(outcome))
        gaps = np.sort(np.argsort(np.diff(ordered))[::-1][: outcome.components - 1])
        masks.append(_one_hot(np.searchsorted(ordered[gaps], position), outcome.components))
    return masks


def by_spread(data: Subset) -> Assignment:
    """Nest the components, from the outcomes in the middle to those in the tails."""
    masks = []
    for outcome in data.mixtures:
        position = _position(outcome)
        count = outcome.components
        distance = np.abs(position - np.median(position)) if len(position) else position
        masks.append(_one_hot(_bins(distance, np.sqrt(np.arange(1, count) / count)), count))
    return masks


def at_random(data: Subset, rng: np.random.Generator) -> Assignment:
    """Cluster around random terms, or cut at random, with the components in any order."""
    masks = []
    for outcome in data.mixtures:
        values = _standardised(outcome)
        count = outcome.components
        covariates = outcome.covariates()
        if len(covariates) == len(values) > 1 and covariates.size and np.isfinite(covariates).all():
            # In a regression the components differ about a line, not along the outcome's axis.
            covariates = (covariates - covariates.mean(axis=0)) / (covariates.std(axis=0) + 1e-300)
            slopes = np.linalg.lstsq(covariates, values)[0]
            slopes += rng.standard_normal(slopes.shape) * rng.choice([0, 0.3, 1])
            values = values - covariates @ slopes
            if rng.random() < 0.4:
                values = values * np.sign(covariates @ rng.standard_normal(slopes.shape))
        if len(values) <= count or rng.random() < 0.5:
            position = values @ rng.standard_normal(values.shape[1])
            labels = _bins(position, np.sort(rng.beta(0.7, 0.7, count - 1)))
        else:
            distances = [((values - values[rng.integers(len(values))]) ** 2).sum(axis=1)]
            for _ in range(count - 1):
                nearest = np.min(distances, axis=0) + 1e-300
                centre = values[rng.choice(len(values), p=nearest / nearest.sum())]
                distances.append(((values - centre) ** 2).sum(axis=1))
            labels = np.argmin(distances, axis=0)
        masks.append(_one_hot(rng.permutation(count)[labels], count))
    return masks


def rearranged(data: Subset, z: np.ndarray, rng: np.random.Generator) -> Iterator[Assignment]:
    """Vary a fit: exchange two components, or move one to where the others fit worst."""
    components = [np.nan_to_num(each, nan=-1e300, neginf=-1e300) for each in data.components(z)]
    for which, (outcome, logs) in enumerate(zip(data.mixtures, components, strict=True)):
        if len(logs) < 2:
            continue
        for mask in _moves(outcome, logs, rng):
            masks = [np.ones(each.shape, dtype=bool) for each in components]
            masks[which] = mask
            yield masks


def _moves(outcome: Outcome, logs: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    count = outcome.components
    labels = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
    # Components need not be exchangeable: a null may fix one, or their families may differ.
    for pair in list(itertools.combinations(range(count), 2))[:10]:
        order = np.arange(count)
        order[list(pair)] = pair[::-1]
        yield _one_hot(order[labels], count)
    position = _position(outcome)
    weights = softmax(logs, axis=1).sum(axis=0)
    without = [logsumexp(np.delete(logs, k, axis=1), axis=1) for k in range(count)]
    spared = np.argsort([-np.maximum(each, -1e10).sum() for each in without])
    for k in dict.fromkeys([*spared[:2].tolist(), int(weights.argmin())]):
        rest = without[k] - math.log1p(-min(weights[k] / len(logs), 0.99))
        for window in _windows(outcome, rest, outcome.min_bandwidth):
            yield isolating(window, k, logs.shape)
        others = np.where(np.arange(count) == k, -np.inf, logs).argmax(axis=1)
        for j in np.unique(others).tolist():
            members = np.flatnonzero(others == j)
            halved = others.copy()
            halved[members[position[members] > np.median(position[members])]] = k
            yield _one_hot(halved, count)


def isolating(window: np.ndarray, component: int, shape: tuple[int, ...]) -> np.ndarray:
    """Give one component these terms and no others."""
    mask = np.ones(shape, dtype=bool)
    mask[window] = False
    mask[:, component] = ~mask[:, component]
    return mask


def _windows(outcome: Outcome, log_density: np.ndarray, min_bandwidth: float) -> list[np.ndarray]:
    """Find runs of neighbouring outcomes that are denser than the fit expects."""
    values = outcome.term_values
    position = values[:, 0] if values.shape[1] == 1 else _position(outcome)
    order = np.argsort(position)
    ordered = position[order]
    size = len(order)
    floor = 4 * min_bandwidth or (
        1e-2 * ordered.std() + 1e-300 if outcome.continuous.all() else 1.0
    )
    totals = np.concatenate([[0], np.cumsum(np.maximum(log_density[order], -500))])
    scored = []
    for length in np.unique(np.geomspace(1, max(size // 3, 1), 24).astype(int)).tolist():
        width = np.hypot(ordered[length - 1 :] - ordered[: size - length + 1], floor)
        expected = size * width * np.exp((totals[length:] - totals[:-length]) / length)
        # A Poisson scan statistic: about what a component of that width would gain there.
        ratio = np.maximum(length / np.maximum(expected, 1e-300), 1)
        score = length * (np.log(ratio) - 1 + 1 / ratio)
        for start in np.argsort(-score)[: 3 * length : length].tolist():
            scored.append((score[start], start, start + length))
    runs: list[tuple[int, int]] = []
    for _, start, stop in sorted(scored, reverse=True):
        overlaps = (
            (min(stop, b) - max(start, a)) / (max(stop, b) - min(start, a)) for a, b in runs
        )
        if len(runs) < 6 and max(overlaps, default=0) < 0.4:
            runs.append((start, stop))
    worst = int(log_density[order].argmin())
    runs += [(0, 1), (size - 1, size), (worst, worst + 1)]
    return [order[start:stop] for start, stop in dict.fromkeys(runs)]


def well_separated(data: Subset, z: np.ndarray, margin: float) -> bool:
    """Tell whether every component has terms of its own, worth `margin` nats to the likelihood."""
    for each in shares(data, z):
        worth = -np.log(np.maximum(1 - each, 1e-3)).sum(axis=0)
        purity = (each**2).sum(axis=0) / each.sum(axis=0)
        if not ((worth > margin) & (purity > 0.85)).all():
            return False
    return True


def keeps_labels(data: Subset, reference: list[np.ndarray], z: np.ndarray) -> bool:
    """Tell whether each component at `z` is closest to its namesake in the `reference` shares."""
    for old, new in zip(reference, shares(data, z), strict=True):
        matched = linear_sum_assignment(np.nan_to_num(old.T @ new), maximize=True)[1]
        if (np.diff(matched) < 0).any():
            return False
    return True


def shares(data: Subset, z: np.ndarray) -> list[np.ndarray]:
    """Return each component's share of each term."""
    weights = [np.exp(logs - logs.max(axis=1, keepdims=True)) for logs in data.components(z)]
    return [each / each.sum(axis=1, keepdims=True) for each in weights]


def assigned(data: Subset, masks: Sequence[np.ndarray]) -> Subset:
    """Let each mixture's terms use only some components. Masks are (n_terms, n_components)."""
    remaining = iter(masks)
    outcomes = []
    for outcome in data.outcomes:
        if outcome.components:
            allowed = next(remaining).reshape(len(outcome), *outcome.row_shape, outcome.components)
            outcome = outcome.with_column(-1, np.where(allowed, 0.0, -np.inf))
        outcomes.append(outcome)
    return replace(data, outcomes=tuple(outcomes))
