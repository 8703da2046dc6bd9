"""The sets of many entries, which share the error rate.

Each entry's e-value is weighted by its share, and their sum is an e-value for the values of them
all. The split test's numerators owe nothing to the null, so the entries that use it pool their
shares in one test of all their values.

An entry that has exact p-values is decided by those, each at its share as in Bonferroni's method.
Its e-value is kept only to be reported.

Two kinds of value have a test of their own, as they do in `universal_test`: one on a boundary,
such as a scale of 0, and one beyond a prior's bound.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_universal._core import evalues, intervals
from pymc_universal._core.errors import NullFitError
from pymc_universal._core.guarantees import Guarantee, weakest
from pymc_universal._core.parallel import parallel_map
from pymc_universal._exact.tests import EntryTails
from pymc_universal._exact.tolerances import REPORTED_SHARE
from pymc_universal._likelihood.bounds import Between, Bounds, OutsideSupport
from pymc_universal._model.prepare.tolerances import NATURAL_ENDS
from pymc_universal._sets.entry_tests import EntryTests
from pymc_universal._sets.exact_entry import ExactEntry
from pymc_universal._sets.inversion import invert
from pymc_universal._sets.linear_entry import LinearEntry
from pymc_universal._sets.profile import Entry, EntrySet, EntryTest
from pymc_universal._sets.ratios import MovingRatio
from pymc_universal._sets.reading import Reading
from pymc_universal._sets.tolerances import HOPELESS
from pymc_universal._universal import universal_test
from pymc_universal._universal.exact import ExactDesign
from pymc_universal._universal.plan import (
    COUNTED,
    MOVING,
    NO_TEST,
    OWN_ESTIMATES,
    SMALLEST_SIMULATED,
    SPLIT,
)
from pymc_universal._universal.request import Request
from pymc_universal._universal.result import UniversalResult

#: The errors of one entry's search that leave the rest of the table standing.
FAILURES = NullFitError, np.linalg.LinAlgError, ArithmeticError


class Term(NamedTuple):
    """Weighted evidence: the log of an e-value, or of one over an exact p-value."""

    log: float
    is_exact: bool = False


class Table:
    """The tests of the entries of one reading of a model.

    Parameters
    ----------
    share : float
        Each entry's share of the error rate.

    Attributes
    ----------
    pooled : dict
        The entries that share a split test, each with the number of its splits.
    exact : dict
        The entries that have exact p-values.
    unidentified : set
        The other entries for which the remaining parameters can make up, whatever their values.
        Those count as no evidence, so the set is the whole range.
    """

    def __init__(self, request: Request, reading: Reading, share: float) -> None:
        self.request, self.reading, self.share = request, reading, share
        self.source = source = EntryTests(request, reading)
        self.domains = {entry: reading.domain(entry) for entry in reading.entries}
        design = ExactDesign(source.comparison, request, request.seed, source.coefficients)
        self.exact: dict[Entry, ExactEntry] = {}
        for entry, domain in self.domains.items():
            if found := design.of_entry(entry.name, entry.position, share):
                estimate = self._estimate(entry, found)
                self.exact[entry] = ExactEntry(found, domain, share, request.alpha, estimate)
        self._capped: set[Entry] = set()
        methods = {entry: each.tails.method for entry, each in self.exact.items()}
        self.plans = {entry: source.plan(entry, methods.get(entry)) for entry in reading.entries}
        needs_both = design.needs_e_value(methods.values())
        self._by_e_value = [each for each in self.plans if needs_both or each not in self.exact]
        self.pooled = {e: plan.n_splits for e, plan in self.plans.items() if self._may_pool(e)}
        self._pools: dict[int, float] = defaultdict(float)
        for entry, count in self.pooled.items():
            self._pools[count] += share * self.plans[entry].weights[SPLIT]
        self.unidentified = source.unidentified([e for e in self.plans if e not in self.exact])
        for entry in (each for each in self.plans if each not in self.unidentified):
            source.bind(self.plans[entry])
        self._tests: dict[Entry, LinearEntry | EntryTest] = {}
        self._boundaries: dict[tuple[Entry, float], UniversalResult | None] = {}
        self._failed: set[Entry] = set()
        self._log_e_values: dict[tuple[Entry, float, float], float] = {}

    def _test(self, entry: Entry) -> LinearEntry | EntryTest:
        """Return an entry's e-values. If it has exact p-values, they may never be asked for."""
        if entry not in self._tests:
            linear = self.source.closed_form(self.domains[entry], self.share)
            self._tests[entry] = linear or self.source.test(entry, self._weights(entry))
        return self._tests[entry]

    def _may_pool(self, entry: Entry) -> bool:
        """An entry keeps its own share if the split test cannot serve for all its values."""
        if SPLIT not in self.plans[entry].weights or entry in self.exact:
            return False
        if self.request.scheme is not None:
            return True
        is_derived = entry.name not in self.reading.whole.likelihood.parameters.variables
        needs_wider_priors = is_derived and self.domains[entry] != entry
        return self.share < 1 and not (needs_wider_priors or self.reading.switches_off(entry))

    def _weights(self, entry: Entry) -> dict[str, float]:
        if entry in self.unidentified:
            return {NO_TEST: self.share}
        weights = {name: self.share * each for name, each in self.plans[entry].weights.items()}
        if entry in self.pooled:
            weights[SPLIT] = self._pools[self.pooled[entry]]
        return weights

    @property
    def guarantee(self) -> Guarantee:
        """Whether every null's best member is "proved" to be the best, or is searched for."""
        guarantees: list[Guarantee] = [each.tails.tails.guarantee for each in self.exact.values()]
        methods = {method for entry in self._by_e_value for method in self.plans[entry].weights}
        functions = self.source.functions.values()
        is_convex = all(each.affine and not each.quotient for each in functions)
        if MOVING in methods or (SPLIT in methods and not is_convex):
            return "searched"
        if SPLIT in methods:
            guarantees.append(self.source.comparison.report().guarantee)
        return weakest(["proved", *guarantees])

    @property
    def methods(self) -> list[str]:
        """The methods that decide, in words."""
        exact = [each.tails.method for each in self.exact.values()]
        return exact + [
            NO_TEST if entry in self.unidentified else self.plans[entry].method
            for entry in self._by_e_value
        ]

    def sets(self) -> dict[Entry, EntrySet]:
        """Find each entry's set. That of one whose search fails is its whole range."""
        portable = {
            entry: test
            for entry in self._by_e_value
            if isinstance(test := self._test(entry), EntryTest) and not test.invariant
        }
        searched = parallel_map(
            _inverted,
            list(portable.values()),
            cores=self.request.cores,
            progressbar=self.request.progressbar,
            label=self._labels("Finding the ends of", portable),
        )
        by_entry = dict(zip(portable, searched, strict=True))
        # The rest of the work shares its fits and simulations, so it stays in one process.
        finished = parallel_map(
            lambda entry: self._finished(entry, by_entry.get(entry)),
            list(self.domains),
            cores=1,
            progressbar=self.request.progressbar,
            label=self._labels("Finding the set of", self.domains),
        )
        return dict(zip(self.domains, finished, strict=True))

    def _labels(self, action: str, entries: Iterable[Entry]) -> list[str]:
        """Describe the work on each entry, under the user's name for it."""
        names = {
            (target.layout.name, position): label
            for target in self.reading.targets.values()
            for position, label in zip(target.positions, target.labels, strict=True)
        }
        return [f"{action} {names[entry.name, entry.position]}" for entry in entries]

    def _finished(self, entry: Entry, searched: EntrySet | None) -> EntrySet:
        """Return an entry's set, given any inversion of its e-value that has been made."""
        failure = searched.failure if searched else None
        if failure is None:
            try:
                return self._set_of(entry, searched)
            except FAILURES as error:
                failure = _cause(error)
        self._failed.add(entry)
        return EntrySet.whole(self.domains[entry], failure)

    def _set_of(self, entry: Entry, searched: EntrySet | None) -> EntrySet:
        if entry not in self.exact:
            return self._by_its_e_value(entry, searched)
        exact = self.exact[entry].invert()
        if tested := self._switched_off(entry, 0.0):
            exact = replace(exact, pieces=self._with_end(exact.pieces, tested, 0.0, -1))
        if entry not in self._by_e_value:
            return replace(exact, pieces=self._within_e_value(entry, exact.pieces))
        both = np.vstack([exact.pieces, self._by_its_e_value(entry, searched).pieces])
        return replace(exact, pieces=intervals.union(both))

    def _by_its_e_value(self, entry: Entry, searched: EntrySet | None) -> EntrySet:
        test = self._test(entry)
        has_no_test = NO_TEST in self._weights(entry)
        if isinstance(test, LinearEntry):
            return EntrySet.whole(entry) if has_no_test else test.invert()
        found = EntrySet.whole(entry) if has_no_test else searched or invert(test)
        for side in (-1, 1):
            found = self._completed(entry, found, side)
        return found

    def _within_e_value(self, entry: Entry, pieces: np.ndarray) -> np.ndarray:
        """Cut an interval with no end where the e-value's small share rejects, as a test does."""
        limits = [each for each in (entry.lower, entry.upper) if each in pieces]
        if not (limits and self._may_be_cut(entry)):
            return pieces
        self._capped.add(entry)
        weights = {name: REPORTED_SHARE * each for name, each in self._weights(entry).items()}
        found = invert(self.source.test(entry, weights), wanted=(limits[0], limits[-1]))
        return intervals.common(pieces, found.pieces)

    def _may_be_cut(self, entry: Entry) -> bool:
        has_e_value = self.domains[entry] == entry and NO_TEST not in self.plans[entry].weights
        return has_e_value and self.exact[entry].tails.may_be_cut

    def _is_unresolved(self, entry: Entry, p_value: float) -> bool:
        """Tell whether a p-value rejects, and is too small for its simulation to measure."""
        is_small = p_value <= min(self.request.alpha, SMALLEST_SIMULATED / self.share)
        return is_small and self.exact[entry].tails.method in COUNTED and self._may_be_cut(entry)

    def _estimate(self, entry: Entry, tails: EntryTails) -> float:
        """Return an entry's value at the fit to all the data."""
        if tails.method in OWN_ESTIMATES:
            return tails.estimate
        null = self.source.comparison.null
        z, fixed = self.source.full.fit.point(null.region)
        parameters = null.likelihood.parameters
        if variable := parameters.variables.get(entry.name):
            return float(parameters.natural(z, fixed)[variable.natural][entry.position])
        return float(self.source.functions[entry.name].values(z, fixed)[entry.position])

    def _completed(self, entry: Entry, found: EntrySet, side: int) -> EntrySet:
        """Decide about one end of an entry's range, and follow a set that goes on past it."""
        end_of = operator.attrgetter("lower" if side < 0 else "upper")
        limit, pieces = end_of(entry), found.pieces
        if not math.isfinite(limit):
            return found
        is_reached = bool((pieces == limit).any())
        outward = found.curve[np.argsort(side * found.curve[:, 0]), 1]
        is_hopeless = len(outward) and outward[-1] >= self.request.threshold + HOPELESS
        is_in_doubt = is_reached or not is_hopeless or self.reading.switches_off(entry)
        if is_in_doubt and (tested := self._on_boundary(entry, limit)) is not None:
            pieces = self._with_end(pieces, tested, limit, side)
            is_reached = bool((pieces == limit).any())
        farthest = end_of(self.domains[entry])
        if farthest != limit and (is_reached or side * (found.estimate - limit) > 0):
            beyond = self._beyond(entry, limit, farthest)
            part = intervals.common(beyond.pieces, np.sort([[limit, farthest]]))
            pieces = np.vstack([pieces, part if is_reached else _without(part, limit, -side)])
            curve = np.vstack([found.curve, beyond.curve[side * (beyond.curve[:, 0] - limit) > 0]])
            unresolved = found.unresolved + beyond.unresolved
            found = replace(found, curve=curve[np.argsort(curve[:, 0])], unresolved=unresolved)
        return replace(found, pieces=intervals.union(pieces))

    def _with_end(
        self, pieces: np.ndarray, tested: UniversalResult, end: float, side: int
    ) -> np.ndarray:
        """Put an end of the range in a set or take it out, as the test of it decides."""
        if self._term(tested, decides=True).log < self.request.threshold:
            return intervals.union(np.vstack([pieces, [end, end]]))
        return _without(pieces, end, side)

    def _switched_off(self, entry: Entry, value: float) -> UniversalResult | None:
        """Test a value if it is a scale's 0, at which some effects drop out."""
        is_off = value == 0 and self.reading.switches_off(entry)
        return self._on_boundary(entry, value) if is_off else None

    def _on_boundary(self, entry: Entry, value: float) -> UniversalResult | None:
        """Test an end of the entry's range, if it is one that has a test of its own."""
        is_end = value in (entry.lower, entry.upper) and value in NATURAL_ENDS
        if not is_end or entry in self.pooled or not self._changes_the_test(entry, value):
            return None
        if (entry, value) not in self._boundaries:
            self.reading.check_unchanged()
            self._boundaries[entry, value] = None
            # A value that the test refuses, such as a scale of 0, goes with its neighbours.
            try:
                self._boundaries[entry, value] = self._test_alone(entry, value, value)
            except OutsideSupport:
                # No distribution has it, so there is no null to search.
                self._log_e_values[entry, value, value] = math.inf
            except (ValueError, NullFitError):
                pass
        return self._boundaries[entry, value]

    def _changes_the_test(self, entry: Entry, end: float) -> bool:
        if end == 0 and self.reading.switches_off(entry):
            return True
        full = self.source.full
        variable = full.rows.likelihood.parameters.variables.get(entry.name)
        if variable is None or MOVING not in self.plans[entry].weights:
            return False
        fixed = full.rows.fixed.copy()
        fixed[variable.natural.start + entry.position] = end
        return full.rows.fix(fixed)(full.fit.z)[0] > -math.inf

    def _beyond(self, entry: Entry, limit: float, farthest: float) -> EntrySet:
        """Find the part of the set that is past a prior's bound, by the test of values there."""
        test, wanted = self._test(entry), (min(limit, farthest), max(limit, farthest))
        if entry in self.unidentified:
            return EntrySet.whole(self.domains[entry])
        if entry in self.pooled and isinstance(test, EntryTest):
            return invert(replace(test, entry=self.domains[entry]), wanted)
        source = EntryTests(self.request, self.reading.widened(entry, limit, farthest))
        (wide,) = (each for each in source.reading.entries if each.position == entry.position)
        weights = {name: self.share * each for name, each in source.plan(wide).weights.items()}
        linear = source.closed_form(wide, self.share)
        return linear.invert() if linear else invert(source.test(wide, weights), wanted)

    def _test_alone(self, entry: Entry, low: float, high: float) -> UniversalResult:
        """Run the test of a null that the fits here cannot serve."""
        self.reading.check_unchanged()
        is_one_number = low == high and math.prod(entry.shape) == 1
        given = low if is_one_number else Between(*entry.between(low, high)[entry.name])
        return universal_test.run({entry.name: given}, self.request, with_estimate=False)

    def _term(self, result: UniversalResult, decides: bool) -> Term:
        """Weight by an entry's share a test's e-value, or whatever `decides` it."""
        if decides and result.exact_p_value is not None:
            return Term(evalues.log_inverse(result.exact_p_value / self.share), True)
        return Term(result.log_e_value + math.log(self.share))

    def terms(self, bounds: Mapping[str, Bounds], decides: bool) -> list[Term]:
        """Test some values by whatever `decides` each entry, or else by e-values alone."""
        terms: list[Term] = []
        pools: dict[int, Entry] = {}
        for entry in (each for each in self.domains if each.name in bounds):
            low, high = (float(end.flat[entry.position]) for end in bounds[entry.name])
            if high < self.domains[entry].lower or low > self.domains[entry].upper:
                return [Term(math.inf)]
            if not (math.isfinite(low) or math.isfinite(high)) or entry in self._failed:
                continue
            if decides and entry in self.exact and (tested := self._switched_off(entry, high)):
                terms.append(self._term(tested, decides))
                continue
            if decides and entry in self.exact:
                p_value = self.exact[entry].p_value(low, high)
                log = evalues.log_inverse(p_value)
                if entry in self._by_e_value:
                    log = min(log, self._own_term(entry, low, high, decides=False).log)
                elif entry in self._capped or self._is_unresolved(entry, p_value):
                    own = self._own_term(entry, low, high, decides=False)
                    log = max(log, own.log + math.log(REPORTED_SHARE))
                terms.append(Term(log, True))
                continue
            if entry in self.exact and NO_TEST in self.plans[entry].weights:
                # Validity: one that was cut off at 1 says only that the entry's own is higher.
                adjusted = self.exact[entry].p_value(low, high)
                p_value = adjusted * self.share if adjusted < 1 else 1.0
                terms.append(Term(evalues.calibrated(p_value) + math.log(self.share)))
                continue
            terms.append(self._own_term(entry, low, high, decides))
            if entry in self.pooled and entry not in self.unidentified:
                pools.setdefault(self.pooled[entry], entry)
        named = {name: each for name, each in bounds.items() if name in self.reading.names}
        for entry in (each for each in self._failed if each.name in named):
            named[entry.name] = entry.left_free(named[entry.name])
        for count, entry in pools.items():
            test = self.source.test(self.domains[entry], {SPLIT: self._pools[count]})
            terms.append(Term(test.log_e_value(named)))
        return terms

    def _own_term(self, entry: Entry, low: float, high: float, decides: bool) -> Term:
        """Test one entry, leaving out any split test that it shares."""
        test = self._test(entry)
        if isinstance(test, LinearEntry):
            return Term(test.log_e_value(entry.between(low, high)))
        if low == high and (tested := self._on_boundary(entry, low)) is not None:
            return self._term(tested, decides)
        if entry in self.unidentified:
            return Term(-math.inf)
        is_beyond = high < entry.lower or low > entry.upper
        if entry in self.pooled:
            test = replace(test, ratios=[r for r in test.ratios if isinstance(r, MovingRatio)])
        elif is_beyond or (low < high and not test.ratios):
            return self._term(self._test_alone(entry, low, high), decides=False)
        # The invariant terms are for single values.
        test = replace(test, invariant=test.invariant if low == high else None)
        if (key := (entry, low, high)) not in self._log_e_values:
            self._log_e_values[key] = test.log_e_value(entry.between(low, high))
        return Term(self._log_e_values[key])


def _inverted(test: EntryTest) -> EntrySet:
    """Invert a test, perhaps in a worker, where an error would end every other entry's work."""
    try:
        return invert(test)
    except FAILURES as error:
        return EntrySet.whole(test.entry, _cause(error))


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, NullFitError) else f"Its arithmetic failed: {error!r}."


def _without(pieces: np.ndarray, end: float, side: int) -> np.ndarray:
    """Take an end out of some pieces, of shape (n_pieces, 2). The nearest float takes its place."""
    inward = np.nextafter(end, -side * math.inf) if end else -side * np.finfo(float).tiny
    return np.where(pieces == end, inward, pieces)[(pieces != end).any(axis=1)]
