"""An e-value that is a sum of ratios, each a known numerator over a supremum on the null.

The split test has a ratio for each split, and a stream has its running ratio. The numerators that
move with the null make one ratio, whose denominator is the supremum of 1 / e(θ).

A fit that falls short overstates a ratio. So local fits can show that a null is not rejected, but
only a search can show that it is.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import FULL_FIT, NULL_FIT, seeded_rng
from pymc_universal._fit.denominator import prior_bounds
from pymc_universal._fit.denominator.high_points import fit_past_bounds, surveyed
from pymc_universal._fit.denominator.prior_bounds import Fit
from pymc_universal._fit.denominator.search import HighEnough, RoughSearch
from pymc_universal._fit.denominator.supremum import Supremum, supremum
from pymc_universal._fit.search import is_degenerate
from pymc_universal._fit.tolerances import MAX_STARTS
from pymc_universal._likelihood.bounds import Bounds
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._likelihood.region import Region, restrict
from pymc_universal._optimize.problem import LocalMaximum
from pymc_universal._sets.tolerances import HOPELESS, OUTCLASSED_EACH
from pymc_universal._universal import moving
from pymc_universal._universal.ratio import InverseEValue

MISSED = 1.0  # nats that a search must gain on a local fit, for the other ratios to start again
AT_EDGE = 0.01  # nats that the slope promises, over a step that leaves the domain
FEW_STARTS = 120  # after which a search has failed, unless the model is a mixture
MATTERS = 2.0  # nats below the threshold, from which one ratio bears on the decision
MAX_FAILURES = 3  # searches of one null, after which its other ratios count as 0
PLAIN = -1  # stands for the likelihood of all the rows, among the numbers of the ratios


@dataclass(frozen=True)
class FullFit:
    """A thorough fit of the unrestricted model, from which the search of each null starts.

    Attributes
    ----------
    rows : Subset
        The rows that were fitted, or similar ones.
    functions : dict
        The quantities in question that cannot simply be fixed.
    """

    rows: Subset
    fit: Supremum
    functions: Mapping[str, Quantity]
    seed: int

    def values(self, name: str, z: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Evaluate a variable at a point. Shape (n_entries,)."""
        parameters = self.rows.likelihood.parameters
        if name in parameters.variables:
            return parameters.natural(z, fixed)[parameters.variables[name].natural]
        return self.functions[name].values(z, fixed)


@dataclass(frozen=True)
class Ratio:
    """A numerator, times its weight in the sum, and the rows whose likelihood it is divided by.

    Attributes
    ----------
    peak : callable or None
        Returns a fit of the unrestricted model to those rows, if it is a better start than the fit
        to all the data.
    """

    log_numerator: float
    rows: Callable[[], Subset]
    peak: Callable[[], LocalMaximum | None] | None = field(default=None, kw_only=True)

    def objective(self, null: "RatioSum") -> Subset:
        """Return what is maximised over a null."""
        return self.rows()

    def denominator(
        self, null: "RatioSum", objective: Subset, near: Supremum, ceiling: float
    ) -> Supremum:
        """Search a null for the supremum. Above `ceiling`, it may be taken as infinite."""
        # Part of the rows may have a peak that all of them lack.
        near = replace(near, n_peaks=max(near.n_peaks, 2))
        most = MAX_STARTS if objective.starts().has_labels else FEW_STARTS
        search = partial(supremum, objective, null.region, null.rng, near, most=most)
        try:
            return search(ceiling=ceiling)
        except NullFitError:
            if null.region.constraints is None:
                raise
        # Constraints that no parameters meet have no maximum, but it can be bounded.
        return search(floor=null.floor(self))


@dataclass(frozen=True)
class MovingRatio(Ratio):
    """The numerators that move with the null. `terms` gives 1 / e(θ), with the steps for a null."""

    terms: Callable[[Mapping[str, Bounds]], InverseEValue]

    @classmethod
    def of(cls, terms: InverseEValue) -> "MovingRatio":
        """Take terms whose steps are the same for every null."""
        return cls(0.0, lambda: terms.rows, lambda bounds: terms)

    def objective(self, null: "RatioSum") -> Subset:
        """Keep the terms that matter at the null's best fit, as `universal_test` does."""
        return self.terms(null.bounds).fix(null.best_fit.fixed).pruned(null.best_fit.peak.z)

    def denominator(
        self, null: "RatioSum", objective: Subset, near: Supremum, ceiling: float
    ) -> Supremum:
        """Search a null for the member with the least evidence."""
        assert isinstance(objective, InverseEValue)
        if len(near.peaks) == 2:
            # The first start came from the null's best fit, so the model's only peak adds nothing.
            near = replace(near, peaks=near.peaks[:1])
        z = null.best_fit.peak.z
        return moving.least_evidence(objective, z, null.region, near, null.rng, ceiling)


class RatioSum:
    """The sum of some ratios against one null, with only as much work as a question needs.

    Parameters
    ----------
    threshold : float
        The log of the sum at which the null is rejected.
    tolerance : float
        The nats that may be lost by leaving out small ratios.
    starts : callable
        From the number of a ratio, or `PLAIN`, to the points from which it might be fitted: a
        list of those for each peak that is being followed.
    known : float
        The log of any further term of the sum.

    Attributes
    ----------
    logs : dict
        Each ratio's log: an upper bound after a local fit, and a lower bound after a search.
    peaks : dict
        The best point that is known for each.
    has_failures : bool
        Whether some supremum is infinite or could not be found, which a local fit does not show.
    unbounded : set
        The ratios whose rows are too few to bound the likelihood. They count as 0.
    n_unresolved : int
        The number that could not be found.
    """

    def __init__(
        self,
        full: FullFit,
        ratios: Mapping[int, Ratio],
        bounds: Mapping[str, Bounds],
        threshold: float,
        tolerance: float,
        starts: Callable[[int], Sequence[Sequence[LocalMaximum]]],
        known: float = -math.inf,
    ) -> None:
        self.full, self.ratios, self.bounds = full, ratios, bounds
        self.threshold, self.tolerance, self.starts = threshold, tolerance, starts
        self.known = known
        self.region: Region = restrict(full.rows.likelihood.parameters, bounds, full.functions)
        self.rng = seeded_rng(full.seed, NULL_FIT)
        self.logs: dict[int, float] = {}
        self.peaks: dict[int, LocalMaximum] = {}
        self.objectives: dict[int, Subset] = {}
        self.has_failures = False
        self.unbounded: set[int] = set()
        self.n_unresolved = 0
        self._is_in_full = False
        self._searched: list[int] = []
        self._discovered: list[LocalMaximum] = []

    def floor(self, ratio: Ratio) -> float:
        """Return a denominator below which one ratio alone rejects, with room to spare."""
        return ratio.log_numerator - self.threshold - HOPELESS

    def _total(self, numbers: Sequence[int]) -> float:
        return float(np.logaddexp.reduce([self.known, *(self.logs[each] for each in numbers)]))

    def _negligible(self, log_total: float) -> float:
        """Return the log of a ratio that is too small to matter beside a sum."""
        return log_total + math.log(self.tolerance / 2 / len(self.ratios))

    def local(self, enough: float = math.inf, scale: float = -math.inf) -> float:
        """Return the log of the sum by local fits, which may stop once it reaches `enough`.

        A fit ends early when its ratio is negligible beside the sum so far, or `exp(scale)`.
        """
        total = self._total(list(self.logs))
        for number in self.ratios:
            if total >= enough:
                break
            if number not in self.logs:
                self._fit(number, self._negligible(max(total, scale)))
                total = float(np.logaddexp(total, self.logs[number]))
        return total

    def searched(self, enough: float = math.inf) -> float:
        """Return a lower bound on the log of the sum, from searches of the largest ratios.

        They stop once it reaches `enough`, or plainly cannot. A sum that is all but 0 counts as 0.
        """
        self._is_in_full = enough == math.inf
        scale = -HOPELESS if self._is_in_full else enough
        while (found := self._total(self._searched)) < enough:
            at_most = self.local(enough, scale)
            waiting = [number for number in self.logs if number not in self._searched]
            is_near = at_most - found < self.tolerance / 2 and not found < self.threshold <= at_most
            if not waiting or is_near or at_most < scale - MISSED:
                break
            if self.n_unresolved >= MAX_FAILURES:
                break
            self._search(max(waiting, key=self.logs.__getitem__), max(found, scale))
        return found

    @cached_property
    def best_fit(self) -> Fit:
        """A local fit of the null to all the rows."""
        fits = [
            self._climb(self.full.rows, each, -math.inf, math.inf) for each in self.starts(PLAIN)
        ]
        peak, region = max(fits, key=lambda fit: fit[0].value)
        self.peaks[PLAIN] = peak
        return fit_past_bounds(self.full.rows, region, peak, self.rng)

    def _fit(self, number: int, negligible: float) -> None:
        ratio = self.ratios[number]
        if number not in self.objectives:
            self.objectives[number] = ratio.objective(self)
        objective, floor = self.objectives[number], self.floor(ratio)
        ceiling = ratio.log_numerator - negligible
        branches = [*self.starts(number), *([peak] for peak in self._discovered)]
        peak, region = self._climb(objective, branches[0], floor, ceiling)
        # A ratio that matters is fitted again from any start that may lead to another peak.
        for starts in branches[1:]:
            if ratio.log_numerator - peak.value > self.threshold - MATTERS:
                other = self._climb(objective, starts, floor, ceiling)
                peak, region = max((peak, region), other, key=lambda fit: fit[0].value)
        self.peaks[number] = peak
        value = peak.value
        if floor < value < ceiling:
            beyond = partial(self._climb_beyond, objective, floor, ceiling)
            value = prior_bounds.lifted(objective, region, peak, beyond).peak.value
        if -math.inf < value < ceiling:
            value += objective.fix(region.fixed).shortfall(peak.z)  # as a search will allow
        self.logs[number] = ratio.log_numerator - value

    def _climb(
        self, objective: Subset, starts: Sequence[LocalMaximum], floor: float, ceiling: float
    ) -> tuple[LocalMaximum, Region]:
        """Fit from the best of some starts. Return the peak, and the subregion that it is in."""
        box, constraints = self.region.box, self.region.constraints
        held = objective.fix(self.region.fixed)

        def promise(start: LocalMaximum) -> float:
            if constraints is None:
                return held(box.clip(start.z))[0]
            miss = np.abs(constraints.excess(constraints.values(start.z))).sum()
            return -np.nan_to_num(miss, nan=np.inf)

        best, highest = starts[0], -math.inf
        for start in starts if len(starts) > 1 else ():
            if (value := promise(start)) > highest:
                best, highest = start, value
            if constraints is None and value > ceiling:
                peak = LocalMaximum(box.clip(start.z), value, basis=start.basis)
                return peak, self.region.subregion_at(start.z)
        region = self.region.subregion_at(best.z)
        return self._climb_in(region, held, best, floor, ceiling), region

    def _climb_beyond(
        self, objective: Subset, floor: float, ceiling: float, wider: Region, z: np.ndarray
    ) -> LocalMaximum | None:
        """Fit past some of the priors' bounds, unless the likelihood is unbounded there."""
        peak = self._climb_in(wider, objective, LocalMaximum(z, 0.0), floor, ceiling)
        return None if is_degenerate(objective.fix(wider.fixed), peak) else peak

    def _climb_in(
        self, region: Region, objective: Subset, start: LocalMaximum, floor: float, ceiling: float
    ) -> LocalMaximum:
        basis = None if region.box.bounded else start.basis
        search = RoughSearch(objective, region, self.rng, floor)
        search.rough, search.ceiling = self.tolerance / 20, ceiling
        try:
            search.local_fit(start.z, basis)
            if _is_at_edge(search):
                search.problem = replace(search.problem, has_edge=True)
                search.local_fit(search.best.z)
        except HighEnough as passed:
            return replace(passed.args[0], basis=basis)
        return search.best

    @cached_property
    def near(self) -> Supremum:
        """The peaks from which every search starts.

        Those of the unrestricted model are no guide to a null that may peak anywhere along a ridge,
        as in a nonlinear regression or a model with equivalent modes. Nor are they to a null that
        is tested in full, which may be far from the data. So such a null is first searched for
        itself.
        """
        full, fit = self.full, self.full.fit.with_equivalent_modes()
        peaks = [replace(peak, basis=None) for peak in fit.peaks]
        likelihood = full.rows.likelihood
        has_ridges = likelihood.nonlinear_in or full.fit.equivalent_modes
        if not (has_ridges or (self._is_in_full and not likelihood.one_peak)):
            return replace(fit, peaks=peaks)
        depth = 3 * (HOPELESS + self.threshold) + OUTCLASSED_EACH * len(fit.z)
        floor = full.rows(fit.z)[0] - depth
        rng = seeded_rng(full.seed, FULL_FIT)
        own = surveyed(full.rows, self.region.subregion_at(fit.z), floor, rng)
        if self.region.constraints is not None and own and own[0].value > floor + depth / 2:
            # A constrained climb that was given up below the floor has reached no peak.
            own = [peak for peak in own if peak.value > floor]
        return replace(fit, peaks=[*own, *peaks], n_peaks=max(fit.n_peaks, len(own)))

    def _search(self, number: int, log_total: float) -> None:
        ratio, objective, before = self.ratios[number], self.objectives[number], self.logs[number]
        self._searched.append(number)
        near = replace(self.near, peaks=[self.peaks[number], *self._discovered, *self.near.peaks])
        ceiling = ratio.log_numerator - self._negligible(log_total)
        try:
            fit = ratio.denominator(self, objective, near, ceiling)
        except NullFitError as error:
            fit = Supremum.infinite(objective, self.region, str(error))
        self.logs[number] = ratio.log_numerator - fit.log_likelihood
        self.n_unresolved += bool(fit.failure)
        if not fit.is_searched:
            self.unbounded.add(number)
        elif fit.failure or (fit.log_likelihood == math.inf and fit.peaks[0].value <= ceiling):
            self.has_failures = True
        elif fit.peaks[0].value > self.peaks[number].value:
            self.peaks[number] = fit.peaks[0]
            if self.logs[number] < before - MISSED:
                self._discovered = [replace(fit.peaks[0], basis=None), *self._discovered[:1]]
                self.logs = {each: self.logs[each] for each in self._searched}


def _is_at_edge(search: RoughSearch) -> bool:
    """Tell whether a fit stalled where the likelihood ends, as a log link's does at p = 1."""
    best, problem = search.best, search.problem
    if problem.has_edge or best.gap != math.inf or not math.isfinite(best.value):
        return False
    gradient = np.nan_to_num(problem.objective(best.z)[1]) * problem.box.free
    step = AT_EDGE * gradient / (gradient @ gradient)
    return problem.objective(problem.box.clip(best.z + step))[0] == -math.inf
