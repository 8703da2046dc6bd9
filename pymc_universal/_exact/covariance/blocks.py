"""The t-test across independent blocks of groups, for a covariance with too many parameters.

Each block gives an unbiased Normal estimate, whose variance is unknown and is its own. Bakirov and
Székely (2005) found the highest tail of their t statistic over all such variances. Where the
two-sided level is at most 0.083, it is Student's. Ibragimov and Müller (2010) use it in this way.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.covariance.model import NormalModel
from pymc_universal._exact.sandwich import Clusters
from pymc_universal._invariant.regression import LeastSquares
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.prepare import units

FEWEST_BLOCKS = 4  # with fewer, the critical value is over twice the Normal one
N_TRIES = 12  # numbers of blocks, among which the narrowest interval is sought


def highest_tail(t: float, n_blocks: int) -> float:
    """Return the highest chance that the statistic reaches `t`, whatever the blocks' variances."""
    if t <= 0:
        return 1.0
    # At the worst, k of the variances are equal and the rest are 0. `square` is that of the sum of
    # the estimates, over their sum of squares.
    square = n_blocks / (1 + (n_blocks - 1) / t / t)
    if square <= 1:
        return 0.5
    k = np.arange(math.floor(square) + 1, n_blocks)
    fewer = special.stdtr(k - 1, -np.sqrt(square * (k - 1) / (k - square)))
    return float(fewer.max(initial=special.stdtr(n_blocks - 1, -t)))


@dataclass(frozen=True)
class BlockTails:
    """The tests of one coefficient or contrast.

    Attributes
    ----------
    estimates : numpy.ndarray
        Each block's least-squares estimate. Shape (n_blocks,).
    """

    value: EntryValue
    estimates: np.ndarray
    guarantee: ClassVar[Guarantee] = "proved"
    is_confined: ClassVar[bool] = False

    @classmethod
    def of(
        cls, model: NormalModel, clusters: Clusters, value: EntryValue, slopes: np.ndarray
    ) -> Self | None:
        """Deal the groups into blocks that can each estimate `value(origin) + slopes @ β`.

        Validity: the blocks and the estimates' weights are chosen without the outcomes.
        """
        rows = model.rows
        groups = _independent_groups(model, clusters)
        if groups.max() + 1 < FEWEST_BLOCKS:
            return None
        scale, loadings = rows.covariance(rows.natural(np.zeros(rows.variances.size)))
        weights_in = partial(_weights, model.design, scale, slopes)

        def half_width(weights: sparse.csr_array) -> float:
            total, count = weights.sum(axis=0), weights.shape[0]
            error = math.hypot(np.linalg.norm(total * scale), np.linalg.norm(total @ loadings))
            return -special.stdtrit(count - 1, 0.025) * error / count

        # Dealt in order of their pull on the estimate, the groups of each arm reach every block.
        pulls = np.bincount(groups, weights_in(0 * groups).sum(axis=0))
        ranks = pulls.argsort(kind="stable").argsort()[groups]
        spaced = np.geomspace(FEWEST_BLOCKS, len(pulls), N_TRIES).round()
        counts = np.unique(np.r_[spaced, len(pulls) // np.arange(1, 4)]).astype(int)
        tries = (weights_in(ranks % count) for count in counts[counts >= FEWEST_BLOCKS])
        estimable = [each for each in tries if np.isfinite(each.data).all()]
        if not estimable:
            return None
        deviations = flat_values(rows.likelihood.outcomes) - model.offset
        return cls(value, value(rows.origin) + min(estimable, key=half_width) @ deviations)

    @property
    def estimate(self) -> float:
        """The mean of the blocks' estimates."""
        return float(self.estimates.mean())

    @cached_property
    def _error(self) -> float:
        ones = np.ones((len(self.estimates), 1))
        return LeastSquares(ones, self.estimates, scaled=True).sigma / math.sqrt(len(ones))

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        t = side * (self.estimate - value) / self._error
        return n_sides * highest_tail(t, len(self.estimates))

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        return self.p_value(self.value(natural), side, n_sides)

    def end(self, level: float, side: int) -> float:
        """Return an end of the interval."""
        count, cauchy = len(self.estimates), -special.stdtrit(1, level / 2)
        critical = optimize.brentq(lambda t: highest_tail(t, count) - level / 2, 0, 2 + cauchy)
        return self.estimate - side * critical * self._error

    def widening(self) -> None:
        """Return nothing, since the error is already taken from the spread between blocks."""


def _independent_groups(model: NormalModel, clusters: Clusters) -> np.ndarray:
    """Label the outcomes, so that those which share an effect or a cluster have one label."""
    rows = model.rows
    loadings = rows.covariance(rows.natural(rows.variances.arbitrary(0)))[1]
    terms = np.arange(len(clusters.labels))
    return units.join(len(terms), [loadings.nonzero(), (terms, clusters.labels)])


def _weights(
    design: np.ndarray, scale: np.ndarray, slopes: np.ndarray, blocks: np.ndarray
) -> sparse.csr_array:
    """Return each block's weights on the outcomes: (n_blocks, n_terms), and NaN if it has none."""
    weights = np.zeros(len(blocks))
    for own in pd.Series(blocks).groupby(blocks).indices.values():
        fit = LeastSquares(design[own] / scale[own, None], 0 * scale[own], scaled=False)
        is_estimable = fit.estimates(slopes[None])[1][0] > 0
        found = fit.basis @ fit.loadings(slopes[None])[0] / scale[own]
        weights[own] = found if is_estimable else np.nan
    return sparse.csr_array((weights, (blocks, np.arange(len(blocks)))))
