"""The signed root of the likelihood ratio, for many sets of outcomes at once.

Every set is fitted by the same steps from the same start, and no fit affects another. So the root
is one fixed function of the outcomes, and needs no verifying. A fit that fails gives a root of 0.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pymc_universal._exact.regression.score import RegressionModel
from pymc_universal._optimize.problem import Box, Derivatives
from pymc_universal._optimize.together import highest_reached

LEFT = 2e-2  # nats, at which a fit stops and takes its last step on trust
STEP = 1e-4  # over which a coordinate's transform is differentiated
VALUES_A_PASS = 30_000  # with more, the arrays outgrow the processor's cache

#: For each observed variable, sets of its outcomes. Shape (n_sets, n_rows).
Outcomes = Sequence[np.ndarray]


class Refits:
    """Fits for an entry that is a monotone function of `slopes @ x`, in the search coordinates.

    That function replaces the coordinate that it reads most, so a null holds one coordinate still.
    """

    def __init__(self, model: RegressionModel, slopes: np.ndarray) -> None:
        self.model = model
        self._tested = int(np.abs(slopes).argmax())
        self._forward = np.eye(len(slopes))
        self._forward[self._tested] = slopes / abs(slopes[self._tested])
        self._backward = np.linalg.inv(self._forward)

    @cached_property
    def _offsets(self) -> list[list[np.ndarray]]:
        """Each variable's predictors where θ is 0."""
        frame, centre = self.model.frame, self.model.coordinates.parameters.centre
        return [
            rows.predictors(centre - frame @ (frame.T @ centre)) for rows in self.model.variables
        ]

    def _predictors(self, which: int, theta: np.ndarray) -> list[np.ndarray]:
        """Return each predictor, with shape (n_sets, n_rows), or (n_sets, 1) if rows share it."""
        pairs = zip(self._offsets[which], self.model.slopes[which], strict=True)
        return [offset + theta @ design[: len(offset)].T for offset, design in pairs]

    def _staged(self, which: int, y: np.ndarray, code: str) -> Any:
        rows = self.model.variables[which]
        data = [y if each is None else np.broadcast_to(each, y.shape) for each in rows.data]
        return getattr(rows.model.density, code).stage(*data)

    @np.errstate(all="ignore")
    def log_likelihoods(self, outcomes: Outcomes, points: np.ndarray) -> np.ndarray:
        """Return that of each set at each of a few points. Shape (n_points, n_sets)."""
        totals = np.zeros((len(points), len(outcomes[0])))
        for which, y in enumerate(outcomes):
            staged = self._staged(which, y, "with_gradient")
            for total, theta in zip(
                totals, self.model.coordinates.unstretched(points), strict=True
            ):
                repeated = np.tile(theta, (len(y), 1))
                total += staged(*self._predictors(which, repeated))[0].sum(axis=1)
        return np.where(totals < np.inf, totals, -np.inf)

    @cached_property
    def _products(self) -> list[list[tuple[np.ndarray, np.ndarray, np.ndarray]]]:
        """For each second derivative: the coordinates of two designs, and their products by row."""
        found = []
        for rows, designs in zip(self.model.variables, self.model.slopes, strict=True):
            read = [np.flatnonzero(each.any(axis=0)) for each in designs]
            found.append(
                [
                    (read[k], read[m], designs[k][:, read[k], None] * designs[m][:, None, read[m]])
                    for k, m in rows.model.density.pairs
                ]
            )
        return found

    def _objective(self, outcomes: Outcomes) -> Callable[[np.ndarray], Derivatives]:
        staged = [self._staged(which, y, "with_hessian") for which, y in enumerate(outcomes)]
        stretch = self.model.coordinates.unstretched

        def evaluate(points: np.ndarray) -> Derivatives:
            x = points @ self._backward.T
            theta, ahead, behind = stretch(np.array([x, x + STEP, x - STEP]))
            values, gradients = np.zeros(len(x)), np.zeros(x.shape)
            hessians = np.zeros((*x.shape, x.shape[1]))
            for which, y in enumerate(outcomes):
                found = staged[which](*self._predictors(which, theta))
                terms, *derivatives = (np.broadcast_to(each, y.shape) for each in found)
                designs, pairs = (
                    self.model.slopes[which],
                    self.model.variables[which].model.density.pairs,
                )
                values += terms.sum(axis=1)
                gradients += sum(map(np.matmul, derivatives, designs))
                seconds = zip(
                    pairs, derivatives[len(designs) :], self._products[which], strict=True
                )
                for (k, m), second, (left, right, products) in seconds:
                    block = np.tensordot(second, products, 1)
                    hessians[:, left[:, None], right] += block
                    if k != m:
                        hessians[:, right[:, None], left] += block.mT
            is_bounded = self.model.coordinates.is_bounded
            slopes = np.where(is_bounded, (ahead - behind) / (2 * STEP), 1.0)
            curvatures = np.where(is_bounded, (ahead + behind - 2 * theta) / STEP**2, 0.0)
            hessians *= slopes[:, None] * slopes[..., None]
            hessians += (gradients * curvatures)[..., None] * np.eye(x.shape[1])
            return (
                np.where(values < np.inf, values, -np.inf),
                (gradients * slopes) @ self._backward,
                self._backward.T @ hessians @ self._backward,
            )

        return evaluate

    @np.errstate(all="ignore")
    def roots(self, outcomes: Outcomes, x: np.ndarray) -> np.ndarray:
        """Test the entry's value at `x`, starting there. A higher estimate has a positive root."""
        size = max(VALUES_A_PASS // self.model.n_rows, 16)
        firsts = range(0, len(outcomes[0]), size)
        return np.concatenate([self._roots([y[i : i + size] for y in outcomes], x) for i in firsts])

    def _roots(self, outcomes: Outcomes, x: np.ndarray) -> np.ndarray:
        starts = np.tile(self._forward @ x, (len(outcomes[0]), 1))
        on_null, low = self._fit(outcomes, starts, is_held=True)
        fitted, high = self._fit(outcomes, on_null, is_held=False)
        signs = np.sign((fitted - starts)[:, self._tested])
        return np.nan_to_num(signs * np.sqrt(2 * np.maximum(high - low, 0)), posinf=0, neginf=0)

    def _fit(
        self, outcomes: Outcomes, starts: np.ndarray, is_held: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Climb from each start, perhaps with the entry held. Return the points and values."""
        lower, upper = np.full((2, starts.shape[1]), [[-np.inf], [np.inf]])
        if is_held:
            lower[self._tested] = upper[self._tested] = starts[0, self._tested]
        box = Box(lower, upper, self.model.coordinates.is_bounded)
        return highest_reached(
            lambda sets: self._objective([y[sets] for y in outcomes]), starts, box, LEFT
        )
