"""For each entry of a set, the test that `universal_test` makes of any value of it.

The entry's plan is the test's, and so are the splits and the paths. Those owe nothing to the null,
so they are fitted once for all the entries and all their values.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_universal._core.errors import NullFitError
from pymc_universal._core.splits import Subsample
from pymc_universal._fit import flat_directions
from pymc_universal._fit.estimators.posterior import warn_of_poor_mixing
from pymc_universal._fit.search import is_degenerate
from pymc_universal._fit.tuning import LOOSE
from pymc_universal._invariant.coefficient import Coefficients
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.interface import MANY_PARAMETERS, Likelihood, Subset
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._likelihood.region import restrict
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.full_fits import fit_all_rows
from pymc_universal._optimize import ellipsoid
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import LocalMaximum
from pymc_universal._sets import targets
from pymc_universal._sets.linear_entry import LinearEntry
from pymc_universal._sets.profile import Entry, EntryTest
from pymc_universal._sets.ratios import FullFit, MovingRatio, Ratio
from pymc_universal._sets.reading import Reading
from pymc_universal._split.design import default_test
from pymc_universal._split.method import Numerator, SplitTest, fit_numerators
from pymc_universal._universal import moving, steps
from pymc_universal._universal.design import Design, may_be_invariant
from pymc_universal._universal.paths import Path
from pymc_universal._universal.plan import MOVING, N_SPLITS, NO_TEST, SPLIT, Plan, Structure, choose
from pymc_universal._universal.ratio import InverseEValue
from pymc_universal._universal.request import Request
from pymc_universal._universal.steps import Tested
from pymc_universal._universal.tested import Curved, is_curved

#: Nats by which the evidence at an end may pass the threshold: about 0.01 standard errors.
TOLERANCE = 0.04
#: The same for the split test that a user asks for, and for that of a costly likelihood.
FINE_TOLERANCE, COSTLY_TOLERANCE = 1e-5, 2e-3


def split_tolerance(likelihood: Likelihood) -> float:
    """Return the tolerance of the ends of a split test or of a running ratio."""
    return COSTLY_TOLERANCE if likelihood.is_costly else FINE_TOLERANCE


def as_tested(entry: Entry, functions: Mapping[str, Quantity]) -> Tested:
    """Describe an entry as a quantity to step along, whatever value it is tested for."""
    nowhere = np.full(1, np.nan)
    positions = np.array([entry.position])
    return Tested(entry.name, positions, nowhere, nowhere, functions.get(entry.name))


def _check_mixture(test: SplitTest, dimension: int) -> None:
    """Refuse at once a smoothed mixture whose fit would take minutes, only to be refused."""
    is_mixture = test.smoother is not None and test.null.on().starts().has_labels
    if is_mixture and test.null.kinked and dimension > ellipsoid.MAX_PARAMETERS:
        raise NullFitError(
            f"This mixture's likelihood has kinks, and {dimension} other parameters, past the "
            f"limit of {ellipsoid.MAX_PARAMETERS} for verifying a maximum at one. Find the sets of "
            "a mixture of the few components that are in use."
        )


class EntryTests:
    """The tests of some entries that share one reading of a model."""

    def __init__(self, request: Request, reading: Reading) -> None:
        self.request, self.reading = request, reading
        self.functions = targets.functions(reading.whole, reading.targets)
        self.plain = Comparison.of(reading.model, reading.model, reading.whole)
        self.comparison = self.plain.bounded(request.smoothing, fit_all_rows, request.seed)
        self.divided = Design(self.comparison, request.scheme, request.seed).divided
        self.splits: dict[int, tuple[SplitTest, list[Numerator]]] = {}
        self._orders: moving.Paths | None = None
        self._unfitted: dict[int, SplitTest] = {}
        self._held_out: dict[tuple[int, int], _HeldOut] = {}
        self._plans: dict[tuple[str, bool, str | None], Plan] = {}

    @cached_property
    def coefficients(self) -> Coefficients | None:
        """The least-squares fit, if the model is Normal and linear."""
        if self.request.scheme is None and may_be_invariant(self.comparison):
            return Coefficients.of(self.comparison)
        return None

    def closed_form(self, entry: Entry, share: float) -> LinearEntry | None:
        """Return the test of an entry of a Normal linear model, at a share of the error rate."""
        found = self.coefficients and self.coefficients.entry(entry.name, entry.position)
        return LinearEntry(found, entry, math.log(share), self.request.alpha) if found else None

    def unidentified(self, entries: Sequence[Entry]) -> set[Entry]:
        """Pick the entries that can take any value with the likelihood as it is."""
        if self.request.scheme is not None or not entries:
            return {each for each in entries if each.name in self.reading.idle}
        likelihood = self.plain.null.likelihood
        is_aliased = flat_directions.aliased(likelihood.on())
        found = set()
        for entry in entries:
            if entry.name in self.reading.idle:
                found.add(entry)
            elif entry.name in likelihood.concave_in and not self.closed_form(entry, 1.0):
                first = likelihood.parameters.variables[entry.name].unconstrained.start
                if is_aliased[first + entry.position] and NO_TEST not in self.plan(entry).weights:
                    found.add(entry)
        return found

    def plan(self, entry: Entry, tail: str | None = None) -> Plan:
        """Return the plan of the test of an arbitrary value of an entry."""
        if self.closed_form(entry, 1.0):
            return choose(Structure(has_closed_form=True))
        likelihood = self.comparison.null.likelihood
        parameters = likelihood.parameters
        variable = parameters.variables.get(entry.name)
        place = variable.natural.start + entry.position if variable else -1
        key = (
            entry.name,
            self.request.scheme is None and place in likelihood.unidentified,
            tail,
        )
        if key not in self._plans:
            z = parameters.base + 0.1 + 0.05 * np.sin(np.arange(len(parameters.base)))
            if entry.name in parameters.variables:
                at = parameters.variables[entry.name].natural
                values = parameters.natural(z, parameters.nothing_fixed())[at]
            else:
                values = self.functions[entry.name].values(z, parameters.nothing_fixed())
            design = self._design(entry, values[entry.position])
            self._plans[key] = replace(design, tail=tail).plan
        return self._plans[key]

    def _design(self, entry: Entry, value: float) -> Design:
        null, bounds = self.comparison.null, entry.fixed_at(value)
        region = restrict(null.likelihood.parameters, bounds, self.functions)
        null = replace(null, region=region, bounds=bounds)
        return Design(replace(self.comparison, null=null), self.request.scheme, self.request.seed)

    def test(self, entry: Entry, weights: Mapping[str, float]) -> EntryTest:
        """Build the test of an entry from the methods of its plan, with these weights."""
        ratios: list[Ratio] = []
        if MOVING in weights:
            terms = _MovingTerms(self.divided.alternative, self._paths, entry, self.functions)
            ratios.append(MovingRatio(math.log(weights[MOVING]), terms.likelihood.on, terms))
        if SPLIT in weights:
            test, numerators = self._split(self.plan(entry).n_splits)
            log_weight = math.log(weights[SPLIT] / test.n_splits)
            for number, numerator in enumerate(numerators):
                key = test.n_splits, number
                d0 = self._held_out.setdefault(key, _HeldOut(test, number, self.full))
                ratios.append(Ratio(log_weight + numerator.log_density, d0.rows, peak=d0.peak))
        others = {method: each for method, each in weights.items() if method not in (MOVING, SPLIT)}
        tolerance = TOLERANCE
        if self.request.scheme is not None:
            tolerance = split_tolerance(self.comparison.null.likelihood)
        return EntryTest(
            entry,
            self.full,
            ratios,
            self.request.alpha,
            tolerance,
            share=sum(weights.values()),
            invariant=partial(self._invariant, entry, others) if others else None,
        )

    def _invariant(self, entry: Entry, weights: Mapping[str, float], value: float) -> float:
        """Run the invariant parts of a plan against one value. NaN if they cannot be run."""
        self.reading.check_unchanged()
        try:
            mixture = self._design(entry, value).mixture(weights)
        except ValueError:
            return math.nan  # So far from the data, the null's design has overflowed.
        return mixture.run(self.request.threshold).log_e_value

    def bind(self, plan: Plan) -> None:
        """Give a plan's methods the model's data, which may have changed when they are fitted."""
        if MOVING in plan.weights and self._orders is None:
            self._orders = moving.Paths.of(self.divided, self.request.seed)
        if SPLIT in plan.weights:
            self._split_test(plan.n_splits)

    @cached_property
    def _paths(self) -> list[Path]:
        orders = self._orders or moving.Paths.of(self.divided, self.request.seed)
        return self.request.for_each(orders, range(orders.count), "Fitting the batches")

    def _split_test(self, count: int) -> SplitTest:
        if count not in self._unfitted:
            request, dimension = self.request, max(self.comparison.null.region.dimension - 1, 0)
            scheme = request.scheme or Subsample(count)
            self._unfitted[count] = default_test(self.comparison, scheme, dimension, request.seed)
            _check_mixture(self._unfitted[count], dimension)
        return self._unfitted[count]

    def _split(self, count: int) -> tuple[SplitTest, list[Numerator]]:
        if count not in self.splits:
            test = self._split_test(count)
            numerators = fit_numerators(test, self.request.for_each, range(test.n_splits))
            warn_of_poor_mixing(numerators)
            self.splits[count] = test.given(dict(enumerate(numerators))), numerators
        return self.splits[count]

    @cached_property
    def full(self) -> FullFit:
        """The fit to all the data. A smoothed one has to wait for the splits' bandwidths."""
        rows, fit = self.divided.null.likelihood.on(), self.comparison.full_fit
        if fit is None:
            test = self._split(next(iter(self.splits), N_SPLITS))[0]
            rows, fit = test.null_on_d0(0), test.full_fit
        assert fit is not None
        return FullFit(rows, fit, self.functions, self.request.seed)


@dataclass(frozen=True)
class _HeldOut:
    """One split's D0, with what every entry and every value can share."""

    test: SplitTest
    number: int
    full: FullFit

    def rows(self) -> Subset:
        return self._rows

    def peak(self) -> LocalMaximum | None:
        return self._peak

    @cached_property
    def _rows(self) -> Subset:
        return self.test.null_on_d0(self.number)

    @cached_property
    def _peak(self) -> LocalMaximum | None:
        """Each parameter puts the fit to all the data about half a nat below this one."""
        z, basis = self.full.fit.z, self.full.fit.peaks[0].basis
        if len(z) <= MANY_PARAMETERS:
            return None
        box = self.test.region.subregion_at(z).box
        peak = ascend(self._rows.problem(box), z, None if box.bounded else basis, rough=LOOSE)
        is_usable = peak.gap != math.inf and not is_degenerate(self._rows, peak)
        return peak if is_usable else None


@dataclass(frozen=True)
class _MovingTerms:
    """From a null about one entry, to 1 / e(θ) with the steps that the test of it takes."""

    likelihood: Likelihood
    paths: Sequence[Path]
    entry: Entry
    functions: Mapping[str, Quantity]

    def __call__(self, bounds: Mapping[str, Bounds]) -> InverseEValue:
        lower, upper = (end.flat[[self.entry.position]] for end in bounds[self.entry.name])
        tested = as_tested(self.entry, self.functions)
        if not is_curved(tested.quantity, tested.positions, self.likelihood.parameters):
            return self._for_any_null
        return self._along(Curved(tested.name, tested.positions, lower, upper, tested.quantity))

    @cached_property
    def _for_any_null(self) -> InverseEValue:
        return self._along(as_tested(self.entry, self.functions))

    def _along(self, tested: Tested) -> InverseEValue:
        terms = steps.along(self.paths, tested, (1, -1), self.paths[0].log_moving_weight)
        return InverseEValue.of(self.likelihood.on(), self.paths, terms)
