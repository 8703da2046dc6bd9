"""Numerators that move with the null, for a stream.

The running likelihood ratio is one term of e(θ). The others step off the null, by amounts that are
refreshed from the rows so far. For each θ the sum is a supermartingale if θ is true, so any lower
bound on its infimum may be reported at any look.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_universal._core import evalues
from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import DECISION, SPLITS, seeded_rng
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.region import Region
from pymc_universal._sequential.looks import Counts
from pymc_universal._sequential.process import Look, Process
from pymc_universal._universal.paths import Forecast, PastFitter, Path
from pymc_universal._universal.ratio import InverseEValue, Term

FORECAST_WEIGHT = 0.1  # the weight of the running likelihood ratio
GROWTH = 1.2  # of the row count between refreshes of the steps
SHARE = 0.58  # the rows so far are taken to be this share of those over which a slope is cancelled
#: Effects in standard deviations of one row, from those that 30 rows show to those that need
#: 500,000, with their weights.
EFFECTS = {0.6: 0.1, 0.3: 0.17, 0.15: 0.23, 0.075: 0.2, 0.037: 0.13, 0.018: 0.1, 0.006: 0.07}
#: A look's infimum is searched for only between these log e-values. Below the first there is too
#: little to matter, and above the second the running ratio has more than enough.
NO_EVIDENCE = 1.0
AMPLE = 50.0

#: From a path and a total log weight, to the terms on it.
Stepper = Callable[[Sequence[Path], float], list[Term]]


class MovingProcess:
    """The moving terms of a stream, for all the rows that it now has.

    Parameters
    ----------
    saved : dict or None
        The `state` of the run that is being resumed. Its steps stand, so that history is kept.
    """

    def __init__(
        self, process: Process, prior: Prior, stepper: Stepper, saved: dict[str, Any] | None
    ) -> None:
        self.process = process
        self.prior = prior
        self.stepper = stepper
        self.state = saved
        self._path: Path | None = None
        self._terms: list[Term] = []
        self._refreshes: list[Counts] = []

    def _refresh_times(self, start: Counts) -> list[Counts]:
        """List the times at which the steps are chosen afresh, those of a saved run included."""
        schedule = self.process.schedule
        saved = self.state
        refreshes = [start] if saved is None else list(map(tuple, saved["refreshes"].tolist()))
        while True:
            last = refreshes[-1]
            step = max(math.ceil(max(last) * (GROWTH - 1)), 1)
            later = schedule.advance(last, step)[0]
            if saved is not None:
                # The rows that a saved run has seen were scored with its last steps.
                later = tuple(map(max, later, saved["seen"].tolist()))
            if later == schedule.lengths:
                return refreshes
            refreshes.append(later)

    @np.errstate(all="ignore")
    def _plan(self, start: Counts) -> Path:
        """Choose every batch's steps, each from the rows before it alone."""
        process = self.process
        saved = self.state
        likelihood = self.process.null
        refreshes = self._refresh_times(start)
        ends = [*refreshes[1:], process.schedule.lengths]
        fitter = PastFitter(self.prior, None, seeded_rng(process.seed, SPLITS))
        fits = []
        batches = []
        pasts = [process.units(None, counts) for counts in refreshes]
        for number, (past, counts) in enumerate(zip(pasts, ends, strict=True)):
            fit = fitter(likelihood.on(past), SHARE)
            if saved is not None and number < len(saved["fixed"]):
                fit = replace(fit, fixed=saved["fixed"][number])
            fits.append(replace(fit, stretch=math.sqrt(len(past) / SHARE)))
            units = process.units(refreshes[number], counts)
            batches.append(likelihood.on(units, past).fix(fit.fixed))
        path = Path(batches, fits, batches[0], [], pasts)
        terms = self.stepper([path], math.log1p(-FORECAST_WEIGHT))
        offsets = np.array([t.offsets for t in terms])
        keep = np.array([t.keep for t in terms])

        # Steps are in internal coordinates. An arbitrary point shows whether those have changed.
        parameters = likelihood.parameters
        z = np.sin(1.0 + np.arange(offsets.shape[2]))
        probe = parameters.natural(z, parameters.nothing_fixed())
        if saved is not None:
            count = len(saved["refreshes"])
            if saved["keep"].shape[0] == len(terms) and np.allclose(probe, saved["probe"]):
                offsets[:, :count] = saved["offsets"]
                keep[:, :count] = saved["keep"]
            else:
                # The saved steps no longer mean what they did. To drop the terms is always valid.
                terms = []
                offsets = offsets[:0]
                keep = keep[:0]
        self._refreshes = refreshes
        self._terms = [
            replace(term, offsets=own, keep=kept)
            for term, own, kept in zip(terms, offsets, keep, strict=True)
        ]
        self.state = {
            "refreshes": np.array(refreshes),
            "seen": np.array(process.schedule.lengths),
            "fixed": np.array([fit.fixed for fit in fits]),
            "offsets": offsets,
            "keep": keep,
            "probe": probe,
        }
        return path

    def ratio(self, look: Look) -> InverseEValue:
        """Return minus log e(θ) at a look."""
        path = self._path = self._path or self._plan(look.progress.start)
        seen = look.progress.seen
        process = self.process
        count = sum(sum(counts) < look.time for counts in self._refreshes)
        units = process.units(self._refreshes[count - 1], seen)
        last = process.null.on(units, path.past_units[count - 1]).fix(path.fits[count - 1].fixed)
        batches = [*path.batches[: count - 1], last]
        running = Forecast(look.data, look.log_numerator, FORECAST_WEIGHT)
        so_far = Path(batches, path.fits[:count], look.data, [running], path.past_units)
        terms = [replace(t, offsets=t.offsets[:count], keep=t.keep[:count]) for t in self._terms]
        return InverseEValue.of(look.data, [so_far], terms)

    @np.errstate(all="ignore")
    def log_e_value(self, look: Look, region: Region, fit: Supremum) -> float:
        """Return the log e-value at a look, given the null's fit to the rows so far."""
        running_ratio = float(evalues.log_ratio(look.log_numerator, fit.log_likelihood))
        lowest = math.log(FORECAST_WEIGHT) + running_ratio
        ratio = self.ratio(look)
        if lowest > AMPLE or not math.isfinite(fit.log_likelihood):
            return lowest
        z, fixed = fit.point(region)
        ratio = ratio.fix(fixed).pruned(z)
        if -ratio(z)[0] < NO_EVIDENCE:
            return lowest
        rng = seeded_rng(self.process.seed, DECISION, look.time)
        try:
            return max(
                -supremum(ratio, region, rng, fit.with_equivalent_modes()).log_likelihood, lowest
            )
        except NullFitError:
            return lowest
