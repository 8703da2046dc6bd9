"""The denominator: the supremum of the null's likelihood, or an error if it is not established."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_universal._core.errors import NullFitError
from pymc_universal._fit import together
from pymc_universal._fit.denominator import prior_bounds
from pymc_universal._fit.denominator.equivalent_modes import tied_modes, with_reflections
from pymc_universal._fit.denominator.high_points import reachable, rough_peaks
from pymc_universal._fit.denominator.prior_bounds import Fit
from pymc_universal._fit.denominator.search import HighEnough, VerifiedSearch
from pymc_universal._fit.denominator.unbounded import may_be_unbounded
from pymc_universal._fit.search import is_degenerate
from pymc_universal._fit.tolerances import (
    CONTENDERS,
    EDGE_PATIENCE,
    FEW_SUBREGIONS,
    MAX_STARTS,
    PATIENCE,
    PLENTIFUL,
    REGULAR_EDGE_PATIENCE,
    REGULAR_PATIENCE,
    ROUGH,
    SAME,
    SHARED_PATIENCE,
    SLID,
)
from pymc_universal._likelihood.functions import Lazy
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.region import PriorBound, Region, check_enumerable
from pymc_universal._optimize import ellipsoid
from pymc_universal._optimize.problem import LocalMaximum

NO_MODES: Lazy[Sequence[LocalMaximum]] = Lazy(tuple)


@dataclass(frozen=True)
class Supremum:
    """The result of maximising the null's likelihood on some rows.

    Attributes
    ----------
    log_likelihood : float
        At or above the supremum: the best value, plus what may be left and its rounding error.
    peaks : sequence of LocalMaximum
        The best peak, and then the next highest.
    slack : float
        What was added to the best value.
    n_rows, n_starts, n_peaks : int
        The rows fitted, the climbs made, and the distinct peaks that they reached.
    lifted : Fit or None
        The best point, if it lies beyond a prior's bound. `peaks` are all within the bounds.
    failure : str
        Why the supremum is not known, if it is not. The value is then infinite.
    is_searched : bool
        False if the value is infinite with no search: the rows are too few to bound the
        likelihood, or they are those of a split that is left out.
    """

    log_likelihood: float
    peaks: Sequence[LocalMaximum]
    slack: float
    n_rows: int
    n_starts: int
    n_peaks: int
    lifted: Fit | None = None
    failure: str = ""
    is_searched: bool = True
    _modes: Lazy[Sequence[LocalMaximum]] = NO_MODES

    @classmethod
    def infinite(cls, data: Subset, region: Region, failure: str = "") -> "Supremum":
        """Return a supremum that was not searched for or not found, and so allows no evidence."""
        start = LocalMaximum(region.box.clip(data.likelihood.parameters.base), -math.inf)
        unknown = cls(math.inf, [start], math.inf, data.size, 0, 0)
        return replace(unknown, failure=failure, is_searched=bool(failure))

    @property
    def z(self) -> np.ndarray:
        """The best point."""
        return self.peaks[0].z

    @property
    def equivalent_modes(self) -> Sequence[LocalMaximum]:
        """Other points as high as the best. Any reflections are sought on first use."""
        return self._modes.value

    def with_equivalent_modes(self) -> "Supremum":
        """List those among the peaks, to start a search in which they are not alike."""
        return replace(self, peaks=[*self.peaks, *self.equivalent_modes], _modes=NO_MODES)

    def point(self, region: Region) -> tuple[np.ndarray, np.ndarray]:
        """Return `z` and `fixed` at the best point, wherever it lies."""
        return (self.lifted.peak.z, self.lifted.fixed) if self.lifted else (self.z, region.fixed)

    @property
    def passed(self) -> tuple[PriorBound, ...]:
        """The priors' bounds beyond which that is."""
        return self.lifted.passed if self.lifted else ()


def supremum(
    data: Subset,
    region: Region,
    rng: np.random.Generator,
    near: Supremum | None = None,
    floor: float = -math.inf,
    most: int = MAX_STARTS,
    ceiling: float = math.inf,
) -> Supremum:
    """Maximise the likelihood of `data` over `region`. The value is inf if it is unbounded.

    `near` is a thorough fit of similar data. Its peaks are further starts, which can only raise
    the denominator, so it may have seen any rows. Below `floor`, any upper bound will do. A
    search that has not settled after `most` starts has failed. One that passes `ceiling` may stop
    there, with a value of inf.
    """
    if region.poles:
        return _with_poles(data, region, rng, near, floor, most, ceiling)
    if may_be_unbounded(data, region):
        return Supremum.infinite(data, region)
    with np.errstate(all="ignore"):
        if region.n_subregions > 1:
            fit = _over_subregions(data, region, rng, near)
        else:
            fit = _in_subregion(data, next(region.subregions()), rng, near, floor, most, ceiling)
        if not math.isfinite(fit.log_likelihood):
            return fit
        subregion = region.subregion_at(fit.z)
        if near is None and region.constraints is None:
            held = data.fix(subregion.fixed)
            modes = partial(with_reflections, held, region.box, fit.peaks[0], fit.equivalent_modes)
            fit = replace(fit, _modes=Lazy(modes))
        return _past_prior_bounds(data, subregion, rng, fit, floor, near)


def _with_poles(
    data: Subset,
    region: Region,
    rng: np.random.Generator,
    near: Supremum | None,
    floor: float,
    most: int,
    ceiling: float,
) -> Supremum:
    """Add its poles to a region.

    Validity: a search stays on the side of a pole that has the likelihood's peak. The likelihood
    falls away from there, so the members on the other side are no likelier than the pole's best.
    """
    fit = supremum(data, replace(region, poles=()), rng, near, floor, most, ceiling)
    for pole in region.poles:
        if fit.log_likelihood < math.inf:
            at_pole = supremum(data, pole, rng, near, max(floor, fit.log_likelihood), most, ceiling)
            fit = max(fit, at_pole, key=lambda each: each.log_likelihood)
    return fit


def suprema(
    subsets: Sequence[Subset], region: Region, rngs: Sequence[np.random.Generator], near: Supremum
) -> list[Supremum | None]:
    """Do the same for many sets of rows, with their local fits made together.

    That serves where the likelihood has one peak, or `near` found only one and the rows are
    plentiful. None stands for a set that needs `supremum`.
    """
    found: list[Supremum | None] = [None] * len(subsets)
    likelihood = subsets[0].likelihood
    is_plain = region.constraints is None and not region.discontinuities
    if not (is_plain and likelihood.has_hessians) or np.abs(near.z).max(initial=0) > SLID:
        return found
    searches = [VerifiedSearch(data, region, rng) for data, rng in zip(subsets, rngs, strict=True)]
    is_concave = is_proved(likelihood, region)
    is_regular = all(_patience(each, near) == REGULAR_PATIENCE for each in searches)
    if not (is_concave or (is_regular and not likelihood.nonlinear_in)):
        return found
    starts = np.tile(near.z, (len(searches), 1))
    peaks = together.climb([each.data for each in searches], starts, region.box)
    reached = {}
    for i, (search, peak) in enumerate(zip(searches, peaks, strict=True)):
        if peak is not None and not may_be_unbounded(subsets[i], region):
            search.shared = True
            search.record(peak)
            reached[i] = search
    with np.errstate(all="ignore"):
        if not is_concave:
            if (initial := likelihood.parameters.initial) is not None:
                for search in reached.values():
                    search.local_fit(initial)
            is_only = together.find_nothing_new(list(reached.values()), REGULAR_PATIENCE)
            reached = dict(itertools.compress(reached.items(), is_only))
        for i, search in reached.items():
            if search.best.verified and not is_degenerate(search.data, search.best):
                fit = _at_best(search)
                found[i] = _past_prior_bounds(subsets[i], region, rngs[i], fit, -math.inf, near)
    return found


def is_proved(likelihood: Likelihood, region: Region) -> bool:
    """Tell whether a verified peak is sure to be the highest, with no search for others."""
    integers = [j for j, jumps in region.discontinuities.items() if jumps is None]
    enumerated = not np.delete(region.box.free, integers).any()
    return enumerated or (likelihood.one_peak and region.convex)


def _in_subregion(
    data: Subset,
    subregion: Region,
    rng: np.random.Generator,
    near: Supremum | None,
    floor: float,
    most: int = MAX_STARTS,
    ceiling: float = math.inf,
) -> Supremum:
    search = VerifiedSearch(data, subregion, rng, floor=floor)
    search.ceiling, search.budget = ceiling, search.starts.budget
    try:
        return _searched(search, near, most)
    except HighEnough as passed:
        return Supremum(math.inf, passed.args, math.inf, data.size, search.n_starts, 1)


def _searched(search: VerifiedSearch, near: Supremum | None, most: int) -> Supremum:
    if near is None:
        search.local_fit(search.base)
    else:
        search.fit_from_peaks(near.peaks, near.n_rows)
        # Validity: from a peak that had run off on other rows, a climb may not find the way back.
        if np.abs(search.best.z - search.base).max(initial=0) > SLID:
            search.local_fit(search.base)
    initial = search.data.likelihood.parameters.initial
    if initial is not None and not search.is_settled:
        search.local_fit(initial)
    _check_kink(search)
    if near is None and is_degenerate(search.data, search.best):
        search.explore(8, most=24)  # With a floor under the density, a spike may be a poor fit.
    settled = search.is_settled or search.explore(_patience(search, near), most)
    best = search.best
    unbounded = is_degenerate(search.data, best)
    # A value that could not be computed is unknown. To call it -inf would be infinite evidence.
    known = best.verified and not (best.value == -math.inf and search.data.fails(best.z))
    if not unbounded and not (known and settled):
        raise NullFitError(_failure(search))
    fit = _at_best(search)
    return replace(fit, log_likelihood=math.inf) if unbounded else fit


def _at_best(search: VerifiedSearch) -> Supremum:
    """Add to the best value what may be left to gain, and a bound on its rounding error."""
    best = search.best
    slack = best.gap + search.data.shortfall(best.z) if math.isfinite(best.value) else 0.0
    counts = search.data.size, search.n_starts, len(search.peaks)
    modes = Lazy[Sequence[LocalMaximum]](tied_modes(search).copy)
    return Supremum(best.value + slack, search.highest(4), slack, *counts, _modes=modes)


def _check_kink(search: VerifiedSearch) -> None:
    """Refuse at once a peak that no number of further starts could verify."""
    size = int(search.region.box.free.sum())
    likelihood = search.data.likelihood
    rough = likelihood.kinked or search.problem.has_edge
    stalled = math.isfinite(search.best.value) and not search.best.verified
    if (
        rough
        and stalled
        and size > ellipsoid.MAX_PARAMETERS
        and not is_degenerate(search.data, search.best)
    ):
        raise NullFitError(
            f"The null's maximum lies at a kink or on the edge of a support, with {size} free "
            f"parameters, past the limit of {ellipsoid.MAX_PARAMETERS} for verifying one there. "
            "Use a smooth distribution, such as StudentT or Logistic in place of Laplace."
        )


def _past_prior_bounds(
    data: Subset,
    subregion: Region,
    rng: np.random.Generator,
    fit: Supremum,
    floor: float,
    near: Supremum | None,
) -> Supremum:
    if not subregion.prior_bounds:
        return fit

    def maximise(wider: Region, start: np.ndarray) -> LocalMaximum | None:
        if may_be_unbounded(data, wider):
            return None
        search = VerifiedSearch(data, wider, rng, floor=floor)
        search.local_fit(start)
        peak = search.best
        if is_degenerate(search.data, peak) or (
            peak.value == -math.inf and not search.data.fails(start)
        ):
            return None
        found = _in_subregion(data, wider, rng, replace(fit, peaks=[peak], n_rows=data.size), floor)
        if found.log_likelihood < math.inf:
            return replace(found.peaks[0], gap=found.slack)
        # A mixture has spikes wherever its floor is gone. The peak that was pressing still counts.
        return peak if peak.verified else None

    if is_proved(data.likelihood, subregion):
        lifted = prior_bounds.lifted(data, subregion, fit.peaks[0], maximise)
    else:
        lifted = prior_bounds.highest(
            data, subregion, fit.peaks, maximise, near.lifted if near else None
        )
    if not lifted.passed:
        return fit
    value = max(lifted.peak.value + lifted.peak.gap, fit.log_likelihood)
    return replace(fit, log_likelihood=value, slack=lifted.peak.gap, lifted=lifted)


def _over_subregions(
    data: Subset, region: Region, rng: np.random.Generator, near: Supremum | None
) -> Supremum:
    """Climb in every cell, and search in full wherever one climb may not be enough."""
    check_enumerable(region)
    subregions = list(region.subregions())
    one_peak = is_proved(data.likelihood, region)
    start = (
        reachable(data, subregions[len(subregions) // 2].as_written(), rng)
        if near is None
        else near.peaks[0]
    )
    shared = near or Supremum(start.value, [start], 0.0, data.size, 1, 2)
    peaks = rough_peaks(data, subregions, start.z, rng)
    fits: dict[int, Supremum] = {}

    def search(i: int) -> bool:
        """Search one cell, and tell whether that beat its climb."""
        starts = replace(shared, peaks=[peaks[i], *shared.peaks], n_rows=data.size)
        fits[i] = _in_subregion(data, subregions[i], rng, starts, -math.inf)
        return fits[i].peaks[0].value > peaks[i].value + SAME

    def sweep_back(origin: np.ndarray) -> None:
        again = rough_peaks(data, subregions[::-1], origin, rng)[::-1]
        peaks[:] = [
            max(pair, key=lambda peak: peak.value) for pair in zip(peaks, again, strict=True)
        ]

    if not one_peak and len(subregions) > FEW_SUBREGIONS:
        sweep_back(max(peaks, key=lambda peak: peak.value).z)
    for i, peak in enumerate(peaks):
        # A climb that failed says nothing about its cell.
        failed = peak.value == -math.inf and data.fix(region.fixed).fails(peak.z)
        if failed or peak.gap == math.inf or (not one_peak and len(subregions) <= FEW_SUBREGIONS):
            search(i)
    while True:
        ranked = sorted(range(len(subregions)), key=lambda i: -peaks[i].value)
        highest = max((fit.log_likelihood for fit in fits.values()), default=-math.inf)
        rivals = [i for i in ranked if peaks[i].value > highest + ROUGH]
        waiting = [i for i in dict.fromkeys(ranked[:CONTENDERS] + rivals) if i not in fits]
        if not waiting or highest == math.inf:
            break
        # A peak that one cell's climb missed is likely to have been missed in the others.
        for i in [i for i in waiting[:CONTENDERS] if search(i) and not one_peak]:
            sweep_back(fits[i].z)
    if near is None:
        _check_frequency(data, region, np.array([peak.value for peak in peaks]))
    best = max(fits.values(), key=lambda fit: fit.log_likelihood)
    return replace(best, n_starts=len(subregions) + sum(fit.n_starts for fit in fits.values()))


def _check_frequency(data: Subset, region: Region, values: np.ndarray) -> None:
    """Refuse a frequency with no upper limit, unless one stands out among those scanned."""
    parameters = data.likelihood.parameters
    for j in parameters.open_ended:
        stands_out = (
            values.max() - np.quantile(values, 0.8, method="lower") > math.log(len(values)) + 3
        )
        if region.box.free[j] and np.ptp(values) > SAME and not stands_out:
            name = next(n for n, v in parameters.variables.items() if j < v.unconstrained.stop)
            raise NullFitError(
                f"The null's maximum likelihood could not be established: `{name}` sets a "
                "frequency with no upper limit, so the likelihood has too many peaks to scan, and "
                "none stands out. Give it a bounded prior, such as a Uniform."
            )


def _patience(search: VerifiedSearch, near: Supremum | None) -> int:
    if near is None:
        return EDGE_PATIENCE if search.problem.has_edge else PATIENCE
    plentiful = search.data.size >= PLENTIFUL * search.region.dimension
    if near.n_peaks == 1 and plentiful and not search.starts.has_labels:
        return REGULAR_EDGE_PATIENCE if search.problem.has_edge else REGULAR_PATIENCE
    return SHARED_PATIENCE


def _failure(search: VerifiedSearch) -> str:
    best = search.best
    if best.value == -math.inf and search.data.fails(best.z):
        cause = (
            "its likelihood could not be computed: it was infinite or undefined at every start. "
            "Look for "
            "0 / 0, the log or root of a negative number, or an outcome at which the density has "
            "a pole. For a limit, pass the limiting model as the null"
        )
    elif best.value == -math.inf and search.region.constraints is not None:
        cause = (
            "no parameters were found that satisfy it. Check that its values are ones that the "
            "variables can take together"
        )
    elif best.value == -math.inf:
        cause = (
            "its likelihood was zero or undefined at every start. Check the data against the "
            "distribution's support, and the model for logs or roots of negative numbers"
        )
    elif best.verified:
        cause = (
            f"its likelihood has too many peaks ({len(search.peaks)} from {search.n_starts} "
            "starts) to be sure of the highest. Narrow the parameter that causes them, such as a "
            "frequency, with a bounded prior"
        )
    else:
        cause = (
            f"the best fit stopped at a log-likelihood of {best.value:.6g} without reaching a "
            "peak. Look for a jump in the likelihood, or a parameter that the rows cannot pin down"
        )
    return f"The null's maximum likelihood could not be established: {cause}."
