"""The one interface between a model and the methods: the likelihood of any set of units.

A kind of model subclasses `Likelihood` and `Subset`. They hold arrays and compiled code only, so
they can be sent to another process. Where a likelihood is not exact, it has two safe sides:

- A call never exceeds the true log-likelihood, so it is safe in a numerator.
- A call plus `shortfall` is never below it, so that is safe in a denominator.
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.outcome import Outcome, with_values
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.regression import Batch, Regression
from pymc_universal._likelihood.spreads import Spreads
from pymc_universal._likelihood.tolerances import ERROR_MARGIN
from pymc_universal._optimize.problem import Box, Evaluations, Problem, at_points

#: From some rows, to a function from any effects to a table of predictions for each variable.
Tables = Callable[["Subset"], Callable[[np.ndarray], list[np.ndarray]]]
#: From points of shape (n_points, n_params), to a value and a gradient for each.
Stacked = Callable[[np.ndarray], Evaluations]
MANY_PARAMETERS = 10
THINNED = 8_000  # rows that show a likelihood's curvature to within a few per cent


@dataclass(frozen=True)
class Likelihood(ABC):
    """A model's log-likelihood, with the data that it had when it was bound.

    Attributes
    ----------
    parameters : Parameters
        The free variables.
    outcomes : tuple of Outcome
        The observed variables.
    first_units : tuple of int
        The number of each variable's first unit. Variables that share rows share units.
    order : tuple of int
        Each variable's place in the alternative model, which may list them differently.
    strata : tuple of range
        The sets of units that a split divides in proportion.
    one_peak : bool
        Whether every local maximum is known to be the global one.
    concave_in : frozenset of str
        The variables in which it is known to have one peak, whatever values the others have.
    nonlinear_in : frozenset of str
        Those that make it a nonlinear regression, whose terms may change places and whose ridges
        may bend far from the peak.
    support_moves : bool
        Whether the parameters decide which outcomes are possible.
    kinked : bool
        Whether the slope may jump.
    hand_written : bool
        Whether some density is the user's own, so that nothing says what range its arguments have.
    ordered : bool
        Whether each row's term is conditional on earlier rows, so that D1 must be the past.
    violation : BoundFunction
        How far some rows are from being possible, as `Violation` lists it.
    hard_constraints : BoundFunction or None
        From `z` and `fixed`: whether the constraints are met, how far off, and the gradient.
    spreads : Spreads
        The locations and spreads of its continuous outcomes, where those are known.
    starts : callable
        From some rows to the `Starts` from which their likelihood is searched.
    is_product : bool
        Whether the likelihood of any units is the product of their terms.
    depends_on_parameters : bool
        False for a bound that is the same at every point, from which nothing can be estimated.
    extra_training_rows : int
        The rows that an estimate needs beyond a few for each parameter.
    """

    is_product: ClassVar[bool] = True
    depends_on_parameters: ClassVar[bool] = True
    extra_training_rows: ClassVar[int] = 0

    parameters: Parameters
    outcomes: tuple[Outcome, ...]
    first_units: tuple[int, ...]
    order: tuple[int, ...]
    strata: tuple[range, ...]
    one_peak: bool
    concave_in: frozenset[str]
    nonlinear_in: frozenset[str]
    support_moves: bool
    kinked: bool
    hand_written: bool
    ordered: bool
    violation: BoundFunction
    hard_constraints: BoundFunction | None
    spreads: Spreads
    starts: Callable[["Subset"], Any]

    @abstractmethod
    def _subset(self, outcomes: tuple[Outcome, ...]) -> "Subset":
        """Return the likelihood of these rows alone."""

    def _depends(self, units: np.ndarray, given: np.ndarray) -> bool:
        """Tell whether the terms of some units change when others are given."""
        return False

    @property
    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a unit and a block. Units that share a block are best kept together."""
        return np.zeros(0, dtype=int), np.zeros(0, dtype=int)

    def effects_by_row(self, which: int) -> np.ndarray:
        """Number the integrated effects in each row of a variable. Shape (n_rows, n_factors)."""
        return np.zeros((len(self.outcomes[which]), 0), dtype=int)

    @property
    def most_linked(self) -> int:
        """The most effects that have to be integrated together."""
        return 0

    @property
    def predicts_in_order(self) -> bool:
        """Whether a row's prediction can take in earlier rows only, so that D1 is best the past."""
        return False

    @property
    def is_costly(self) -> bool:
        """Whether a fit takes long: the likelihood is an integral, or has many parameters."""
        return not self.is_product or len(self.parameters.base) > MANY_PARAMETERS

    @property
    def concave_coordinates(self) -> np.ndarray:
        """Marks the coordinates of the variables in `concave_in`."""
        marked = np.zeros(len(self.parameters.base), dtype=bool)
        for name in self.concave_in:
            marked[self.parameters.variables[name].unconstrained] = True
        return marked

    @property
    def n_units(self) -> int:
        """The number of units."""
        return self.strata[-1].stop

    def _mask(self, units: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.n_units, dtype=bool)
        mask[units] = True
        return mask

    def on(self, units: np.ndarray | None = None, given: np.ndarray | None = None) -> "Subset":
        """Restrict to some units (by default, all), and condition on the `given` ones."""
        if units is None:
            return self._subset(self.outcomes)
        mask = self._mask(units)
        spans = zip(self.first_units, self.outcomes, strict=True)
        alone = self._subset(tuple(o.take(np.flatnonzero(mask[at + o.rows])) for at, o in spans))
        if given is None or not len(given) or not self._depends(units, given):
            return alone
        both = self.on(np.concatenate([units, given]))
        past = self.on(given)
        return Conditional(self, alone.outcomes, alone.fixed, alone=alone, both=both, given=past)

    @property
    def regression(self) -> Regression | None:
        """The same likelihood as predictors and a density for each row, if it has that form."""
        return None

    @property
    def has_hessians(self) -> bool:
        """Whether it is smooth, and has exact Hessians that can be trusted."""
        if self.kinked or self.support_moves or self.regression is None:
            return False
        return self.regression.is_well_conditioned

    @cached_property
    def unidentified(self) -> np.ndarray:
        """The places of the coefficients that can take any value with the fit unchanged."""
        parameters = self.parameters
        is_real = np.isinf(parameters.lower) & np.isinf(parameters.upper)
        for variable in parameters.variables.values():
            is_real[variable.natural] &= variable.kind == "elementwise" and variable.in_likelihood
        if self.regression is None:
            return np.zeros(0, dtype=int)
        return self.regression.aliased(np.flatnonzero(is_real))

    def with_values(self, values: np.ndarray) -> Self:
        """Replace the outcomes, which are given in the order of their terms."""
        return replace(self, outcomes=with_values(self.outcomes, values))


def number_units(lengths: Sequence[int]) -> tuple[tuple[int, ...], tuple[range, ...]]:
    """Return each variable's first unit, and the strata.

    Variables of one length may be paired in ways that the graph does not show, such as a NumPy
    covariate that is also observed. Sharing units is valid whether they are or not.
    """
    first: dict[int, int] = {}
    for length in lengths:
        first.setdefault(length, sum(first))
    strata = tuple(range(start, start + length) for length, start in first.items())
    return tuple(first[length] for length in lengths), strata


class Violation(NamedTuple):
    """How far outcomes lie outside the support, and arguments outside their ranges."""

    support: np.ndarray
    arguments: np.ndarray
    gradient: np.ndarray  # of the sum of those two
    unavoidable: np.ndarray  # the part of `support` that no parameter can change
    undefined: np.ndarray  # whether some condition met NaN


@dataclass(frozen=True)
class Subset(ABC):
    """The log-likelihood of some units, which holds no outcome of any other unit.

    Attributes
    ----------
    fixed : numpy.ndarray
        Natural values that override `z`.
    bandwidths : numpy.ndarray
        For a smoothed likelihood, those of all its variables.
    copies : int
        How many times each row is repeated; below 1 if the rows stand for more. The value is
        divided by this.
    """

    likelihood: Likelihood
    outcomes: tuple[Outcome, ...]
    fixed: np.ndarray
    bandwidths: np.ndarray = field(default_factory=lambda: np.zeros(0))
    copies: float = 1

    def __getstate__(self) -> dict[str, Any]:
        # What was staged for speed holds closures, and is made again where it is needed.
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        return [self.bandwidths, *(each for outcome in self.outcomes for each in outcome.columns)]

    @property
    def size(self) -> int:
        """The number of rows of the longest variable."""
        return max(len(outcome) for outcome in self.outcomes) // math.ceil(self.copies)

    @abstractmethod
    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood less `rounding_error`, and the gradient."""

    @abstractmethod
    def rounding_error(self, z: np.ndarray) -> float:
        """Bound the error of the computed log-likelihood."""

    @abstractmethod
    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return each variable's log-densities, with rows along the first axis."""

    @np.errstate(all="ignore")
    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood, less a bound on its rounding error, and the gradient."""
        try:
            value, gradient = self._evaluate(z)
        except np.linalg.LinAlgError:
            return -math.inf, np.full(len(z), np.nan)
        hard_constraints = self.likelihood.hard_constraints
        allowed = value < math.inf and (
            hard_constraints is None or hard_constraints(z, self.fixed)[0]
        )
        return (value if allowed else -math.inf), gradient

    def shortfall(self, z: np.ndarray) -> float:
        """Return the most by which a call can be below the true log-likelihood."""
        return ERROR_MARGIN * self.rounding_error(z)

    @property
    def is_stacked(self) -> bool:
        """Whether `stacked` is quicker than one call after another."""
        return False

    @property
    def stacks_with(self) -> Hashable:
        """What another subset must share with this one, for them to be evaluated together."""
        return type(self), self.copies, *map(len, self.outcomes)

    def stacked(self, alike: Sequence["Subset"]) -> Stacked:
        """Return a function that calls each of some subsets like this one at its own point."""

        def one_by_one(points: np.ndarray) -> Evaluations:
            values, gradients = zip(*map(operator.call, alike, points), strict=True)
            return np.array(values), np.array(gradients)

        return one_by_one

    def batch(self, alike: Sequence["Subset"]) -> Batch | None:
        """Prepare the engine for some subsets like this one, if it can evaluate them."""
        return None

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        """Return the log-likelihood at each row of `points`. A kind may do them all at once."""
        return np.array([self(z)[0] for z in points])

    def starts(self) -> Any:
        """Return the `Starts` from which this likelihood is searched."""
        return self.likelihood.starts(self)

    def predictor(self, z: np.ndarray) -> Callable[["Subset", Tables], list[np.ndarray]]:
        """Return a way to predict each of any rows from those before it, fixed by these rows."""
        return lambda rows, tables: tables(rows)(np.zeros(0))

    @property
    def history(self) -> list["Subset"]:
        """Any rows on which these are conditional, and then these alone."""
        return [self]

    def components(self, z: np.ndarray) -> list[np.ndarray]:
        """Return each mixture's weighted log-densities, with shape (n_terms, n_components)."""
        return []

    def likely_effects(self, z: np.ndarray) -> np.ndarray:
        """Return the values that these rows suggest for any effects that are integrated out."""
        return np.zeros(0)

    def terms_of(self, which: int, outcome: Outcome, z: np.ndarray) -> np.ndarray:
        """Return the log-densities of one variable, with `outcome` in place of its rows."""
        outcomes = (*self.outcomes[:which], outcome, *self.outcomes[which + 1 :])
        return replace(self, outcomes=outcomes).terms(z)[which]

    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        """Return the log-densities given the values of any effects that are integrated out."""
        return self.terms(z)

    @np.errstate(all="ignore")
    def fails(self, z: np.ndarray) -> bool:
        """Tell whether the value could not be computed. A call reports that, too, as -inf."""
        try:
            value = self._evaluate(z)[0]
        except np.linalg.LinAlgError:
            return True
        return not value < math.inf or (value == -math.inf and bool(self._violations(z).undefined))

    @property
    def mixtures(self) -> list[Outcome]:
        """The variables that are mixtures."""
        return [outcome for outcome in self.outcomes if outcome.components]

    def _violations(self, z: np.ndarray) -> Violation:
        return Violation(*self.likelihood.violation(z, self.fixed, *self._columns))

    def violation(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return minus the distance from where the likelihood is positive, and its gradient."""
        if self.likelihood.hard_constraints is not None:
            met, distance, gradient = self.likelihood.hard_constraints(z, self.fixed)
            if not met:
                return -float(distance), -gradient
        found = self._violations(z)
        return -float(found.support + found.arguments), -found.gradient

    def is_distribution(self, z: np.ndarray) -> bool:
        """Tell whether every distribution's arguments are in range."""
        return not self._violations(z).arguments > 0

    def is_impossible(self, z: np.ndarray) -> bool:
        """Tell whether the likelihood is 0 at `z` for a reason that no parameter can change."""
        return bool(self._violations(z).unavoidable > 0) and self(z)[0] == -math.inf

    def is_ruled_out(self, z: np.ndarray) -> bool:
        """Tell whether something far quicker than a call shows that `z` cannot be the truth."""
        return False

    def problem(self, box: Box) -> Problem:
        """Pose the maximisation within `box`."""
        has_edge = self.likelihood.support_moves or self.likelihood.hard_constraints is not None
        # Regressions and latent structures have level ridges, and seldom a kink that is not known.
        has_ridges = bool(self.likelihood.concave_in) or not self.likelihood.is_product
        has_kinks = has_edge or self.likelihood.kinked or not has_ridges
        is_smooth = self.likelihood.one_peak and not (has_edge or self.likelihood.kinked)
        return Problem(
            self, box, self.violation, has_edge, is_smooth=is_smooth, has_kinks=has_kinks
        )

    @cached_property
    def thinned(self) -> "Subset | None":
        """Evenly spaced rows of a long likelihood with one peak, which have nearly its shape."""
        step = self.size // max(THINNED, 100 * len(self.fixed))
        if step < 4 or not self.likelihood.one_peak or self.copies > 1:
            return None
        outcomes = tuple(o.take(np.arange(0, len(o), step)) for o in self.outcomes)
        return replace(self, outcomes=outcomes, copies=1 / step)

    def fix(self, fixed: np.ndarray) -> Self:
        """Override some natural values. If they are the same, what was staged for them is kept."""
        return (
            self if fixed.tobytes() == self.fixed.tobytes() else replace(self, fixed=fixed.copy())
        )

    def sample(self, size: int, rng: np.random.Generator) -> "Subset":
        """Keep up to `size` random rows of each variable."""
        chosen = (rng.choice(len(o), min(size, len(o)), replace=False) for o in self.outcomes)
        outcomes = tuple(o.take(rows) for o, rows in zip(self.outcomes, chosen, strict=True))
        return replace(self, outcomes=outcomes, copies=1)


@dataclass(frozen=True, kw_only=True)
class Conditional(Subset):
    """The likelihood of some units given others on which they depend: L(both) / L(given).

    Attributes
    ----------
    alone, both, given : Subset
        The units alone, both sets together, and the given units.
    """

    alone: Subset
    both: Subset
    given: Subset

    @property
    def history(self) -> list[Subset]:
        """The given rows, and then these alone."""
        return [self.given, self.alone]

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        both, both_gradient = self.both(z)
        given, given_gradient = self.given(z)
        return both - given if given > -math.inf else -math.inf, both_gradient - given_gradient

    def at_points(self, points: np.ndarray) -> Evaluations:
        """Evaluate each likelihood at all the points together, if it can be."""
        return _log_ratios(at_points(self.both, points), at_points(self.given, points))

    @property
    def stacks_with(self) -> Hashable:
        """What both likelihoods need."""
        return type(self), self.both.stacks_with, self.given.stacks_with

    def stacked(self, alike: Sequence[Any]) -> Stacked:
        """Evaluate together each of the two likelihoods of some subsets like this one."""
        both = self.both.stacked([each.both for each in alike])
        given = self.given.stacked([each.given for each in alike])
        return lambda points: _log_ratios(both(points), given(points))

    def fails(self, z: np.ndarray) -> bool:
        """Tell whether either likelihood could not be computed, or the given units' is 0."""
        return self.both.fails(z) or self.given(z)[0] == -math.inf

    def rounding_error(self, z: np.ndarray) -> float:
        """Return the errors of both likelihoods."""
        return self.both.rounding_error(z) + self.given.rounding_error(z)

    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return the terms of the units alone."""
        return self.alone.terms(z)

    def fix(self, fixed: np.ndarray) -> Self:
        """Override some natural values."""
        alone, both, given = (part.fix(fixed) for part in (self.alone, self.both, self.given))
        return replace(self, fixed=fixed, alone=alone, both=both, given=given)

    def sample(self, size: int, rng: np.random.Generator) -> "Subset":
        """Keep some of the units alone, to make a start."""
        return self.alone.sample(size, rng)


@np.errstate(all="ignore")
def _log_ratios(numerators: Evaluations, denominators: Evaluations) -> Evaluations:
    """Subtract log-likelihoods and their gradients. A denominator of 0 gives a ratio of 0."""
    values = np.where(denominators[0] > -np.inf, numerators[0] - denominators[0], -np.inf)
    return values, numerators[1] - denominators[1]
