"""The signed root of the likelihood ratio, for many sets of outcomes at once.

Every set is fitted by the same steps from the same start, and no fit affects another. So the root
is one fixed function of the outcomes, and needs no verifying. A fit that fails gives a root of 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.regression.score import RegressionModel
from pymc_universal._optimize.problem import Box, Derivatives
from pymc_universal._optimize.together import highest_reached

LEFT = 2e-2  # nats, at which a fit stops and takes its last step on trust
STEP = 1e-4  # over which a coordinate's transform is differentiated
#: Newton's steps onto a curved null, and the standard errors from it at which the last is taken.
MAX_SOLVING, NEARLY_SOLVED = 8, 0.05
VALUES_A_PASS = 30_000  # with more, the arrays outgrow the processor's cache

#: For each observed variable, sets of its outcomes. Shape (n_sets, n_rows).
Outcomes = Sequence[np.ndarray]


class _Null(NamedTuple):
    """The members whose entry is as at `x`.

    Attributes
    ----------
    value, slopes : float, numpy.ndarray
        The entry's tangent there.
    tested : int
        The coordinate that is solved for.
    tolerance : float
        The error in the entry that one more step of Newton's method all but removes.
    """

    x: np.ndarray
    value: float
    slopes: np.ndarray
    tested: int
    tolerance: float


class Refits:
    """Fits in the search coordinates. On a null, the others decide the one that it reads most."""

    def __init__(self, model: RegressionModel, value: EntryValue, slopes: np.ndarray) -> None:
        self.model, self.value, self._slopes = model, value, slopes
        is_bounded = model.coordinates.is_bounded[slopes != 0]
        #: Whether the entry is a monotone function of `slopes @ x`.
        self._is_straight = value.is_linear and (len(is_bounded) == 1 or not is_bounded.any())

    def _stretch(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return θ, and each coordinate's first and second derivative along its own `x`."""
        coordinates = self.model.coordinates
        theta, ahead, behind = coordinates.unstretched(np.array([x, x + STEP, x - STEP]))
        slopes = np.where(coordinates.is_bounded, (ahead - behind) / (2 * STEP), 1.0)
        curvatures = np.where(coordinates.is_bounded, (ahead + behind - 2 * theta) / STEP**2, 0.0)
        return theta, slopes, curvatures

    def _tangents(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the entry, or a rising function of it, and its slopes. `x` is (n_sets, size)."""
        if self._is_straight:
            return x @ self._slopes, np.broadcast_to(self._slopes, x.shape)
        values, gradients = self.value.with_gradients(self.model.coordinates, x)
        return values, gradients * self._stretch(x)[1]

    def _onto_null(self, points: np.ndarray, null: _Null) -> tuple[np.ndarray, np.ndarray]:
        """Solve for the tested coordinate by Newton's method; NaN where that fails.

        Return too the slopes of each point along the others. Shape (n_sets, n_params, n_params).
        """
        x, tested = points.copy(), null.tested
        x[:, tested] -= (x - null.x) @ null.slopes / null.slopes[tested]
        gradients, going = np.ones(x.shape), np.arange(len(x))
        for _ in range(MAX_SOLVING):
            values, gradients[going] = self._tangents(x[going])
            x[going, tested] -= (values - null.value) / gradients[going, tested]
            going = going[np.abs(values - null.value) > null.tolerance]
            if not len(going):
                break
        x[going] = np.nan
        jacobians = np.tile(np.eye(x.shape[1]), (len(x), 1, 1))
        jacobians[:, tested] -= gradients / gradients[:, tested, None]
        return x, jacobians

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

        def evaluate(x: np.ndarray) -> Derivatives:
            theta, slopes, curvatures = self._stretch(x)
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
            hessians *= slopes[:, None] * slopes[..., None]
            hessians += (gradients * curvatures)[..., None] * np.eye(x.shape[1])
            return np.where(values < np.inf, values, -np.inf), gradients * slopes, hessians

        return evaluate

    def _objective_on(self, null: _Null, outcomes: Outcomes) -> Callable[[np.ndarray], Derivatives]:
        """The same on a null. Its own curvature is left out, which only slows a climb."""
        objective = self._objective(outcomes)

        def evaluate(points: np.ndarray) -> Derivatives:
            x, jacobians = self._onto_null(points, null)
            values, gradients, hessians = objective(x)
            return (
                values,
                (gradients[:, None] @ jacobians)[:, 0],
                jacobians.mT @ hessians @ jacobians,
            )

        return evaluate

    @np.errstate(all="ignore")
    def roots(self, outcomes: Outcomes, x: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Test the entry's value at `x`, starting there. A higher estimate has a positive root.

        `errors` holds each coordinate's standard error at that member, with the others held.
        """
        (value,), (slopes,) = self._tangents(x[None])
        changes = np.abs(slopes) * errors
        null = _Null(x, value, slopes, int(changes.argmax()), NEARLY_SOLVED * changes.max())
        size = max(VALUES_A_PASS // self.model.n_rows, 16)
        firsts = range(0, len(outcomes[0]), size)
        return np.concatenate(
            [self._roots([y[i : i + size] for y in outcomes], null) for i in firsts]
        )

    def _roots(self, outcomes: Outcomes, null: _Null) -> np.ndarray:
        everywhere = np.full(len(null.x), np.inf)
        box = Box(-everywhere, everywhere, self.model.coordinates.is_bounded)
        is_tested = np.arange(len(null.x)) == null.tested
        held = replace(
            box,
            lower=np.where(is_tested, null.x, -np.inf),
            upper=np.where(is_tested, null.x, np.inf),
        )
        starts = np.tile(null.x, (len(outcomes[0]), 1))
        points, low = highest_reached(
            lambda sets: self._objective_on(null, [y[sets] for y in outcomes]), starts, held, LEFT
        )
        starts = self._onto_null(points, null)[0]
        fitted, high = highest_reached(
            lambda sets: self._objective([y[sets] for y in outcomes]), starts, box, LEFT
        )
        signs = np.sign(self._tangents(fitted)[0] - null.value)
        return np.nan_to_num(signs * np.sqrt(2 * np.maximum(high - low, 0)), posinf=0, neginf=0)
