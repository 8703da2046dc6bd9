"""How far past its prior's bounds a variable can go, with the likelihood still defined.

A prior's bound is a belief, and the truth may lie beyond it. A null that lies there is tested in a
model whose prior is wider, which can change the numerator only.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.parameters import Parameter, Parameters
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.prepare import tolerances
from pymc_universal._model.rewrites.wider_priors import WiderPrior

BREADTH = 5.0  # a wider prior's scale, relative to the size of the old one's centre and bounds


def value_range(
    model: CompiledModel, likelihood: Likelihood, name: str, effects: Collection[str]
) -> Bounds:
    """Return the lowest and highest value of each entry at which the likelihood is defined."""
    support = domain(likelihood, model.parents(name), effects)
    return model.value_range(name, likelihood.parameters, support)


def wider_priors(
    model: CompiledModel,
    likelihood: Likelihood,
    null: Mapping[str, Bounds],
    effects: Collection[str],
) -> tuple[WiderPrior, ...]:
    """Return the priors under which a null can be searched, if the model's own hide it."""
    parameters = likelihood.parameters
    hidden = set()
    is_bounded = np.isfinite(parameters.support).any(axis=0)
    for name, (lower, upper) in null.items():
        parents = [v for n, v in parameters.variables.items() if n in model.parents(name)]
        if not any(is_bounded[variable.natural].any() for variable in parents):
            continue
        asked = lower.ravel(), upper.ravel()
        support = model.value_range(name, parameters, parameters.support)
        is_hidden = _is_hidden(asked, support)
        may_miss_peak = _may_miss_peak(likelihood, parents)
        is_below, is_above = _overhangs(asked, support)
        if not (is_hidden.any() or (may_miss_peak and (is_below | is_above).any())):
            continue
        defined = value_range(model, likelihood, name, effects)
        goes_on = (is_below & (defined[0] < support[0])) | (is_above & (defined[1] > support[1]))
        if (is_hidden & ~_is_hidden(asked, defined)).any() or (may_miss_peak and goes_on.any()):
            hidden |= model.parents(name)
    if not hidden:
        return ()
    lower, upper = domain(likelihood, hidden, effects)
    is_wider = (lower < parameters.lower) | (upper > parameters.upper)
    found = []
    for name, variable in parameters.variables.items():
        at = variable.natural
        if not is_wider[at].any():
            continue
        if not _can_widen(parameters, variable):
            raise UnsupportedModelError(
                f"The null lies beyond the bounds of the prior of `{name}`. The likelihood is "
                "defined there, but cannot be searched. Widen that prior; or if the bound is "
                "certain, leave out that side of the null."
            )
        sizes = np.abs([parameters.centre[at], parameters.lower[at], parameters.upper[at]])
        scale = BREADTH * np.where(np.isfinite(sizes), sizes, 0).max(axis=0)
        arrays = parameters.centre[at], np.where(scale > 0, scale, 1), lower[at], upper[at]
        found.append(WiderPrior(name, variable.shape, *(tuple(each.tolist()) for each in arrays)))
    return tuple(found)


def _may_miss_peak(likelihood: Likelihood, variables: Collection[Parameter]) -> bool:
    """Tell whether to widen these variables' priors for a null that is only partly beyond them.

    A fit goes past a bound that it rests on, which finds the only peak, but not a second one.
    """
    parameters = likelihood.parameters
    # A formula may mean nothing beyond its bounds, and a floor may be all that stops a spike.
    is_mixture = any(outcome.components for outcome in likelihood.outcomes)
    has_floor = any((parameters.lower[each.natural] > 0).any() for each in variables)
    if likelihood.one_peak or likelihood.hand_written or (is_mixture and has_floor):
        return False
    return all(_can_widen(parameters, each) for each in variables)


def _can_widen(parameters: Parameters, variable: Parameter) -> bool:
    return variable.kind == "elementwise" and not parameters.is_integer(variable)


def _overhangs(asked: Bounds, support: Bounds) -> tuple[np.ndarray, np.ndarray]:
    """Mark the restricted entries whose null goes below the support, and those that go above."""
    is_restricted = np.isfinite(asked).any(axis=0)
    return is_restricted & (asked[0] < support[0]), is_restricted & (asked[1] > support[1])


def _is_hidden(asked: Bounds, support: Bounds) -> np.ndarray:
    """Mark the entries for which the null, or all that it rules out, lies beyond the support."""
    lower, upper = asked
    low, high = support
    is_below = (lower < low) & (upper <= low)
    is_above = (upper > high) & (lower >= high)
    covers = (lower <= low) & (upper >= high) & (np.isfinite(lower) | np.isfinite(upper))
    return is_below | is_above | covers


def domain(likelihood: Likelihood, names: Collection[str], effects: Collection[str]) -> Bounds:
    """Return the supports of all the natural values, with those of some variables widened."""
    parameters = likelihood.parameters
    probe = _Probe(likelihood, effects)
    lower = parameters.lower.copy()
    upper = parameters.upper.copy()
    for name, variable in parameters.variables.items():
        if name in names and variable.in_likelihood:
            for place in range(variable.natural.start, variable.natural.stop):
                lower[place] = probe.furthest(variable, place, lower[place], -1)
                upper[place] = probe.furthest(variable, place, upper[place], 1)
    return lower, upper


class _Probe:
    """Evaluates the likelihood with one natural value past its bound."""

    def __init__(self, likelihood: Likelihood, effects: Collection[str]) -> None:
        self.parameters = likelihood.parameters
        self.rows = likelihood.on()
        base = self.parameters.base
        rng = np.random.default_rng(0)
        moves = rng.uniform(-0.3, 0.3, (tolerances.N_PROBES, len(base)))
        moves[:, list(self.parameters.discontinuities)] = 0
        self.points = base + moves
        self.effects = [each for name, each in self.parameters.variables.items() if name in effects]

    def furthest(self, variable: Parameter, place: int, bound: float, side: int) -> float:
        """Move a bound from one natural end to the next, while the likelihood goes on."""
        ends = sorted(side * end for end in tolerances.NATURAL_ENDS if side * end > side * bound)
        for end in [*ends, math.inf]:
            if not math.isfinite(bound) or (bound == 0 and self._is_even(place)):
                break
            if not self._goes_on(variable, place, bound, side * end):
                break
            bound = side * end
        return bound

    def _goes_on(self, variable: Parameter, place: int, bound: float, end: float) -> bool:
        """Tell whether the likelihood may be defined past a bound, on the way to an end."""

        def is_finite(values: list[float]) -> bool:
            return any(math.isfinite(self._at(z, place, v)) for v in values for z in self.points)

        def is_defined(values: list[float]) -> bool:
            probes = itertools.product(self.points, tolerances.SHRINKAGES, values)
            return any(self._is_defined(z, shrinkage, place, v) for z, shrinkage, v in probes)

        side = 1 if end > bound else -1
        beyond = list(self._beyond(variable, bound, end, side))
        if is_finite(beyond):
            return True
        size = 0 if self.parameters.is_integer(variable) else max(abs(bound), 1)
        inside = [bound - side * tolerances.STEP_INSIDE * size]
        if self.rows.likelihood.hand_written or is_finite([bound, *inside]):
            return False
        # Validity: far from the data it underflows on both sides, which says nothing of the bound.
        # So it goes on, unless some distribution is seen to end there.
        if bound == 0 and size:
            inside.append(-side * tolerances.STEP_FROM_0)
        return is_defined(beyond) or not is_defined(inside)

    @np.errstate(all="ignore")
    def _is_defined(self, z: np.ndarray, shrinkage: float, place: int, value: float) -> bool:
        """Tell whether a value gives a distribution, with the other values scaled by a factor."""
        parameters, fixed = self.parameters, self.parameters.nothing_fixed()
        natural = parameters.natural(z, fixed)
        for each in parameters.variables.values():
            if each.kind == "elementwise" and not parameters.is_integer(each):
                fixed[each.natural] = shrinkage * natural[each.natural]
        fixed[place] = value
        rows = self.rows.fix(fixed)
        try:
            return rows.is_distribution(z) and not rows.fails(z)
        except IndexError:
            return False

    def _beyond(self, variable: Parameter, bound: float, end: float, side: int) -> Iterator[float]:
        if self.parameters.is_integer(variable):
            yield bound + side
            return
        size = min(abs(end - bound), max(abs(bound), 1))
        for step in tolerances.STEPS_PAST_BOUND:
            if step * size < abs(end - bound):
                yield bound + side * step * size

    def _is_even(self, place: int) -> bool:
        """Tell whether a value's sign makes no difference, as for the scale of group effects."""
        for z in self.points:
            # Effects that are maximised can change sign with their scale.
            mirrored = z.copy()
            for variable in self.effects:
                mirrored[variable.unconstrained] *= -1
            size = abs(self.parameters.natural(z, self.parameters.nothing_fixed())[place])
            here = self._at(z, place, size)
            there = self._at(mirrored, place, -size)
            if not (math.isfinite(here) and math.isfinite(there)):
                return False
            # A quadrature's error may differ between the two.
            error = self._with(place, size).shortfall(z)
            if not math.isclose(here, there, rel_tol=tolerances.SYMMETRY_ERROR, abs_tol=error):
                return False
        return True

    def _with(self, place: int, value: float) -> Subset:
        fixed = self.parameters.nothing_fixed()
        fixed[place] = value
        return self.rows.fix(fixed)

    @np.errstate(all="ignore")
    def _at(self, z: np.ndarray, place: int, value: float) -> float:
        try:
            return float(self._with(place, value)(z)[0])
        except IndexError:
            return math.nan  # It picks an entry of a table, so its bound is the table's.
