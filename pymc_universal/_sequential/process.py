"""The running likelihood ratio: predict each batch from the past, and maximise the null on all."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._core import evalues
from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import ESTIMATE, NOISE_D0, NULL_FIT, seeded_rng
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._fit.estimators.estimate import Estimate, Estimator
from pymc_universal._fit.smoothing import Smoother, with_bandwidths
from pymc_universal._fit.tolerances import MAX_STARTS
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.region import Region
from pymc_universal._sequential.forecasts import Particles, forecast
from pymc_universal._sequential.looks import Counts, Schedule

ROWS_A_PARAMETER = 10  # with more, a null that cannot be maximised is an error
#: Rows for each parameter below which a search is slow and of no use, and so is skipped.
FEWEST_ROWS = 4
FEW_PARAMETERS = 6  # with no more, a search on a few totals is quick
EARLY_STARTS = 60  # after which a search on under `ROWS_A_PARAMETER` is given up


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

    progress: Progress
    log_numerator: float
    data: Subset

    @property
    def time(self) -> int:
        """The number of observations seen."""
        return sum(self.progress.seen)


@dataclass(frozen=True)
class Process:
    """A stream of rows, and the way to predict them."""

    alternative: Likelihood
    null: Likelihood
    estimator: Estimator
    smoother: Smoother | None
    schedule: Schedule
    seed: int

    def units(self, first: Counts | None, last: Counts) -> np.ndarray:
        """Return the units that arrive between two times, or from the beginning."""
        return self.schedule.units(first or (0,) * len(last), last)

    def begin(self, burn_in: int) -> Progress:
        """Set aside the burn-in, which trains the estimate and stays out of both products."""
        start, _ = self.schedule.advance((0,) * len(self.schedule.lengths), burn_in)
        progress = Progress(start, start, start)
        if self.smoother is None:
            return progress
        past = self.alternative.on(self.units(None, start))
        bandwidths = self.smoother.bandwidths(past, seeded_rng(self.seed, ESTIMATE))
        return replace(progress, bandwidths=tuple(bandwidths))

    def _noisy(self, likelihood: Likelihood, progress: Progress) -> Likelihood:
        """Add the kernel's noise once, so that a row has the same at every look."""
        if self.smoother is None:
            return likelihood
        noisy = self.smoother.add_noise(likelihood.on(), progress.bandwidths, self.seed, NOISE_D0)
        return replace(likelihood, outcomes=noisy.outcomes)

    def _rows(
        self, likelihood: Likelihood, progress: Progress, first: Counts | None, last: Counts
    ) -> Subset:
        """Return the likelihood of the rows between two times, given all before them."""
        given = None
        if first is not None and not likelihood.is_product:
            given = self.units(None, first)
        data = likelihood.on(self.units(first, last), given)
        if self.smoother:
            return with_bandwidths(replace(data, copies=2), progress.bandwidths)
        return data

    def looks(self, progress: Progress, patient: bool) -> Iterator[Look]:
        """Go through the rows not yet seen.

        If `patient`, the burn-in lasts until the estimate is off the boundary, where it would rule
        out some outcomes for good.
        """
        alternative, null = (self._noisy(each, progress) for each in (self.alternative, self.null))
        while progress.seen != self.schedule.lengths:
            anchor = progress.anchor
            later, scheduled = self.schedule.advance(anchor)
            later = tuple(map(max, later, progress.seen))
            past = self._rows(alternative, progress, None, anchor)
            rng = seeded_rng(self.seed, ESTIMATE, *anchor)
            indices = self.units(None, anchor)
            predicted = forecast(self.estimator, past, indices, progress.particles, rng)
            if patient and predicted.on_boundary and progress.seen == progress.start:
                progress = replace(progress, start=later, anchor=later, seen=later)
                continue
            score, particles = predicted.score(self._rows(alternative, progress, anchor, later))
            total = progress.log_numerator + score
            new = later != progress.seen
            progress = replace(progress, seen=later, particles=predicted.particles)
            if scheduled:
                progress = replace(progress, anchor=later, log_numerator=total, particles=particles)
            if new:
                yield Look(progress, total, self._rows(null, progress, progress.start, later))

    def every_row(
        self, progress: Progress, region: Region
    ) -> tuple[Progress, np.ndarray, np.ndarray]:
        """Run Wald's test of one point against another. Return the times and the log e-values."""
        lengths = self.schedule.lengths
        start = progress.start
        point = self.estimator(self.alternative.on(), np.zeros(0), seeded_rng(self.seed, ESTIMATE))
        assert isinstance(point, Estimate)
        steps = np.arange(1, max(np.subtract(lengths, progress.seen)) + 1)
        counts = np.minimum(np.add.outer(progress.seen, steps), np.array(lengths)[:, None])

        def log_likelihoods(likelihood: Likelihood, z: np.ndarray, fixed: np.ndarray) -> np.ndarray:
            data = likelihood.on().fix(fixed)
            total = np.zeros(len(steps))
            for outcome, terms, i in zip(
                data.outcomes, data.terms(z), likelihood.order, strict=True
            ):
                sums = terms.reshape(len(outcome), -1).sum(axis=1)
                by_row = np.bincount(outcome.rows, sums, lengths[i])
                total += np.r_[0, np.cumsum(by_row[start[i] :])][counts[i] - start[i]]
            return total

        numerators = log_likelihoods(self.alternative, point.z[0], point.fixed)
        denominators = log_likelihoods(self.null, region.box.lower, region.fixed)
        progress = replace(progress, anchor=lengths, seen=lengths)
        return progress, counts.sum(axis=0), evalues.log_ratio(numerators, denominators)

    def seen(self, likelihood: Likelihood, progress: Progress) -> Subset:
        """Return the likelihood of all the rows so far, with any noise that they were given."""
        return self._rows(self._noisy(likelihood, progress), progress, None, progress.seen)


class NullFitter:
    """Maximises a null in full at every look, starting from the last one's peaks.

    `has_totals` says that a few rows may be a large sample, and so worth a search.
    """

    def __init__(self, region: Region, seed: int, has_totals: bool = False) -> None:
        self.searches_few_rows = has_totals and region.dimension <= FEW_PARAMETERS
        self.region = region
        self.seed = seed
        self.last: Supremum | None = None
        self.fitted_afresh = 0

    def __call__(self, look: Look) -> Supremum:
        # Old peaks are no guide once the data have doubled, or if the fit ran off to infinity.
        finite = self.last is not None and math.isfinite(self.last.log_likelihood)
        if look.time >= 2 * self.fitted_afresh or not finite:
            self.last = None
            self.fitted_afresh = look.time
        rng = seeded_rng(self.seed, NULL_FIT, look.time)
        # With too few rows to pin the null down, it is always valid to count a look as no evidence.
        no_evidence = Supremum.infinite(look.data, self.region)
        is_too_few = look.data.size < FEWEST_ROWS * self.region.dimension
        if is_too_few and not (look.data.likelihood.one_peak or self.searches_few_rows):
            return no_evidence
        is_early = look.data.size <= ROWS_A_PARAMETER * self.region.dimension
        most = EARLY_STARTS if is_early else MAX_STARTS
        try:
            self.last = supremum(look.data, self.region, rng, self.last, most=most)
        except NullFitError:
            if not is_early:
                raise
            self.last = no_evidence
        return self.last
