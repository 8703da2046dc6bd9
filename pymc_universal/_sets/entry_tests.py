"""For each entry of a set, the test that `universal_test` would make of any value of it."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol

import numpy as np

from pymc_universal._invariant.coefficient import Coefficients
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._model.analysis import linear
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._sets.linear_entry import LinearEntry
from pymc_universal._sets.moving_entry import MovingEntry, as_tested
from pymc_universal._sets.profile import Entry, EntrySet, Profiler
from pymc_universal._split.method import Map
from pymc_universal._universal import moving, steps
from pymc_universal._universal.count_ratio import inverse_e_value
from pymc_universal._universal.paths import Path
from pymc_universal._universal.ratio import PLUG_IN


class EntryTest(Protocol):
    """Tests the values of one entry. Its e-values are scaled by its share of the error rate."""

    method: ClassVar[str]
    is_searched: ClassVar[bool]

    def log_e_value(self, bounds: Mapping[str, Bounds]) -> float:
        """Test a null that restricts this entry alone."""

    def invert(self) -> EntrySet:
        """Find the values that are not rejected."""


def have_coordinates(entries: Sequence[Entry], likelihood: Likelihood) -> bool:
    """Tell whether each entry can be fixed with the other coordinates keeping their meaning."""
    variables = likelihood.parameters.variables
    kinds = {variables[entry.name].kind for entry in entries if entry.name in variables}
    return not kinds & {"simplex", "circular"}


def beat_splitting(comparison: Comparison, entries: Sequence[Entry]) -> bool:
    """Tell whether to give each entry a test of its own. A linear model gains at any size."""
    if not have_coordinates(entries, comparison.alternative):
        return False
    if not linear.not_linear(comparison.null.model.model_graph):
        return moving.applies(comparison)
    return moving.beats_splitting(comparison)


def for_entries(
    comparison: Comparison,
    entries: Sequence[Entry],
    profiler: Profiler,
    for_each: Map,
) -> list[EntryTest]:
    """Design the tests. `profiler` holds what they share, and each one's share as its numerator."""
    tests: list[EntryTest] = []
    paths: list[Path] = []
    coefficients = Coefficients.of(comparison) if comparison.model.options.groups is None else None
    log_share = float(profiler.log_numerators[0])
    for entry in entries:
        if coefficients and (coefficient := coefficients.entry(entry.name, entry.position)):
            tests.append(LinearEntry(coefficient, entry, log_share, profiler.alpha))
            continue
        if not paths:
            plan = moving.Paths.of(comparison, profiler.seed)
            paths = for_each(plan, range(plan.count), "Fitting the batches")
        with np.errstate(all="ignore"):
            terms = steps.along(
                paths, as_tested(entry, profiler.functions), (1, -1), math.log1p(-PLUG_IN)
            )
        ratio = inverse_e_value(profiler.likelihood.on(), paths, terms)
        tests.append(MovingEntry(**vars(profiler), entry=entry, ratio=ratio))
    return tests
