"""The e-value of `ratio.py` in closed form, for a logistic or a Poisson regression.

Every numerator gives a row the predictor `keep * eta + shift`, where `eta` is the null's own. So
one product with the design serves all the terms and their denominators, and the curvature is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pymc_universal._likelihood.counts import CountRegressions
from pymc_universal._likelihood.interface import Subset
from pymc_universal._optimize.problem import Evaluations
from pymc_universal._universal.paths import Path
from pymc_universal._universal.ratio import InverseEValue, Term, minus_log_sum


def inverse_e_value(rows: Subset, paths: Sequence[Path], moving: Sequence[Term]) -> InverseEValue:
    """Combine the terms as `InverseEValue.of` does, in closed form if the model has one."""
    regression = rows.likelihood.count_regression()
    if regression is None:
        return InverseEValue.of(rows, paths, moving)
    keep, shift = _by_row(regression, rows, paths, moving)
    return InverseOfCounts.around(
        rows,
        paths=paths,
        moving=moving,
        plug_ins=range(len(paths)),
        regression=regression,
        keep=keep,
        shift=shift,
    )


def _by_row(
    regression: CountRegressions, rows: Subset, paths: Sequence[Path], moving: Sequence[Term]
) -> tuple[np.ndarray, np.ndarray]:
    """Return `keep` and `shift`, with a line for each term, and last for the null itself."""
    design, offset = regression.design[0], regression.offset[0]
    place = np.zeros(rows.outcomes[0].rows.max() + 1, dtype=int)
    place[rows.outcomes[0].rows] = np.arange(len(design))
    shape = len(moving) + len(paths) + 1, len(design)
    keep, shift = np.ones(shape), np.zeros(shape)
    for number, path in enumerate(paths):
        lines = [line for line, term in enumerate(moving) if term.path == number]
        late = path.late.outcomes[0].rows
        for k, (batch, fit) in enumerate(zip(path.batches, path.fits, strict=True)):
            own, at = lines.copy(), place[batch.outcomes[0].rows]
            steps = [(moving[line].keep[k], moving[line].offsets[k]) for line in lines]
            if batch.outcomes[0].rows[0] in late:
                own.append(len(moving) + number)
                steps.append((0.0, fit.z))
            if own:
                kept, points = map(np.array, zip(*steps, strict=True))
                keep[np.ix_(own, at)] = kept[:, None]
                shift[np.ix_(own, at)] = points @ design[at].T + np.outer(1 - kept, offset[at])
    return keep, shift


@dataclass(frozen=True, kw_only=True)
class InverseOfCounts(InverseEValue):
    """Minus log e(θ). Where a mean overflows, it is computed as for any other model."""

    regression: CountRegressions
    keep: np.ndarray
    shift: np.ndarray

    def _keeping(self, moving: np.ndarray, plug_ins: np.ndarray) -> Self:
        lines = np.r_[moving, len(self.moving) + plug_ins, -1]
        kept = super()._keeping(moving, plug_ins)
        return replace(kept, keep=self.keep[lines], shift=self.shift[lines])

    @cached_property
    def _held(self) -> np.ndarray:
        return np.isfinite(self.fixed)

    @cached_property
    def _linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The part of each term's log that is linear in θ: its value at 0, and its slopes."""
        y, design, offset = (
            self.regression.y[0],
            self.regression.design[0],
            self.regression.offset[0],
        )
        weights = (self.keep[:-1] - 1) * y
        return self._log_weights + self.shift[:-1] @ y + weights @ offset, weights @ design

    def _moments(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the terms' logs and gradients, and the mean of one trial of each row."""
        regression, theta = self.regression, np.where(self._held, self.fixed, z)
        design, trials = regression.design[0], regression.trials[0]
        etas = self.keep * (regression.offset[0] + design @ theta)
        etas += self.shift
        cumulants, means = regression.cumulants(etas)
        at_zero, slopes = self._linear
        logs = at_zero + slopes @ theta - (cumulants[:-1] - cumulants[-1]) @ trials
        falls = (self.keep * means) @ self._by_trials
        return logs, (slopes - falls[:-1] + falls[-1]) * ~self._held, means

    @cached_property
    def _by_trials(self) -> np.ndarray:
        return self.regression.design[0] * self.regression.trials[0, :, None]

    def _log_terms(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs, gradients, _ = self._moments(z)
        return (logs, gradients) if np.isfinite(logs).all() else super()._log_terms(z)

    @np.errstate(all="ignore")
    def nearby(self, z: np.ndarray, steps: np.ndarray) -> Evaluations:
        """Extend the value and the gradient at `z` by the curvature there."""
        logs, gradients, means = self._moments(z)
        if not np.isfinite(logs).all():
            return super().nearby(z, steps)
        value, gradient = minus_log_sum(logs, gradients)
        shares, design = np.exp(logs + value), self.regression.design[0]
        variances = means * (1 - means) if self.regression.is_binomial else means
        weights = np.r_[shares, -1] @ (self.keep**2 * variances)
        spread = gradients + gradient
        hessian = (design.T * weights) @ self._by_trials - (spread.T * shares) @ spread
        changes = (steps * ~self._held) @ hessian * ~self._held
        return value + ((gradient + changes / 2) * steps).sum(axis=1), gradient + changes
