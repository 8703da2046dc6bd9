"""The natural values at many points, and the chain rule from them back to `z`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_universal._likelihood.functions import BoundFunction

#: From points and weights, to the natural values and the gradient of their weighted sum.
Transform = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
#: The relative step over which a transform's own second derivative is measured.
STEP = 1e-7


@dataclass(frozen=True)
class NaturalValues:
    """The parameters' transforms.

    Attributes
    ----------
    function : BoundFunction or None
        From points with weights appended, and `fixed`, to the weighted sums of the natural values
        and their gradients. None if there are no transforms.
    size : int
        The number of natural values.
    is_elementwise : bool
        Whether each depends on its own coordinate of `z` alone.
    """

    function: BoundFunction | None
    size: int
    is_elementwise: bool

    def given(self, fixed: np.ndarray) -> Callable[[np.ndarray], "Linearisation"]:
        """Return a function of points, each with its row of `fixed`: (n_points, size)."""
        staged = self.function and self.function.quietly(fixed)
        is_free = ~np.isfinite(fixed)

        def transform(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if staged is None:
                return np.where(is_free, points, fixed), weights * is_free
            # The gradient along the weights is the natural values themselves.
            gradients = staged(np.concatenate([points, weights], axis=1))[1]
            return gradients[:, points.shape[1] :], gradients[:, : points.shape[1]]

        return partial(Linearisation, transform, np.ones(fixed.shape), self.is_elementwise)


class Linearisation:
    """The natural `values` at some points, with shape (n_points, size), and their derivatives."""

    def __init__(
        self, transform: Transform, ones: np.ndarray, is_elementwise: bool, points: np.ndarray
    ) -> None:
        self._transform, self._points, self._is_elementwise = transform, points, is_elementwise
        self.values, self._slopes = transform(points, ones)

    def gradients(self, along_natural: np.ndarray) -> np.ndarray:
        """Turn gradients along the natural values into gradients along `z`."""
        if self._is_elementwise:
            return np.where(self._slopes == 0, 0.0, along_natural * self._slopes)
        return self._transform(self._points, along_natural)[1]

    def hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        """Do the same for Hessians, which have shape (n_points, size, size)."""
        points = self._points
        here = self.gradients(gradients)
        steps = STEP * (1 + np.abs(points))
        axes = np.eye(points.shape[1])
        if self._is_elementwise:
            own = (self._transform(points + steps, gradients)[1] - here) / steps
            scales = self._slopes[:, :, None] * self._slopes[:, None, :]
            return np.where(scales == 0, 0.0, hessians * scales) + own[..., None] * axes
        moved = [self._transform(points + steps * axis, gradients) for axis in axes]
        values, slopes = (np.stack(each, axis=1) for each in zip(*moved, strict=True))
        jacobians = (values - self.values[:, None]) / steps[..., None]
        return jacobians @ hessians @ jacobians.mT + (slopes - here[:, None]) / steps[..., None]
