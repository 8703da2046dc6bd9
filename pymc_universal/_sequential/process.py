"""The running likelihood ratio: predict each batch from the past, and maximise the null on all."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._core import evalues
from pymc_universal._core.seeds import ESTIMATE, NOISE_D0, seeded_rng
from pymc_universal._fit.estimators.estimate import Estimate, Estimator
from pymc_universal._fit.smoothing import Smoother, with_bandwidths
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.region import Region
from pymc_universal._sequential.forecasts import Particles, forecast
from pymc_universal._sequential.looks import Counts, Schedule


@dataclass(frozen=True)
class Progress:
    """How far a process has got.

    Attributes
    ----------
    start : tuple of int
        The rows of each variable in the burn-in.
    anchor : tuple of int
        The rows at the last scheduled look, from which the estimate was refreshed.
    seen : tuple of int
        The rows at the last look, which lies past `anchor` if the data ended between two.
    log_numerator : float
        The log-density that was given to the rows from `start` to `anchor`.
    particles : Particles or None
        The posterior at `anchor`.
    bandwidths : tuple of numpy.ndarray
        For a smoothed likelihood, as chosen from the burn-in.
    """

    start: Counts
    anchor: Counts
    seen: Counts
    log_numerator: float = 0.0
    particles: Particles | None = None
    bandwidths: tuple[np.ndarray, ...] = ()


@dataclass(frozen=True)
class Look:
    """The numerator so far, and the null's likelihood of the same rows."""

    position: Progress
    log_numerator: float
    data: Subset

    @property
    def time(self) -> int:
        """The number of observations seen."""
        return sum(self.position.seen)


@dataclass(frozen=True)
class Process:
    """A stream of rows, and the way to predict them."""

    alternative: Likelihood
    null: Likelihood
    estimator: Estimator
    smoother: Smoother | None
    schedule: Schedule
    seed: int

    def _units(self, first: Counts | None, last: Counts) -> np.ndarray:
        return self.schedule.units(first or (0,) * len(last), last)

    def begin(self, burn_in: int) -> Progress:
        """Set aside the burn-in, which trains the estimate and stays out of both products."""
        start, _ = self.schedule.advance((0,) * len(self.schedule.lengths), burn_in)
        position = Progress(start, start, start)
        if self.smoother is None:
            return position
        past = self.alternative.on(self._units(None, start))
        return replace(
            position,
            bandwidths=tuple(self.smoother.bandwidths(past, seeded_rng(self.seed, ESTIMATE))),
        )

    def _noisy(self, likelihood: Likelihood, position: Progress) -> Likelihood:
        """Add the kernel's noise once, so that a row has the same at every look."""
        if self.smoother is None:
            return likelihood
        noisy = self.smoother.add_noise(likelihood.on(), position.bandwidths, self.seed, NOISE_D0)
        return replace(likelihood, outcomes=noisy.outcomes)

    def _rows(
        self, likelihood: Likelihood, position: Progress, first: Counts | None, last: Counts
    ) -> Subset:
        """Return the likelihood of the rows between two times, given all before them."""
        dependent = first is not None and not likelihood.is_product
        given = self._units(None, first) if dependent and first else None
        data = likelihood.on(self._units(first, last), given)
        return (
            with_bandwidths(replace(data, copies=2), position.bandwidths) if self.smoother else data
        )

    def looks(self, position: Progress, patient: bool) -> Iterator[Look]:
        """Go through the rows not yet seen.

        If `patient`, the burn-in lasts until the estimate is off the boundary, where it would rule
        out some outcomes for good.
        """
        alternative, null = (self._noisy(each, position) for each in (self.alternative, self.null))
        while position.seen != self.schedule.lengths:
            anchor = position.anchor
            later, scheduled = self.schedule.advance(anchor)
            later = tuple(map(max, later, position.seen))
            past, rng = (
                self._rows(alternative, position, None, anchor),
                seeded_rng(self.seed, ESTIMATE, *anchor),
            )
            predicted = forecast(
                self.estimator, past, self._units(None, anchor), position.particles, rng
            )
            if patient and predicted.on_boundary and position.seen == position.start:
                position = replace(position, start=later, anchor=later, seen=later)
                continue
            score, particles = predicted.score(self._rows(alternative, position, anchor, later))
            total, new = position.log_numerator + score, later != position.seen
            position = replace(position, seen=later, particles=predicted.particles)
            if scheduled:
                position = replace(position, anchor=later, log_numerator=total, particles=particles)
            if new:
                yield Look(position, total, self._rows(null, position, position.start, later))

    def every_row(
        self, position: Progress, region: Region
    ) -> tuple[Progress, np.ndarray, np.ndarray]:
        """Run Wald's test of one point against another. Return the times and the log e-values."""
        lengths, start = self.schedule.lengths, position.start
        point = self.estimator(self.alternative.on(), np.zeros(0), seeded_rng(self.seed, ESTIMATE))
        assert isinstance(point, Estimate)
        steps = np.arange(1, max(np.subtract(lengths, position.seen)) + 1)
        counts = np.minimum(np.add.outer(position.seen, steps), np.array(lengths)[:, None])
        sides = []
        for likelihood, z, fixed in (
            (self.alternative, point.z[0], point.fixed),
            (self.null, region.box.lower, region.fixed),
        ):
            data, total = likelihood.on().fix(fixed), np.zeros(len(steps))
            for outcome, terms, i in zip(
                data.outcomes, data.terms(z), likelihood.order, strict=True
            ):
                by_row = np.bincount(
                    outcome.rows, terms.reshape(len(outcome), -1).sum(axis=1), lengths[i]
                )
                total += np.r_[0, np.cumsum(by_row[start[i] :])][counts[i] - start[i]]
            sides.append(total)
        return (
            replace(position, anchor=lengths, seen=lengths),
            counts.sum(axis=0),
            evalues.log_ratio(*sides),
        )

    def digest(self, counts: Counts) -> str:
        """Summarise the rows up to some time, with their covariates, so that any change shows."""
        summary = hashlib.sha256()
        for likelihood in (self.alternative, self.null):
            for outcome in likelihood.on(self._units(None, counts)).outcomes:
                for array in (outcome.rows, outcome.values, np.sort(outcome.covariates(), axis=1)):
                    summary.update(np.ascontiguousarray(array, dtype="<f8").tobytes())
        return summary.hexdigest()

    def signature(self, position: Progress, counts: Counts) -> np.ndarray:
        """Evaluate both likelihoods on some rows at arbitrary points, to recognise the models."""
        values = []
        for likelihood in (self.alternative, self.null):
            parameters = likelihood.parameters
            data = self._rows(self._noisy(likelihood, position), position, None, counts)
            step = np.sin(1.0 + np.arange(len(parameters.base)))
            step[list(parameters.discontinuities)] = 0
            values += [
                data(parameters.box.clip(parameters.base + size * step))[0]
                for size in (1e-4, 0.3, 2)
            ]
        return np.array([value if math.isfinite(value) else 0.0 for value in values])
