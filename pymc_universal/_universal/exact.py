"""From a comparison to its exact tests: read the laws, choose a way, and build what it names."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import stats

from pymc_universal._core import evalues
from pymc_universal._core.parallel import one_thread
from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.exponential import Exponential
from pymc_universal._exact.fieller import Fieller
from pymc_universal._exact.laws import Laws
from pymc_universal._exact.normal_linear import FTest
from pymc_universal._exact.pivot import PivotTest
from pymc_universal._exact.scan import ScanTest
from pymc_universal._exact.tests import EntryTails, ExactTest, PValue, RangeTest, Tails
from pymc_universal._invariant.coefficient import Coefficients
from pymc_universal._invariant.design import closed_form, linear_null_of
from pymc_universal._invariant.linear_nulls import NotInvariant
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._model.prepare import totals
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._universal import plan
from pymc_universal._universal.request import Request

#: The usual level. A statistic is made sharpest there, so that no p-value depends on `alpha`.
USUAL_ALPHA = 0.05


@dataclass(frozen=True)
class Chosen:
    """An exact test, its name in the plan, and whether the e-value must reject too."""

    test: ExactTest
    method: str
    needs_e_value: bool = False

    def run(self, log_e_value: float) -> PValue:
        """Find the p-value, given an e-value against the null."""
        with one_thread:
            found = self.test.run(log_e_value)
        least = evalues.p_value(log_e_value) if self.needs_e_value else 0.0
        return replace(found, value=max(found.value, least))


@dataclass(frozen=True)
class ExactDesign:
    """The exact tests of a comparison's null, or of the entries of its model."""

    comparison: Comparison
    request: Request
    seed: int
    fitted: Coefficients | None = None

    @cached_property
    def _laws(self) -> Laws | None:
        if not self.request.is_exact or self.comparison.smoother:
            return None
        return Laws(self.comparison, self.seed, self.fitted)

    def needs_e_value(self, methods: Collection[str]) -> bool:
        """Tell whether some exact tests may reject a null only if its e-value rejects it too.

        Poisson outcomes that are all 0 or 1 may be survival data, whose exposures end at the event.
        So may groups that have at most one event each, whose rows end there. And a likelihood may
        have a second peak, far from the one that is searched. Counts that are nearly all 0 leave a
        refitted ratio too rough to search. The e-value holds in each case. The outcomes may ask for
        both tests, since that rejects less.
        """
        refitted = {plan.REFITTED, plan.OVER_BOUNDS}
        in_groups = {plan.GIVEN_TOTALS, plan.BETWEEN_GROUPS}
        of_rows = {plan.CONVOLVED, plan.CONDITIONAL, *refitted, *in_groups}
        if self._laws is None or of_rows.isdisjoint(methods):
            return False
        if in_groups.intersection(methods) and self._laws.has_single_events():
            return True
        if refitted.intersection(methods) and self._laws.is_sparse():
            return True
        if plan.BETWEEN_GROUPS in methods and self._laws.has_few_events():
            return True
        return totals.may_be_survival(self.comparison) or self._laws.has_rival_peaks()

    def of_entry(self, name: str, position: int, share: float) -> EntryTails | None:
        """Return an entry's tests at a share of the error rate."""
        if (laws := self._laws) is None:
            return None
        value = laws.value(name, position)
        log = value.quantity and self.comparison.null.model.logarithm(name)
        if not (value.quantity and log and log.linear):
            return self._across_poles(laws, share, value)
        log = replace(log, divisors=value.quantity.divisors)
        found = self._across_poles(laws, share, replace(value, source=log, is_own=False))
        return Exponential.of(found) if found else None

    def _across_poles(self, laws: Laws, share: float, value: EntryValue) -> EntryTails | None:
        """Validity: no search can cross a pole. An entry with one gets Fieller's test, or none."""
        tests = partial(self._of_value, laws, share)
        if value.quantity and value.quantity.poles([value.position]):
            return Fieller.of(value, self.comparison, tests)
        return tests(value)

    def _of_value(self, laws: Laws, share: float, value: EntryValue) -> EntryTails | None:
        ways: dict[str, Tails | None] = {plan.CLOSED_FORM: laws.closed_form(value)}
        known = plan.KnownLaws(frozenset())
        critical = float(stats.norm.isf(share * USUAL_ALPHA / 2))
        if not ways[plan.CLOSED_FORM]:
            ways[plan.SIMULATED] = laws.simulated(value)
            ways[plan.QUADRATIC_FORM] = laws.of_covariance(value)
            ways[plan.ACROSS_BLOCKS] = laws.across_blocks(value)
        if (series := laws.series) and (
            n_draws := plan.n_series(len(series.y), len(series.lags), share)
        ):
            ways[plan.RUN_FORWARD] = laws.run_forward(value, n_draws)
        if plan.conditions_on_totals(*laws.within_groups(value)):
            ways[plan.GIVEN_TOTALS] = laws.given_totals(value)
        elif laws.studies:
            tails = laws.by_study(value, plan.n_sets_of_studies(len(laws.studies.offsets), share))
            ways[plan.BY_STUDY if tails and tails.is_confined else plan.ONE_ARM] = tails
        elif (model := laws.intercepts) and plan.simulates_groups(
            model.degrees, model.n_rows, model.coordinates.size
        ):
            ways[plan.BETWEEN_GROUPS] = laws.between_groups(value, critical)
        if not any(ways.values()) and (regression := laws.regression):
            entry = laws.convolved(value, critical)
            if laws.censoring:
                ways[plan.OVER_BOUNDS] = laws.refitted(entry)
            else:
                ways[plan.CONVOLVED] = entry
                ways[plan.ENUMERATED] = laws.enumerated(entry)
                ways[plan.CONDITIONAL] = laws.conditional(entry)
                ways[plan.REFITTED] = laws.refitted(entry)
            known = replace(
                known,
                n_rows=regression.n_rows,
                n_params=regression.frame.shape[1],
                has_shapes=regression.has_shapes,
                is_binary=laws.is_binary,
                is_poisson=laws.is_poisson,
            )
        method = plan.choose_tail(replace(known, ways=frozenset(filter(ways.get, ways))))
        tails = ways.get(method or "")
        return EntryTails(tails, method, self.request.robust) if tails and method else None

    def of_null(self) -> Chosen | None:
        """Return the test of the null, if it has an exact one."""
        if self._laws is None:
            return None
        restricted = [
            (name, int(position), float(lower.flat[position]), float(upper.flat[position]))
            for name, (lower, upper) in self.comparison.null.bounds.items()
            for position in np.flatnonzero(np.isfinite(lower) | np.isfinite(upper))
        ]
        # A coefficient without which some other parameter means nothing has no regular tail.
        scan = ScanTest.of(self.comparison, None, self.seed) if restricted else None
        ways: dict[str, ExactTest | None] = {plan.SCAN: scan}
        if len(restricted) == 1 and not scan:
            name, position, low, high = restricted[0]
            found, model = self.of_entry(name, position, 1.0), self.comparison.model
            if found and found.method in plan.OF_SCALES and model.switches_off(model.zeros):
                # A scale has no values below 0, and there the F test may apply too.
                ways[found.method] = RangeTest(found, -np.inf, high)
            elif found:
                test = RangeTest(found.for_range(low, high), low, high)
                return Chosen(test, found.method, self.needs_e_value([found.method]))
        with suppress(NotInvariant):
            ways |= self._against_linear_null(linear_null_of(self.comparison), self._laws)
        chosen = plan.choose_tail(plan.KnownLaws(frozenset(filter(ways.get, ways))))
        return Chosen(whole, chosen) if chosen and (whole := ways[chosen]) else None

    def _against_linear_null(self, null: LinearNull, laws: Laws) -> dict[str, ExactTest | None]:
        comparison = self.comparison
        if added := closed_form(comparison, null):
            # The sandwich is for parameters of a mean, and means nothing for a variance of 0.
            is_robust = self.request.robust and isinstance(added.added, np.ndarray)
            return {plan.F_TEST: FTest(added, laws.clusters if is_robust else None)}
        if comparison.null.bounds:
            return {}  # The null fixes a regular parameter, whose set inverts the e-value.
        return {
            plan.SCAN: ScanTest.of(comparison, null, self.seed),
            plan.PIVOT: PivotTest.of(comparison, null, self.request.seed),
        }
