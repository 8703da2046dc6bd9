"""The part of the parameter space that a null allows."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.functions import PartialFunction
from pymc_universal._likelihood.parameters import Parameter, Parameters
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._likelihood.tolerances import JUMP_MARGIN, LEAST_JUMP_MARGIN
from pymc_universal._optimize.problem import Box, Constraints

MAX_SUBREGIONS = 5_000

#: A variable, with the lowest and the highest value that a null allows each of its entries.
Bounded = tuple[Quantity, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class PriorBound:
    """An end of a variable's range that a prior set, and the null did not.

    Attributes
    ----------
    name : str
        The variable.
    place, coordinate : int
        The entry's position among the natural values, and in `z`.
    side : int
        1 for an upper bound, and -1 for a lower.
    value : float
        The bound.
    wider : tuple of float
        The entry's range without it.
    """

    name: str
    place: int
    coordinate: int
    side: int
    value: float
    wider: tuple[float, float]

    def __str__(self) -> str:
        return f"{self.name} = {self.value:g}"


@dataclass(frozen=True)
class Region:
    """Where the denominator is maximised.

    Attributes
    ----------
    box : Box
        Bounds on `z`.
    fixed : numpy.ndarray
        The natural values that are fixed, and NaN elsewhere.
    constraints : Constraints or None
        Whatever those two cannot express.
    convex : bool
        Whether a likelihood with one peak is sure to have one in here too.
    discontinuities : dict
        The coordinates along which the likelihood moves only in jumps, as in `Parameters`.
    prior_bounds : tuple of PriorBound
        The bounds that a fit may go past, if the data press against them.
    poles : tuple of Region
        Where a bounded variable divides by 0. A search cannot cross to the members beyond those.
    """

    box: Box
    fixed: np.ndarray
    constraints: Constraints | None = None
    convex: bool = True
    discontinuities: Mapping[int, np.ndarray | None] = field(default_factory=dict)
    prior_bounds: tuple[PriorBound, ...] = ()
    poles: tuple["Region", ...] = ()

    def as_written(self) -> "Region":
        """Hold every fit to the priors' bounds."""
        return replace(self, prior_bounds=())

    def released(self, bounds: Sequence[PriorBound]) -> "Region":
        """Take some bounds away. Their coordinates of `z` are then natural values."""
        lower, upper = self.box.lower.copy(), self.box.upper.copy()
        is_log_scale = self.box.is_log_scale.copy()
        fixed = self.fixed.copy()
        constraints = self.constraints
        for bound in bounds:
            lower[bound.coordinate], upper[bound.coordinate] = bound.wider
            is_log_scale[bound.coordinate], fixed[bound.place] = False, np.inf
        if constraints is not None:
            function: Any = copy.copy(constraints.function)
            function.fixed = fixed
            constraints = replace(constraints, function=function)
        rest = []
        for each in self.prior_bounds:
            low, high = lower[each.coordinate], upper[each.coordinate]
            if np.isnan(fixed[each.place]):
                rest.append(each)
            elif each.value == (high if each.side > 0 else low):
                # Validity: a fit that has passed one end of a range may go on to press the other.
                wider = (low, each.wider[1]) if each.side > 0 else (each.wider[0], high)
                rest.append(replace(each, wider=wider))
        return Region(
            Box(lower, upper, is_log_scale), fixed, constraints, self.convex, {}, tuple(rest)
        )

    def _pieces(self) -> dict[int, np.ndarray]:
        pieces = {}
        for j, jumps in self.discontinuities.items():
            low, high = self.box.lower[j], self.box.upper[j]
            if low == high:
                continue
            if jumps is None:
                values = np.zeros(MAX_SUBREGIONS + 1)  # stands for too many
                if high - low <= MAX_SUBREGIONS:
                    values = np.arange(np.ceil(low), np.floor(high) + 1)
                pieces[j] = np.c_[values, values]
                continue
            jumps = jumps[(jumps >= low) & (jumps <= high)]
            margin = JUMP_MARGIN * np.abs(jumps) + LEAST_JUMP_MARGIN
            ends = np.c_[np.r_[low, jumps + margin], np.r_[jumps - margin, high]]
            pieces[j] = np.sort(np.clip(ends, low, high), axis=1)
        return pieces

    @property
    def n_subregions(self) -> int:
        """The number of subregions; any number past the limit stands for too many."""
        return math.prod(len(each) for each in self._pieces().values())

    def subregions(self) -> Iterator["Region"]:
        """Divide the region into parts, inside each of which the likelihood is continuous."""
        pieces = self._pieces()
        for ends in itertools.product(*pieces.values()):
            yield self._subregion(list(pieces), np.reshape(ends, (-1, 2)))

    def subregion_at(self, z: np.ndarray) -> "Region":
        """Return the subregion nearest to a point."""
        pieces = self._pieces()
        ends = [
            e[np.abs(np.clip(z[j], e[:, 0], e[:, 1]) - z[j]).argmin()] for j, e in pieces.items()
        ]
        return self._subregion(list(pieces), np.reshape(ends, (-1, 2)))

    def _subregion(self, coordinates: list[int], ends: np.ndarray) -> "Region":
        if not coordinates:
            return self
        lower, upper = self.box.lower.copy(), self.box.upper.copy()
        lower[coordinates], upper[coordinates] = ends.T
        return replace(self, box=replace(self.box, lower=lower, upper=upper), discontinuities={})

    @property
    def dimension(self) -> int:
        """The number of parameters left to fit."""
        free = int(self.box.free.sum())
        if self.constraints is not None:
            free -= int((self.constraints.lower == self.constraints.upper).sum())
        return max(free, 0)


def needs_function(variable: Parameter | None, bounds: Bounds) -> bool:
    """Tell whether bounds on a variable are more than a box and fixed values can express."""
    if variable is None or variable.kind == "dependent":
        return True
    lower, upper = bounds
    is_fixed = lower == upper
    loose = np.isinf(lower) & np.isinf(upper)
    if variable.kind in ("simplex", "circular"):
        return not (is_fixed | loose).all()
    return variable.kind != "elementwise" and not is_fixed.all()


def restrict(
    parameters: Parameters, bounds: Mapping[str, Bounds], functions: Mapping[str, Quantity]
) -> Region:
    """Apply bounds on named variables. `functions` holds those for which one is needed."""
    fixed = parameters.nothing_fixed()
    lower, upper = parameters.lower.copy(), parameters.upper.copy()
    frozen = np.zeros(len(parameters.base), dtype=bool)
    general = []
    asked = (np.full(len(fixed), -np.inf), np.full(len(fixed), np.inf))
    for name, (low, high) in bounds.items():
        variable = parameters.variables.get(name)
        if needs_function(variable, (low, high)):
            general.append((functions[name], low.ravel(), high.ravel()))
            continue
        assert variable is not None
        at = variable.natural
        if variable.kind == "elementwise":
            asked[0][at], asked[1][at] = low, high = low.ravel(), high.ravel()
            interval = low < high
            low = np.where(interval, np.maximum(low, lower[at]), low)
            high = np.where(interval, np.minimum(high, upper[at]), high)
            lower[at] = np.where(low < high, low, lower[at])
            upper[at] = np.where(low < high, high, upper[at])
        values = np.where(low == high, low, np.nan).reshape(variable.shape)
        frozen[variable.unconstrained] = _frozen(variable, values)
        fixed[at] = values.ravel()
    for variable in parameters.variables.values():
        frozen[variable.unconstrained] |= not variable.in_likelihood
    narrowed = (lower != parameters.lower).any() or (upper != parameters.upper).any()
    box = parameters.box_between(lower, upper) if narrowed else parameters.box
    base = box.clip(parameters.base)
    box = replace(
        box, lower=np.where(frozen, base, box.lower), upper=np.where(frozen, base, box.upper)
    )
    prior_bounds = tuple(_prior_bounds(parameters, box, (lower, upper), asked))
    plain = Region(box, fixed, None, True, parameters.discontinuities, prior_bounds)
    general = [
        (function, low, high) for function, low, high in general if _is_bounded(low, high).any()
    ]
    if not general:
        return plain
    poles = []
    for k, (function, low, high) in enumerate(general):
        if ranged := np.flatnonzero((low < high) & _is_bounded(low, high)).tolist():
            others = general[:k] + general[k + 1 :]
            poles += [_constrained(plain, [*others, _at_0(*at)]) for at in function.poles(ranged)]
    return replace(_constrained(plain, general), poles=tuple(poles))


def _is_bounded(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.isfinite(lower) | np.isfinite(upper)


def _at_0(function: Quantity, position: int) -> Bounded:
    lower, upper = np.full((2, function.size), [[-np.inf], [np.inf]])
    lower[position] = upper[position] = 0
    return function, lower, upper


def _constrained(region: Region, general: list[Bounded]) -> Region:
    stacked = _Stacked(general, region.fixed)
    # An interval of a quotient has a piece on each side of the pole.
    intervals = (stacked.lower < stacked.upper).any()
    convex = all(each.affine and not (each.quotient and intervals) for each, _, _ in general)
    constraints = Constraints(
        stacked, stacked.lower, stacked.upper, all(each.linear for each, _, _ in general)
    )
    return replace(region, constraints=constraints, convex=convex)


def _prior_bounds(
    parameters: Parameters, box: Box, searched: Bounds, asked: Bounds
) -> Iterator[PriorBound]:
    """List the ends of the range that is searched at which the null itself would go on."""
    for name, variable in parameters.variables.items():
        if variable.kind != "elementwise":
            continue
        (low, high), at = searched, variable.natural
        for offset in np.flatnonzero(np.isfinite(low[at]) | np.isfinite(high[at])).tolist():
            i = at.start + offset
            j = variable.unconstrained.start + offset
            if box.free[j] and low[i] > asked[0][i]:
                yield PriorBound(name, i, j, -1, low[i], (asked[0][i], high[i]))
            if box.free[j] and high[i] < asked[1][i]:
                yield PriorBound(name, i, j, 1, high[i], (low[i], asked[1][i]))


def with_priors(parameters: Parameters) -> Region:
    """Return the posterior's support, with any integers that only priors depend on held fixed."""
    lower, upper = parameters.box.lower.copy(), parameters.box.upper.copy()
    for variable in parameters.variables.values():
        at = variable.unconstrained
        if not variable.in_likelihood and at.start in parameters.discontinuities:
            lower[at] = upper[at] = parameters.base[at]
    box = replace(parameters.box, lower=lower, upper=upper)
    return Region(box, parameters.nothing_fixed(), discontinuities=parameters.discontinuities)


def _frozen(variable: Parameter, values: np.ndarray) -> np.ndarray | bool:
    """Mark the entries of `z` that the fixed values leave with no effect."""
    is_fixed = ~np.isnan(values)
    if is_fixed.all():
        return True
    if variable.kind != "simplex":
        return is_fixed.ravel()
    values[~is_fixed & (np.nansum(values, axis=-1, keepdims=True) >= 1)] = 0
    rows = ~np.isnan(values).reshape(-1, values.shape[-1])
    # Only the loose weights' ratios matter. The last weight has no entry of its own in `z`, so
    # if it is fixed, one of the others is held in its place.
    frozen = rows[:, :-1].copy()
    frozen[rows[:, -1], np.argmin(frozen, axis=1)[rows[:, -1]]] = True
    return frozen.ravel()


class _Stacked:
    """The bounded entries of several functions, as one vector.

    A quotient fixed at r becomes top - r * bottom = 0, which has no pole to cross.
    """

    def __init__(self, parts: list[Bounded], fixed: np.ndarray) -> None:
        self.fixed = fixed
        self.parts = []
        lowers, uppers = [], []
        for function, lower, upper in parts:
            kept = np.flatnonzero(_is_bounded(lower, upper))
            is_fixed = (lower == upper)[kept]
            self.parts.append((function, kept, is_fixed, np.where(is_fixed, lower[kept], 0.0)))
            lowers.append(np.where(is_fixed, 0.0, lower[kept]))
            uppers.append(np.where(is_fixed, 0.0, upper[kept]))
        self.lower, self.upper = np.concatenate(lowers), np.concatenate(uppers)
        self._last: tuple[tuple[int, bytes], PartialFunction] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def _staged(self, function: Quantity, weights: np.ndarray) -> PartialFunction:
        """Fix a function's weights, which are the same in call after call along a surface."""
        key = id(function), weights.tobytes()
        if self._last is None or self._last[0] != key:
            self._last = key, function.parts.quietly(self.fixed, *weights.copy())
        return self._last[1]

    def __call__(self, z: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = []
        gradient = np.zeros(len(z))
        used = 0
        for function, kept, is_fixed, target in self.parts:
            own = weights[used : used + len(kept)]
            used = used + len(kept)
            both = np.zeros((2, function.size))
            both[0, kept] = own
            both[1, kept] = -own * target
            top, bottom, slope = self._staged(function, both)(z)
            top, bottom = np.ravel(top)[kept], np.ravel(bottom)[kept]
            value = top - target * bottom
            if not is_fixed.all():
                value = np.where(is_fixed, value, top / bottom)
                of_quotient = np.array([own / bottom, -own * value / bottom])
                both[:, kept[~is_fixed]] = of_quotient[:, ~is_fixed]
                slope = function.parts(z, self.fixed, *both)[2]
            values.append(value)
            gradient += slope
        return np.concatenate(values), gradient


def check_enumerable(region: Region) -> None:
    """Refuse discrete parameters with too many values to try them all."""
    if region.n_subregions > MAX_SUBREGIONS:
        raise UnsupportedModelError(
            f"The discrete parameters, switchpoints and periods have more than {MAX_SUBREGIONS:,} "
            "joint values, which is the limit for trying them all. Narrow their priors; or for a "
            "null, bound its likelihood with `relaxation=`."
        )
