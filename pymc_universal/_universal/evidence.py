"""Evidence against a null: at each of its members, and bounded over them all.

Each method that a plan can name implements `Evidence`. The one with numerators that move with the
null is in `moving.py`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

import numpy as np
from scipy.special import logsumexp

from pymc_universal._core import evalues
from pymc_universal._core.guarantees import Guarantee, weakest
from pymc_universal._fit.denominator.supremum import Supremum, is_proved
from pymc_universal._invariant.coefficient import RangeTest
from pymc_universal._invariant.method import ClosedForm, EquivariantSplits
from pymc_universal._split import economy
from pymc_universal._split.method import Map, SplitEValue, SplitTest, in_turn
from pymc_universal._split.running import check_failures

#: The later splits count as 0, which is valid, if one of the first has a log e-value above `AMPLE`.
FIRST_SPLITS, AMPLE = 4, 15.0
#: Later invariant splits do so too if they would stay below this, though they varied as much again.
HOPELESS = -8.0


@dataclass(frozen=True)
class Found:
    """The evidence that some data give, as logs of e-values.

    Attributes
    ----------
    log_e_value : float
        Against the whole null: a lower bound on `at` over its members.
    at : callable
        Against one member, from its natural values of shape (n_natural,).
    fits : sequence of Supremum
        The maximisations that were made.
    """

    log_e_value: float
    at: Callable[[np.ndarray], float]
    fits: Sequence[Supremum] = ()


class Evidence(Protocol):
    """A test that has yet to be run, in a form that can be sent to a worker."""

    @property
    def guarantee(self) -> Guarantee:
        """Whether the bound over the null is "proved", or rests on a search."""

    @property
    def units(self) -> str:
        """What is divided, if not independent rows."""

    def run(self, threshold: float, for_each: Map = in_turn) -> Found:
        """Find the evidence. No shortcut decides whether its log reaches `threshold`."""


@dataclass(frozen=True)
class Exact:
    """An e-value in closed form, which is the same against every member of the null."""

    test: ClosedForm | RangeTest
    guarantee: ClassVar[Guarantee] = "proved"
    units: ClassVar[str] = ""

    def run(self, threshold: float, for_each: Map = in_turn) -> Found:
        """Evaluate the formula."""
        log_e_value = float(self.test.log_e_values()[0])
        return Found(log_e_value, lambda natural: log_e_value)


@dataclass(frozen=True)
class NoEvidence:
    """The constant 1, which is an e-value for any null."""

    guarantee: ClassVar[Guarantee] = "proved"
    units: ClassVar[str] = ""

    def run(self, threshold: float, for_each: Map = in_turn) -> Found:
        """Return it."""
        return Found(0.0, lambda natural: 0.0)


@dataclass(frozen=True)
class InvariantSplits:
    """A mean over splits, which is the same against every member of a Normal linear null."""

    test: EquivariantSplits
    guarantee: ClassVar[Guarantee] = "proved"
    units: ClassVar[str] = ""

    def run(self, threshold: float, for_each: Map = in_turn) -> Found:
        """Fit the first splits, and the rest unless those leave no doubt."""
        count = self.test.test.n_splits
        logs = for_each(self.test, range(FIRST_SPLITS), "Fitting D1")
        is_hopeless = min(logs) > -math.inf and max(logs) + np.ptp(logs) < HOPELESS
        if not (is_hopeless or _is_ample(max(logs), count, threshold)):
            logs += for_each(self.test, range(FIRST_SPLITS, count), "Fitting D1")
        log_e_value = float(logsumexp(logs)) - math.log(count)
        return Found(log_e_value, lambda natural: log_e_value)


def _is_ample(log_e_value: float, n_splits: int, threshold: float) -> bool:
    """Tell whether one split is overwhelming, and rejects with no help from the others."""
    return log_e_value > max(AMPLE, threshold + math.log(n_splits))


@dataclass(frozen=True)
class Split:
    """The split test, whose numerators ignore the null."""

    test: SplitTest

    @property
    def guarantee(self) -> Guarantee:
        """That of the null's maximum likelihood."""
        return "proved" if is_proved(self.test.null, self.test.region) else "searched"

    @property
    def units(self) -> str:
        """What is split, if not independent rows."""
        return self.test.units

    def run(self, threshold: float, for_each: Map = in_turn) -> Found:
        """Run the splits that bear on the mean. The rest count as 0."""
        test, count = self.test, self.test.n_splits
        # The cuts of a series differ too much for some to stand for the rest.
        first = count if test.alternative.ordered else min(FIRST_SPLITS, count)
        found = economy.e_value(test, for_each, range(first))
        if first < count and not _is_ample(found.log_e_values.max(), count, threshold):
            found = found.followed_by(economy.e_value(test, for_each, range(first, count)))
        found = self._decided(found, threshold, for_each)
        check_failures(found.suprema)
        log_share = math.log(len(found.suprema) / count)
        at = partial(self._at, found, log_share)
        return Found(found.log_e_value + log_share, at, found.suprema)

    def _decided(self, found: SplitEValue, threshold: float, for_each: Map) -> SplitEValue:
        """Search the splits that were left out, if they might carry the mean past the threshold."""
        reached = [fit.peaks[0].value for fit in found.suprema]
        at_most = evalues.log_mean(evalues.log_ratio(found.log_numerators, reached))
        if not found.log_e_value < threshold <= at_most:
            return found
        test = self.test.given(dict(enumerate(found.numerators)))
        suprema = list(found.suprema)
        skipped = [number for number, fit in enumerate(suprema) if not fit.is_searched]
        searched = for_each(test.denominator, skipped, "Searching the null")
        for number, fit in zip(skipped, searched, strict=True):
            suprema[number] = fit
        return SplitEValue.of(found.numerators, suprema)

    def _at(self, found: SplitEValue, log_share: float, natural: np.ndarray) -> float:
        test, base = self.test, self.test.null.parameters.base
        log_likelihoods = [
            test.d0(test.null, number, numerator.bandwidths).fix(natural)(base)[0]
            for number, numerator in enumerate(found.numerators)
        ]
        logs = evalues.log_ratio(found.log_numerators, log_likelihoods)
        return evalues.log_mean(logs) + log_share


@dataclass(frozen=True)
class Mixture:
    """A weighted sum of e-values, whose weights sum to at most 1."""

    parts: Sequence[Evidence]
    weights: Sequence[float]

    @property
    def guarantee(self) -> Guarantee:
        """The weakest of theirs."""
        return weakest(["proved", *(part.guarantee for part in self.parts)])

    @property
    def units(self) -> str:
        """What they divide."""
        return next((part.units for part in self.parts if part.units), "")

    def run(self, threshold: float, for_each: Map = in_turn) -> Found:
        """Run each in turn, against what the earlier ones have left of the threshold."""
        found: list[Found] = []
        log_weights = np.log(self.weights)
        total = -math.inf
        for part, log_weight in zip(self.parts, log_weights, strict=True):
            left = -math.inf
            if total < threshold:
                left = threshold + math.log(-math.expm1(total - threshold))
            found.append(part.run(left - log_weight, for_each))
            total = float(np.logaddexp(total, log_weight + found[-1].log_e_value))

        def at(natural: np.ndarray) -> float:
            return float(logsumexp(log_weights + [each.at(natural) for each in found]))

        return Found(total, at, [fit for each in found for fit in each.fits])
