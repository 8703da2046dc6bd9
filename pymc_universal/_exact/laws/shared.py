"""What every reading of a model starts from: its entries, its units, and whether it is regular."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pandas as pd

from pymc_universal._exact.coordinates import Coordinates, EntryValue
from pymc_universal._exact.regression.score import RegressionModel
from pymc_universal._exact.sandwich import Clusters
from pymc_universal._invariant.coefficient import Coefficients
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._likelihood.region import Region, restrict
from pymc_universal._likelihood.trials import is_funnel
from pymc_universal._model.analysis.structure import count_family
from pymc_universal._model.compile.draws import has_known_law
from pymc_universal._model.prepare import units
from pymc_universal._model.prepare.comparison import Comparison


class SharedLaws:
    """A comparison's model. `fitted` is its least-squares fit, if the caller has made that."""

    def __init__(self, comparison: Comparison, seed: int, fitted: Coefficients | None) -> None:
        self._fitted = fitted
        self.comparison, self.seed = comparison, seed
        self._prepared, self._compiled = comparison.model, comparison.null.model
        self._likelihood = comparison.null.likelihood
        self._parameters = self._likelihood.parameters
        self._names = [name for name, v in self._parameters.variables.items() if v.in_likelihood]
        self._functions: dict[str, Quantity] = {}
        self._ranges: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def clusters(self) -> Clusters:
        """The independent unit of each outcome, in the order of the alternative's terms."""
        likelihood, groups = self.comparison.alternative, self._prepared.options.groups
        if groups is None and likelihood.is_product:
            return Clusters(np.arange(sum(each.values.size for each in likelihood.outcomes)), False)
        group = units.units(self._prepared.alternative, [likelihood], groups).group
        spans = zip(likelihood.first_units, likelihood.outcomes, strict=True)
        labels = [group[first + each.rows].repeat(each.values[0].size) for first, each in spans]
        return Clusters(pd.factorize(np.concatenate(labels))[0], groups is not None)

    def value(self, name: str, position: int) -> EntryValue:
        """Return one entry of a variable, with any divisors that can change sign."""
        base = self._parameters.base
        if variable := self._parameters.variables.get(name):
            return EntryValue(name, position, variable.natural.start, base)
        if name not in self._functions:
            self._functions[name] = self._prepared.with_divisors(name)
        return EntryValue(name, position, self._functions[name], base)

    @cached_property
    def _has_smooth_law(self) -> bool:
        """Whether each observed variable has one, and none is seen to read any outcome."""
        return self._is_regular and all(map(has_known_law, self._compiled.model_graph.observed))

    @cached_property
    def _is_regular(self) -> bool:
        likelihood, model_graph = self._likelihood, self._compiled.model_graph
        return not (
            self._prepared.alternative is not self._compiled
            or model_graph.reads_outcomes
            or likelihood.ordered
            or likelihood.kinked
            or likelihood.support_moves
            or likelihood.hand_written
            or likelihood.hard_constraints is not None
            or self._parameters.discontinuities
            or is_funnel(likelihood.outcomes)
        )

    @cached_property
    def _is_drawn_as_written(self) -> bool:
        """Whether, too, new outcomes would surely leave the covariates as they are."""
        likelihood = self._likelihood
        # One variable may read another of its length as a plain array, which the graph hides.
        lengths = [each.length for each in likelihood.outcomes]
        may_read_another = any(
            lengths.count(each.length) > 1 and set(each.covariate_columns) - {each.trials}
            for each in likelihood.outcomes
        )
        return self._has_smooth_law and not may_read_another

    def _coordinates(self, own: list[str]) -> list[Coordinates | None]:
        """Describe some variables, and then all the others."""
        others = [name for name in self._names if name not in own]
        return [Coordinates.of(self._prepared, self._parameters, each) for each in (own, others)]

    def _places(self, value: EntryValue) -> list[slice]:
        """Locate among the natural values each variable that an entry reads."""
        variables = self._parameters.variables
        return [variables[each].natural for each in self._compiled.parents(value.name)]

    def _range(self, value: EntryValue) -> tuple[float, float]:
        if not value.is_own:
            return -np.inf, np.inf
        if value.name not in self._ranges:
            self._ranges[value.name] = self._prepared.value_range(value.name)
        lower, upper = self._ranges[value.name]
        return float(lower[value.position]), float(upper[value.position])

    def _nulls(self, value: EntryValue) -> Callable[[float], Region]:
        """Return the way from a number to the null that an entry has it."""
        functions = {value.name: value.quantity or self._compiled.function(value.name)}
        shape = self._compiled.layout(value.name).shape
        return partial(_with_entry_fixed, self._parameters, functions, shape, value.position)

    @property
    def is_poisson(self) -> bool:
        """Whether every outcome is a Poisson count."""
        return count_family(self._compiled.model_graph) == "Poisson"


def _with_entry_fixed(
    parameters: Parameters,
    functions: dict[str, Quantity],
    shape: tuple[int, ...],
    position: int,
    value: float,
) -> Region:
    """Return the null that one entry of the only variable in `functions` has a value."""
    lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
    lower.flat[position] = upper.flat[position] = value
    return restrict(parameters, dict.fromkeys(functions, (lower, upper)), functions)


def is_moved(value: EntryValue, model: RegressionModel) -> bool:
    """Tell whether any parameter moves an entry."""
    coordinates = model.coordinates
    # In the units of a covariate such as a year, a link would be at its limit at every point.
    units = np.where(coordinates.is_bounded, 1.0, model.units)
    return len({value(coordinates.natural(units * coordinates.arbitrary(k))) for k in range(3)}) > 1
