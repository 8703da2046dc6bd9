"""The tests that a confidence set inverts, for the values of all its entries together."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pymc_universal._core import intervals
from pymc_universal._core.splits import Scheme, Splits
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._fit.estimators.posterior import warn_of_poor_mixing
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.region import Quantity
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._sets import entry_tests, targets
from pymc_universal._sets.inversion import invert
from pymc_universal._sets.profile import Entry, EntrySet, Profiler
from pymc_universal._split import design
from pymc_universal._split.method import Map, fit_numerators
from pymc_universal._split.running import smallest_bandwidths
from pymc_universal._universal import moving


def _entries(wanted: Mapping[str, targets.Target], whole: Null, full_fit: Supremum) -> list[Entry]:
    return list(dict.fromkeys(e for each in wanted.values() for e in each.entries(whole, full_fit)))


class SplitTests:
    """The split test of any values. Its numerators owe nothing to the null, so they serve all."""

    def __init__(
        self,
        comparison: Comparison,
        wanted: Mapping[str, targets.Target],
        functions: Mapping[str, Quantity],
        alpha: float,
        seed: int,
        scheme: Scheme,
        for_each: Map,
    ) -> None:
        dimension = max(comparison.null.region.dimension - 1, 0)
        test = design.default_test(comparison, scheme, dimension, seed)
        numerators = fit_numerators(test, for_each, range(test.n_splits))
        warn_of_poor_mixing(numerators)
        test, log_numerators = (
            test.given(dict(enumerate(numerators))),
            np.array([n.log_density for n in numerators]),
        )
        assert test.full_fit is not None
        self.full_fit, self.entries = (
            test.full_fit,
            _entries(wanted, comparison.null, test.full_fit),
        )
        whole = test.null_on_d0(0) if test.smoother else test.null.on()
        self.profiler = Profiler(
            test.null, test.null_on_d0, log_numerators, whole, test.full_fit, functions, alpha, seed
        )
        report = comparison.report(test.units, [test.full_fit])
        if not all(each.affine and not each.quotient for each in functions.values()):
            report = replace(report, maximum="searched")
        self.recorded: dict[str, Any] = dict(
            splits=test.splits,
            log_numerators=log_numerators,
            bandwidths=smallest_bandwidths(numerators),
            report=report,
        )

    def invert(self, number: int) -> EntrySet:
        """Find one entry's set."""
        return invert(self.profiler, self.entries[number])

    def log_e_value(self, bounds: Mapping[str, Bounds]) -> float:
        """Test some values."""
        return self.profiler.log_e_value(bounds)


class EntryTests:
    """A test for each entry. Their mean is an e-value for the values of them all."""

    def __init__(
        self,
        comparison: Comparison,
        wanted: Mapping[str, targets.Target],
        functions: Mapping[str, Quantity],
        alpha: float,
        seed: int,
        simultaneous: bool,
        for_each: Map,
    ) -> None:
        likelihood, full_fit = comparison.null.likelihood, comparison.full_fit
        assert full_fit is not None
        self.full_fit, self.entries = full_fit, _entries(wanted, comparison.null, full_fit)
        self.simultaneous = simultaneous
        share = np.array([-math.log(len(self.entries)) if simultaneous else 0.0])
        whole = likelihood.on()
        shared = Profiler(
            likelihood, [whole].__getitem__, share, whole, full_fit, functions, alpha, seed
        )
        self.tests = entry_tests.for_entries(comparison, self.entries, shared, for_each)
        units = design.describe_units(comparison, moving.layout(comparison))
        report = comparison.report(units, [full_fit])
        searched = any(test.is_searched for test in self.tests)
        self.recorded: dict[str, Any] = dict(
            splits=Splits(np.zeros((0, 0), np.uint8), likelihood.n_units),
            log_numerators=np.zeros(0),
            bandwidths=np.zeros(0),
            report=replace(report, maximum="searched" if searched else "proved"),
            method=" and ".join(dict.fromkeys(test.method for test in self.tests)),
            separate=None if simultaneous else True,
        )

    def invert(self, number: int) -> EntrySet:
        """Find one entry's set."""
        return self.tests[number].invert()

    def log_e_value(self, bounds: Mapping[str, Bounds]) -> float:
        """Test some values."""
        logs = [-math.inf]
        for entry, test in zip(self.entries, self.tests, strict=True):
            low, high = (
                end.flat[entry.position]
                for end in bounds.get(entry.name, entry.between(-np.inf, np.inf)[entry.name])
            )
            if math.isfinite(low) or math.isfinite(high):
                logs.append(test.log_e_value(entry.between(low, high)))
        return float(logsumexp(logs)) if self.simultaneous else max(logs)


class BothTests:
    """Rejects what either of two tests does. Each was made with half of the error rate."""

    def __init__(self, first: EntryTests, second: SplitTests) -> None:
        self.first, self.second = first, second
        self.full_fit, self.entries = first.full_fit, first.entries
        method = f"{first.recorded['method']}, with the split likelihood ratio"
        self.recorded: dict[str, Any] = first.recorded | {"method": method}

    def invert(self, number: int) -> EntrySet:
        """Find one entry's set."""
        first, second = self.first.invert(number), self.second.invert(number)
        narrower = min(first, second, key=lambda each: np.diff(each.pieces).sum())
        return replace(
            first,
            pieces=intervals.common(first.pieces, second.pieces),
            curve=narrower.curve - [0, math.log(2)],
            unresolved=first.unresolved + second.unresolved,
        )

    def log_e_value(self, bounds: Mapping[str, Bounds]) -> float:
        """Test some values."""
        return max(self.first.log_e_value(bounds), self.second.log_e_value(bounds)) - math.log(2)


JointTests = SplitTests | EntryTests | BothTests
