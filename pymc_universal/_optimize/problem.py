"""What the optimisers take and return."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

#: A point to the value there (-inf outside the domain, never NaN) and the gradient.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

#: The values at several points, and the gradients, with shape (n_points, n_params).
Evaluations = tuple[np.ndarray, np.ndarray]

#: The same, and then the Hessians, with shape (n_points, n_params, n_params).
Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]

REMEMBERED = 4  # points whose values are kept


def remembering(objective: Objective) -> Objective:
    """Keep the last few evaluations, as a climb starts at the best of some points just compared."""
    at = lru_cache(maxsize=REMEMBERED)(lambda point: objective(np.frombuffer(point).copy()))
    return lambda z: at(np.asarray(z, dtype=float).tobytes())


def at_points(objective: Objective, points: np.ndarray) -> Evaluations:
    """Evaluate at points of shape (n_points, n_params), together if the objective can."""
    if hasattr(objective, "at_points"):
        return objective.at_points(points)
    return in_turn(objective, points)


def exact_hessian(objective: Objective, z: np.ndarray) -> np.ndarray | None:
    """Return the Hessian at `z`, if the objective offers one there."""
    hessian = objective.hessian(z) if hasattr(objective, "hessian") else None
    return hessian if hessian is not None and np.isfinite(hessian).all() else None


def in_turn(objective: Objective, points: np.ndarray) -> Evaluations:
    """Evaluate at each row of `points`, which has shape (n_points, n_params)."""
    values, gradients = zip(*map(objective, points), strict=True)
    return np.array(values), np.array(gradients)


@dataclass(frozen=True)
class Box:
    """Bounds on the coordinates. A coordinate with equal bounds is held fixed.

    Attributes
    ----------
    lower, upper : numpy.ndarray
        The bounds, which may be infinite.
    is_log_scale : numpy.ndarray
        Marks the coordinates that are logs or logits. A step of 1 is large in these, whatever
        the data's units; the others have no natural scale.
    """

    lower: np.ndarray
    upper: np.ndarray
    is_log_scale: np.ndarray

    @cached_property
    def free(self) -> np.ndarray:
        """Marks the coordinates that can move."""
        return self.lower < self.upper

    @cached_property
    def bounded(self) -> bool:
        """Whether a moving coordinate can meet a bound."""
        return bool((self.free & (np.isfinite(self.lower) | np.isfinite(self.upper))).any())

    def holding(self, held: np.ndarray, z: np.ndarray) -> "Box":
        """Return the box with the coordinates that a mask marks fixed as they are in `z`."""
        lower, upper = (np.where(held, z, end) for end in (self.lower, self.upper))
        return Box(lower, upper, self.is_log_scale)

    def clip(self, z: np.ndarray) -> np.ndarray:
        """Return the nearest point inside."""
        return np.minimum(np.maximum(z, self.lower), self.upper)


@dataclass(frozen=True)
class Constraints:
    """Bounds on a vector function of the parameters.

    Attributes
    ----------
    function : callable
        From a point and weights, to the function's values and the gradient of their weighted sum.
    lower, upper : numpy.ndarray
        The bounds; equal for an equality.
    is_affine : bool
        Whether the function is affine in the coordinates that are not logs or logits.
    """

    function: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    lower: np.ndarray
    upper: np.ndarray
    is_affine: bool = False

    def values(self, z: np.ndarray) -> np.ndarray:
        """Evaluate the function."""
        return self.function(z, np.zeros(len(self.lower)))[0]

    def linearised(self, z: np.ndarray) -> Evaluations:
        """Return the values and the Jacobian, which is 0 where it is not finite."""
        values, slopes = zip(
            *(self.function(z, row) for row in np.eye(len(self.lower))), strict=True
        )
        return values[0], np.where(np.isfinite(slopes), slopes, 0.0)

    def excess(self, values: np.ndarray) -> np.ndarray:
        """Return how far each value is outside its bounds."""
        return values - np.minimum(np.maximum(values, self.lower), self.upper)


@dataclass(frozen=True)
class Problem:
    """A function to maximise.

    Attributes
    ----------
    objective : callable
        The function and its gradient.
    box : Box
        Where to look.
    violation : callable, optional
        Where the objective is -inf: minus the distance to its domain, and the gradient of that.
    has_edge : bool
        Whether the peak may lie on the edge of that domain.
    runaway : callable, optional
        Tells whether a point is on its way to an infinite value, so that climbing on is pointless.
    coarse : callable, optional
        A cheap approximation to a concave objective, for a first climb and for measuring curvature.
    coarseness : float
        The most by which its curvature can exceed the objective's, as a factor.
    polished : bool
        Whether a climb that stalls is finished by the ellipsoid method, which is slow.
    is_smooth : bool
        Whether the objective is known to be concave with no kink. A direction in which it rises
        for ever, ever more slowly, would otherwise be taken for one.
    has_kinks : bool
        Whether it may well have one. If neither holds, it is still examined for one.
    """

    objective: Objective
    box: Box
    violation: Objective | None = None
    has_edge: bool = False
    runaway: Callable[[np.ndarray], bool] | None = None
    coarse: Objective | None = None
    coarseness: float = 1.0
    polished: bool = True
    is_smooth: bool = False
    has_kinks: bool = True


@dataclass(frozen=True)
class LocalMaximum:
    """Where a climb ended.

    Attributes
    ----------
    z : numpy.ndarray
        The point.
    value : float
        The objective there.
    gap : float
        Nats by which the local supremum may exceed `value`; infinite if that is not known.
    basis : numpy.ndarray or None
        Directions, each about one standard error long. Shape (n_params, n_directions).
    """

    z: np.ndarray
    value: float
    gap: float = np.inf
    basis: np.ndarray | None = None

    @property
    def verified(self) -> bool:
        """Whether this is known to be a local supremum, to within `gap`."""
        return self.gap < np.inf
