"""From a comparison to its evidence: read the structure, choose a plan, and build what it names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_universal._core.splits import Scheme, Subsample
from pymc_universal._invariant.coefficient import RangeTest
from pymc_universal._invariant.design import closed_form, equivariant, linear_null_of, tangent
from pymc_universal._invariant.linear_nulls import NotInvariant
from pymc_universal._invariant.method import ClosedForm
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._split.design import by_trial, default_test
from pymc_universal._universal import moving
from pymc_universal._universal.evidence import (
    Evidence,
    Exact,
    InvariantSplits,
    Mixture,
    NoEvidence,
    Split,
)
from pymc_universal._universal.plan import (
    INVARIANT,
    INVARIANT_SPLITS,
    MOVING,
    N_SPLITS,
    NO_TEST,
    SPLIT,
    Plan,
    Structure,
    choose,
)

N_INVARIANT_SPLITS = 64


@dataclass(frozen=True)
class Design:
    """The test of a comparison, which is smoothed already if it has to be.

    Attributes
    ----------
    scheme : Scheme or None
        The splits, if the user has asked for the split test.
    tail : str or None
        The way to the exact p-value, if one decides, so that the e-value is only reported.
    """

    comparison: Comparison
    scheme: Scheme | None
    seed: int
    tail: str | None = None

    @cached_property
    def plan(self) -> Plan:
        """The methods and their weights."""
        return choose(self._structure())

    def evidence(self) -> Evidence:
        """Build the plan's test."""
        return self.mixture(self.plan.weights)

    def mixture(self, weights: Mapping[str, float]) -> Mixture:
        """Build a weighted sum of some methods. One that these data do not admit counts as 0."""
        # The split test is last, so that it knows how much evidence is still needed.
        methods = sorted(weights, key=lambda method: method == SPLIT)
        parts = {method: part for method in methods if (part := self._part(method))}
        return Mixture(list(parts.values()), [weights[method] for method in parts])

    @cached_property
    def divided(self) -> Comparison:
        """The comparison, with any few totals dealt into packets of trials."""
        return by_trial(self.comparison, self.scheme or Subsample(N_SPLITS), self.seed)

    def _structure(self) -> Structure:
        if self.scheme is not None:
            return Structure(is_split_requested=True)
        linear_null, exact = self._linear
        if exact is not None:
            return Structure(has_closed_form=True)
        if _is_unidentified(self.comparison.null):
            return Structure(is_identified=False)
        divided = self.divided
        layout = moving.layout(divided)
        return Structure(
            tail=self.tail,
            n_coefficients=None if linear_null is None else linear_null.columns.shape[1],
            has_tangent=linear_null is not None and self._has_tangent(linear_null),
            is_smooth=bool(divided.null.bounds) and moving.is_smooth(divided),
            n_params=divided.size,
            n_nuisance=divided.null.region.dimension,
            n_units=divided.alternative.n_units,
            n_groups=layout.n_groups,
            largest_stratum=max(map(len, layout.strata)),
        )

    @cached_property
    def _linear(self) -> tuple[LinearNull | None, ClosedForm | RangeTest | None]:
        """The null as a Normal linear model, and the test of it in closed form, if those exist."""
        if not may_be_invariant(self.comparison):
            return None, None
        if of_range := RangeTest.of(self.comparison):
            return None, of_range
        try:
            linear_null = linear_null_of(self.comparison)
            return linear_null, closed_form(self.comparison, linear_null)
        except NotInvariant:
            return None, None

    def _has_tangent(self, linear_null: LinearNull) -> bool:
        """Tell whether there is one for arbitrary outcomes, so that the real ones have no say."""
        null = self.comparison.null
        arbitrary = 2 + np.sin(np.arange(len(flat_values(null.likelihood.outcomes))))
        blind = replace(null, likelihood=null.likelihood.with_values(arbitrary))
        return tangent(replace(self.comparison, null=blind), linear_null) is not None

    def _part(self, method: str) -> Evidence | None:
        comparison, seed = self.comparison, self.seed
        if method == NO_TEST:
            return NoEvidence()
        if method == MOVING:
            return moving.MovingTest.of(self.divided, seed)
        if method == SPLIT:
            scheme = self.scheme or Subsample(self.plan.n_splits)
            return Split(default_test(comparison, scheme, comparison.null.region.dimension, seed))
        linear_null, exact = self._linear
        if method == INVARIANT:
            return Exact(exact) if exact else None
        if linear_null is None:
            return None
        if method == INVARIANT_SPLITS:
            splits = Subsample(N_INVARIANT_SPLITS)
            return InvariantSplits(equivariant(comparison, linear_null, splits, seed))
        along_tangent = tangent(comparison, linear_null)
        return Exact(along_tangent) if along_tangent else None


def _is_unidentified(null: Null) -> bool:
    """Tell whether a null restricts one coefficient, for which the others can make up."""
    variables = null.likelihood.parameters.variables
    if len(null.bounds) != 1 or not set(null.bounds) <= set(variables):
        return False
    ((name, ends),) = null.bounds.items()
    places = variables[name].natural.start + np.flatnonzero(np.isfinite(ends).any(axis=0))
    return len(places) == 1 and places[0] in null.likelihood.unidentified


def may_be_invariant(comparison: Comparison) -> bool:
    """Tell whether the rows are as an invariant e-value needs them: ungrouped and not smoothed."""
    return comparison.model.options.groups is None and not comparison.smoother
