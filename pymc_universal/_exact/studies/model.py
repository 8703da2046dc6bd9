"""The two arms of each study, read from a logistic or Poisson model's predictors.

In study g, the predictors of the two arms are

    baseline[g] + share[g] · τ · w[g]    and that plus    offset[g] + δ + τ · w[g],

where the w are independent standard Normals. Validity: the baselines are taken to be any constants.
That holds every model in which they are fixed, or are drawn independently of w.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import special, stats

from pymc_universal._exact.coordinates import Coordinates
from pymc_universal._exact.mixed.model import N_PROBES, Layout
from pymc_universal._exact.tolerances import SAME_STRUCTURE
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.moments import Moments
from pymc_universal._model.analysis.linear import slopes

FEWEST_STUDIES, MOST_STUDIES = 3, 200
MOST_LOG_MEAN = 25.0  # of a Poisson count; the statistic would lose its digits beyond that

#: From the natural values and the effects, to each row's predictor.
Predictor = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Member(NamedTuple):
    """One law of the studies. `baselines` has shape (n_studies,)."""

    contrast: float
    spread: float
    baselines: np.ndarray

    def halfway_to(self, other: "Member") -> "Member":
        """Average two members' parameters."""
        contrast, spread = (self.contrast + other.contrast) / 2, (self.spread + other.spread) / 2
        return Member(contrast, spread, (self.baselines + other.baselines) / 2)


@dataclass(frozen=True)
class Studies:
    """The design. It holds no outcome. An array by arm has shape (2, n_studies).

    Attributes
    ----------
    cells : numpy.ndarray
        Each row's place in an array by arm, flattened.
    sizes : numpy.ndarray
        By arm, the trials; or for Poisson counts, the exposures.
    offsets, shares : numpy.ndarray
        As above. Shape (n_studies,).
    is_plain : numpy.ndarray
        By arm, whether no effect bears on it.
    design : numpy.ndarray
        Each arm's slopes along the natural values. Shape (2, n_studies, n_natural).
    effects : numpy.ndarray
        The place of each study's w among the model's effects.
    """

    is_poisson: bool
    cells: np.ndarray
    sizes: np.ndarray
    offsets: np.ndarray
    shares: np.ndarray
    is_plain: np.ndarray
    design: np.ndarray
    effects: np.ndarray
    n_effects: int
    predictor: Predictor

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls,
        layout: Layout,
        likelihood: Likelihood,
        predictors: Moments,
        others: Coordinates,
        is_poisson: bool,
    ) -> Self | None:
        """Pair the rows, if the arms of every pair differ in the same way."""
        n_effects = predictors.n_effects
        if not FEWEST_STUDIES <= n_effects <= 2 * MOST_STUDIES:
            return None
        predictor = partial(_predictor, predictors, likelihood)
        points = [others.natural(others.arbitrary(number)) for number in range(N_PROBES)]
        loadings = np.array([slopes(partial(predictor, at), np.zeros(n_effects)) for at in points])
        # Rows that differ only in their exposure are one arm.
        table = np.c_[layout.offset * (not is_poisson), layout.design, *loadings]
        _, firsts, arms = np.unique(_rounded(table), axis=0, return_index=True, return_inverse=True)
        # Validity: an exposure for each person may end at the event, and could not be redrawn.
        may_be_survival = is_poisson and len(firsts) < len(arms) and np.ptp(layout.offset) > 0
        if may_be_survival or not 2 * FEWEST_STUDIES <= len(firsts) <= 2 * MOST_STUDIES:
            return None
        design, loadings = layout.design[firsts], loadings[:, firsts]
        if (found := _pairs(design, loadings)) is None:
            return None
        pairs, effects, shares = found
        cells = np.argsort(pairs.ravel())[arms]
        sizes = np.bincount(cells, np.exp(layout.offset) if is_poisson else layout.trials)
        if not (np.isfinite(sizes).all() and sizes.all()):
            return None
        return cls(
            is_poisson=is_poisson,
            cells=cells,
            sizes=sizes.reshape(2, -1),
            offsets=np.diff(layout.offset[firsts[pairs]], axis=0)[0] * (not is_poisson),
            shares=shares,
            is_plain=~loadings[:, pairs].any(axis=(0, 3)),
            design=design[pairs],
            effects=effects,
            n_effects=n_effects,
            predictor=predictor,
        )

    @property
    def direction(self) -> np.ndarray:
        """δ is `direction @ natural`."""
        return self.design[1, 0] - self.design[0, 0]

    def totals(self, by_row: np.ndarray) -> np.ndarray:
        """Sum something over the rows of each arm."""
        return np.bincount(self.cells, by_row).reshape(2, -1)

    def member(self, natural: np.ndarray) -> Member:
        """Describe some natural values. Baselines that have a law are put at its mean."""
        effects = np.zeros(self.n_effects)
        centres = self.centres(natural)
        effects[self.effects[0]] = 1
        moves = self._by_arm(self.predictor(natural, effects)) - centres
        contrast = centres[1, 0] - centres[0, 0] - self.offsets[0]
        return Member(contrast, abs(moves[1, 0] - moves[0, 0]), centres[0])

    def centres(self, natural: np.ndarray) -> np.ndarray:
        """Return each arm's predictor where every effect is 0, less its log exposure."""
        return self._by_arm(self.predictor(natural, np.zeros(self.n_effects)))

    def _by_arm(self, predictors: np.ndarray) -> np.ndarray:
        if self.is_poisson:
            return np.log(self.totals(np.exp(predictors)) / self.sizes)
        return self.totals(predictors) / self.totals(np.ones(len(predictors)))

    def predictors(self, member: Member) -> tuple[np.ndarray, np.ndarray]:
        """Return by arm the predictor where w is 0, and its slope along w."""
        centres = np.array([member.baselines, member.baselines + self.offsets + member.contrast])
        return centres, member.spread * np.array([self.shares, self.shares + 1])

    def draw(self, member: Member, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the events of each arm. Shape (2, count, n_studies)."""
        centres, loadings = self.predictors(member)
        w = rng.standard_normal((count, len(self.offsets)))
        predictors = centres[:, None] + loadings[:, None] * w
        sizes = self.sizes[:, None]
        if self.is_poisson:
            return rng.poisson(np.exp(np.minimum(predictors + np.log(sizes), MOST_LOG_MEAN)))
        return rng.binomial(sizes.astype(int), special.expit(predictors))


def _predictor(
    predictors: Moments, likelihood: Likelihood, natural: np.ndarray, effects: np.ndarray
) -> np.ndarray:
    return predictors(likelihood.outcomes, likelihood.parameters.base, natural, effects)[0]


def _rounded(table: np.ndarray) -> np.ndarray:
    """Round each column of a table to where its entries count as the same."""
    return np.rint(table / (np.abs(table).max(axis=0) + np.finfo(float).tiny) / SAME_STRUCTURE)


def _pairs(design: np.ndarray, loadings: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """Return each study's arms, with shape (2, n_studies); its effect; and its share of that.

    `loadings` has shape (n_probes, n_arms, n_effects). A study's arms differ by one effect, and by
    a difference in the design that more such pairs have than any other.
    """
    small, scales = SAME_STRUCTURE * np.abs(loadings).max(), np.abs(design).max(axis=0) + 1e-300
    # Different rows of the design get different marks.
    marks = design / scales @ (2 + np.sin(1.3 * np.arange(design.shape[1])))
    found = []
    for first in range(len(design)):
        is_moved = (np.abs(loadings - loadings[:, first, None]) > small).any(axis=0)
        is_second = (marks > marks[first] + SAME_STRUCTURE) & (is_moved.sum(axis=1) == 1)
        found += [(first, each, is_moved[each].argmax()) for each in np.flatnonzero(is_second)]
    if not found:
        return None
    table = np.array(found)
    gaps = np.rint(np.diff(marks[table[:, :2]])[:, 0] / SAME_STRUCTURE)
    *arms, effects = table[gaps == stats.mode(gaps).mode].T
    if not np.array_equal(np.sort(np.ravel(arms)), np.arange(len(design))):
        return None
    own, differences = loadings[:, arms, effects], (design[arms[1]] - design[arms[0]]) / scales
    spreads = own[:, 1] - own[:, 0]
    shares = own[:, 0] / spreads
    is_alone = (np.abs(loadings[..., effects]) > small).sum() == (np.abs(own) > small).sum()
    same = (np.abs(spreads / spreads[:, :1]), 1), (differences, differences[0]), (shares, shares[0])
    if not (is_alone and all(np.allclose(one, other, 0, SAME_STRUCTURE) for one, other in same)):
        return None
    return np.array(arms), effects, shares[0]
