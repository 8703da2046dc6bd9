"""Smoothing: the kernel, its bandwidth from D1, and the noise that both sides of a ratio share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtri

from pymc_universal._core import arguments
from pymc_universal._core.seeds import seeded_rng
from pymc_universal._core.text import shown
from pymc_universal._fit.estimators import posterior
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.outcome import Outcome

BOXES = 8  # that stand for a user's kernel
SHARE = 0.1  # of the narrowest component's scale


@dataclass(frozen=True)
class Smoothing:
    """Convolve the model and the data with a kernel, which makes the likelihood bounded.

    Parameters
    ----------
    bandwidth : float, optional
        The kernel's scale, in the outcome's units: the standard deviation of the Gaussian, or the
        half-width of the box. By default, each split takes a tenth of the narrowest component
        that it finds in D1.
    kernel : str, distribution or sequence of float, default "gaussian"
        "gaussian" is exact for Normal and MvNormal outcomes and their mixtures. "box" serves any
        continuous distribution with a CDF. So does a kernel of your own: the edges of equally
        likely boxes, or a frozen SciPy distribution, which is replaced by eight such boxes.
    """

    bandwidth: float | None = None
    kernel: Any = "gaussian"

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            value = arguments.floats("`bandwidth`", self.bandwidth)
            if value.ndim or not 0 < value < np.inf:
                raise ValueError(
                    f"`bandwidth` must be one positive number, not {shown(self.bandwidth)}. "
                    "Leave it out to have it chosen from D1, or pass `smoothing=None`."
                )
        if hasattr(self.kernel, "ppf"):
            edges = self.kernel.ppf(np.linspace(0, 1, BOXES + 1))
            tails = self.kernel.ppf([0.2 / BOXES, 1 - 0.2 / BOXES])
            edges[[0, -1]] = np.where(np.isfinite(edges[[0, -1]]), edges[[0, -1]], tails)
            object.__setattr__(self, "kernel", edges)
        if isinstance(self.kernel, str) and self.kernel in ("gaussian", "box"):
            return
        edges = np.asarray(self.kernel)
        numeric = edges.dtype.kind in "fi" and edges.ndim == 1 and 2 <= len(edges) <= 33
        if not (numeric and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise ValueError(
                '`kernel` must be "gaussian", "box", a frozen continuous SciPy distribution, or 2 '
                f"to 33 increasing edges of boxes, not {shown(self.kernel)}."
            )
        object.__setattr__(self, "kernel", tuple(edges.astype(float).tolist()))

    @property
    def _edges(self) -> tuple[float, ...]:
        return {"gaussian": (), "box": (-1.0, 1.0)}.get(self.kernel, self.kernel)

    def _noise(self, uniform: np.ndarray) -> np.ndarray:
        edges = self._edges
        return np.interp(uniform, np.linspace(0, 1, len(edges)), edges) if edges else ndtri(uniform)


#: For each of the alternative's variables, a bandwidth for every smoothed entry of a draw.
Bandwidths = Sequence[np.ndarray]


@dataclass(frozen=True)
class Smoother:
    """Applies a `Smoothing` to the rows of a split.

    Attributes
    ----------
    n_bandwidths : tuple of int
        How many bandwidths each of the alternative's variables takes.
    """

    smoothing: Smoothing
    n_bandwidths: tuple[int, ...]
    prior: Prior | None

    def bandwidths(self, d1: Subset, rng: np.random.Generator) -> Bandwidths:
        """Choose the bandwidths, from D1 alone."""
        if self.smoothing.bandwidth is not None:
            return [np.full(count, float(self.smoothing.bandwidth)) for count in self.n_bandwidths]
        assert self.prior is not None
        spreads = [
            _spread(o, count) for o, count in zip(d1.outcomes, self.n_bandwidths, strict=True)
        ]
        floors = [
            _resolution(o) / 2 if c else 0.0
            for o, c in zip(d1.outcomes, self.n_bandwidths, strict=True)
        ]
        chosen = [
            np.maximum(0.02 * each, floor) for each, floor in zip(spreads, floors, strict=True)
        ]
        # A pilot bandwidth keeps the fit from collapsing. It is narrowed while it hides the scales.
        for _ in range(4):
            pilot = chosen
            data = with_bandwidths(d1, chosen)
            with np.errstate(all="ignore"):
                z = posterior.modes(data, self.prior, rng)[0].z
                shares = _narrowest(data, z)
            chosen = [
                np.maximum(SHARE * share * each, floor)
                for share, each, floor in zip(shares, spreads, floors, strict=True)
            ]
            if all((new > 0.15 * old).all() for new, old in zip(chosen, pilot, strict=True)):
                break
        return chosen

    def add_noise(self, data: Subset, bandwidths: Bandwidths, seed: int, *key: int) -> Subset:
        """Add the kernel's noise to two antithetic copies of each outcome.

        The noise is independent between outcomes, and the same for every model given the same key.
        """
        outcomes = []
        for outcome, which in zip(data.outcomes, data.likelihood.order, strict=True):
            twice = outcome.take(np.tile(np.arange(len(outcome)), 2))
            if outcome.n_bandwidths:
                uniform = seeded_rng(seed, *key, which).uniform(1e-16, 1, outcome.values.shape)
                noise = self.smoothing._noise(np.concatenate([uniform, 1 - uniform]))
                twice = twice.with_column(outcome.own, twice.values + bandwidths[which] * noise)
            outcomes.append(twice)
        return with_bandwidths(replace(data, outcomes=tuple(outcomes), copies=2), bandwidths)


def with_bandwidths(data: Subset, bandwidths: Bandwidths) -> Subset:
    """Set the width of the kernel with which the model's density is convolved."""
    pairs = zip(data.outcomes, data.likelihood.order, strict=True)
    own = [np.resize(bandwidths[which], outcome.n_bandwidths) for outcome, which in pairs]
    outcomes = (
        replace(o, min_bandwidth=h.min()) if o.n_bandwidths else o
        for o, h in zip(data.outcomes, own, strict=True)
    )
    return replace(data, outcomes=tuple(outcomes), bandwidths=np.concatenate(own))


def _spread(outcome: Outcome, count: int) -> np.ndarray:
    spread = outcome.term_values.std(axis=0) if len(outcome) else np.zeros(1)
    spread = np.where(spread > 0, spread, 1.0)
    return spread if len(spread) == count else np.full(count, spread.min())


def _resolution(outcome: Outcome) -> float:
    """Return the step to which values were rounded, if ties show that they were."""
    distinct = np.unique(outcome.values)
    gaps = np.diff(distinct)
    return float(np.quantile(gaps, 0.25)) if 5 < len(distinct) < 0.9 * outcome.values.size else 0.0


def _narrowest(data: Subset, z: np.ndarray) -> list[float]:
    """Measure each variable's narrowest component against its spread, by its entropy."""
    mixtures = iter(data.components(z))
    found = []
    for outcome, terms in zip(data.outcomes, data.terms(z), strict=True):
        logs = next(mixtures) if outcome.components else terms.reshape(-1, 1)
        shares = np.exp(logs - logsumexp(logs, axis=1, keepdims=True))
        counts = shares.sum(axis=0)
        entropy = np.log(counts / len(logs)) - np.nansum(shares * logs, axis=0) / counts
        # A component on a handful of rows says little about the scales in the data.
        entropy = entropy[counts >= min(max(5, 0.02 * len(logs)), counts.max(initial=0))]
        spread = _spread(outcome, outcome.term_values.shape[1])
        log_share = (entropy.min(initial=np.inf) - np.log(spread).sum()) / len(spread)
        share = np.exp(log_share) / math.sqrt(2 * math.pi * math.e)
        found.append(float(np.clip(np.nan_to_num(share, nan=1.0), 1e-12, 1)))
    return found
