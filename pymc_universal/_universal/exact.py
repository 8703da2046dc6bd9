"""From a comparison to its exact tests: read the laws, choose a way, and build what it names."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from pymc_universal._exact.laws import Laws
from pymc_universal._exact.normal_linear import FTest
from pymc_universal._exact.tests import EntryTails, ExactTest, RangeTest, Tails
from pymc_universal._invariant.design import closed_form, linear_null_of
from pymc_universal._invariant.linear_nulls import NotInvariant
from pymc_universal._model.data_checks import exposures
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._universal import plan
from pymc_universal._universal.request import Request

#: The usual level. A statistic is made sharpest there, so that no p-value depends on `alpha`.
USUAL_ALPHA = 0.05


@dataclass(frozen=True)
class Chosen:
    """An exact test, with the plan's words for it."""

    test: ExactTest
    method: str
    reason: str


@dataclass(frozen=True)
class ExactDesign:
    """The exact tests of a comparison's null, or of the entries of its model."""

    comparison: Comparison
    request: Request
    seed: int

    @cached_property
    def _laws(self) -> Laws | None:
        if not self.request.is_exact or self.comparison.smoother:
            return None
        return Laws(self.comparison, self.seed)

    @cached_property
    def needs_e_value(self) -> bool:
        """Whether a null may be rejected only if its e-value rejects it too.

        Poisson outcomes that are all 0 or 1 may be survival data, whose exposures end at the event.
        Only the e-value holds then. The outcomes may ask for both, since that rejects less.
        """
        null = self.comparison.null
        return bool(exposures.candidates(null.model.model_graph, null.likelihood))

    def of_entry(self, name: str, position: int, share: float) -> tuple[EntryTails, str] | None:
        """Return an entry's tests at a share of the error rate, and their method."""
        if (laws := self._laws) is None:
            return None
        ways: dict[str, Tails | None] = {plan.CLOSED_FORM: laws.closed_form(name, position)}
        sizes = 0, 0, False
        if not ways[plan.CLOSED_FORM]:
            ways[plan.SIMULATED] = laws.simulated(name, position)
        if not any(ways.values()) and (regression := laws.regression):
            critical = float(stats.norm.isf(share * USUAL_ALPHA / 2))
            ways[plan.CONVOLVED] = entry = laws.convolved(name, position, critical)
            ways[plan.ENUMERATED] = laws.enumerated(entry)
            ways[plan.REFITTED] = laws.refitted(entry)
            sizes = regression.n_rows, regression.frame.shape[1], regression.has_shapes
        known = frozenset(method for method, tails in ways.items() if tails)
        method = plan.choose_tail(plan.KnownLaws(known, *sizes))
        tails = ways.get(method or "")
        return (EntryTails(tails, self.request.robust), method) if tails and method else None

    def of_null(self) -> Chosen | None:
        """Return the test of the null, if it has an exact one."""
        if self._laws is None:
            return None
        restricted = [
            (name, int(position), float(lower.flat[position]), float(upper.flat[position]))
            for name, (lower, upper) in self.comparison.null.bounds.items()
            for position in np.flatnonzero(np.isfinite(lower) | np.isfinite(upper))
        ]
        if len(restricted) == 1:
            name, position, low, high = restricted[0]
            if found := self.of_entry(name, position, 1.0):
                return Chosen(RangeTest(found[0], low, high), found[1], plan.TAILS[found[1]])
        test = self._f_test(self._laws)
        return test and Chosen(test, plan.F_TEST, plan.TAILS[plan.F_TEST])

    def _f_test(self, laws: Laws) -> FTest | None:
        try:
            added = closed_form(self.comparison, linear_null_of(self.comparison))
        except NotInvariant:
            return None
        if added is None:
            return None
        # The sandwich is for parameters of a mean, and means nothing for a variance of 0.
        is_robust = self.request.robust and isinstance(added.added, np.ndarray)
        return FTest(added, laws.clusters if is_robust else None)
