"""Where each numerator stands, beside the null's point. This bears on power, never on validity.

A numerator takes a step off the null, with the nuisance parameters moving just enough to keep the
step orthogonal to them. Its ratio then hardly depends on them, and its infimum costs little.
Whatever dependence the earlier batches have left is cancelled in the later ones.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_universal._fit.tolerances import LOOSE
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.region import Quantity, Region
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import LocalMaximum, Problem
from pymc_universal._universal.paths import PastFit, Path
from pymc_universal._universal.ratio import Member, Term

#: Standard errors that a step along one quantity takes, and the weight of each length.
LENGTHS = {3.0: 0.9, 6.0: 0.1}
#: For several quantities: the chi-squared that a step is tuned to, and the weight of each.
CHI_SQUARED = {14.0: 0.85, math.inf: 0.15}
#: How far a numerator leans from the null's point toward the past's fit, and the weight of each.
#: Leaning costs a little near the data and gains much far from them, which keeps the infimum near.
LEANS = {0.0: 0.75, 0.2: 0.25}


@dataclass(frozen=True)
class Tested:
    """Some entries of a variable, and the null's bounds on them."""

    name: str
    positions: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    #: The variable as a function, unless each of its entries is one coordinate of `z`.
    quantity: Quantity | None

    def linearised(self, parameters: Parameters, fit: PastFit) -> tuple[np.ndarray, np.ndarray]:
        """Return the entries' values at a fit, and their gradients, one a line."""
        z, fixed = fit.z, fit.fixed
        if self.quantity is not None:
            slopes = [self.quantity.gradient(z, fixed, i) for i in self.positions]
            return self.quantity.values(z, fixed)[self.positions], np.nan_to_num(slopes)
        variable = parameters.variables[self.name]
        places = variable.natural.start + self.positions
        here, step = (
            parameters.natural(z, fixed)[places],
            np.where(parameters.is_log_scale, 1e-4, 1 + abs(z)),
        )
        own = variable.unconstrained.start + self.positions
        slopes = (parameters.natural(z + step, fixed)[places] - here) / step[own]
        return here, np.eye(len(z))[own] * slopes[:, None]


def against(
    paths: Sequence[Path],
    tested: Sequence[Tested],
    region: Region,
    prior: Prior,
    log_weight: float,
    lengths: Mapping[float, float] = LENGTHS,
) -> list[Term]:
    """Return the terms that suit a null. Their weights sum to `exp(log_weight)`."""
    first, *others = tested
    if Member.of(paths[0].scored.likelihood.parameters, region.fixed).on_boundary:
        return off_boundary(paths, region, prior, log_weight)
    if others or len(first.positions) > 1:
        return toward_estimate(paths, tested, log_weight)
    signs = [
        sign for sign, end in ((1, first.upper[0]), (-1, first.lower[0])) if math.isfinite(end)
    ]
    return along(paths, first, signs, log_weight, lengths)


def direction(tested: Tested, parameters: Parameters, fit: PastFit) -> np.ndarray:
    """Return the way in which one quantity rises fastest, as a unit vector in standard errors."""
    white = tested.linearised(parameters, fit)[1][0] @ fit.root
    return white / (np.linalg.norm(white) or 1.0)


def along(
    paths: Sequence[Path],
    tested: Tested,
    signs: Sequence[int],
    log_weight: float,
    lengths: Mapping[float, float] = LENGTHS,
) -> list[Term]:
    """Step a few standard errors along one quantity. These terms serve for any null value of it."""
    parameters = paths[0].scored.likelihood.parameters
    member, terms = Member.of(parameters, parameters.nothing_fixed()), []
    for number, path in enumerate(paths):
        directions, roots = [], []
        for fit in path.fits:
            white = direction(tested, parameters, fit)
            directions.append(fit.root @ white * fit.stretch)
            roots.append(fit.root - np.outer(fit.root @ white, white))
        for sign, (length, weight) in itertools.product(signs, lengths.items()):
            steps = [sign * length * each for each in directions]
            # The term matters when the null is about one step from the data.
            origins = [fit.z - step for fit, step in zip(path.fits, steps, strict=True)]
            steps = [
                step * math.sqrt(fit.reliability)
                for fit, step in zip(path.fits, steps, strict=True)
            ]
            share = log_weight + math.log(weight / len(signs) / len(paths))
            terms += _balanced(number, path, share, member, steps, origins, roots)
    return terms


def toward_estimate(
    paths: Sequence[Path], tested: Sequence[Tested], log_weight: float
) -> list[Term]:
    """Step toward the past's estimate of several quantities, shrunk while that is in doubt."""
    parameters = paths[0].scored.likelihood.parameters
    member, terms = Member.of(parameters, parameters.nothing_fixed()), []
    lower, upper = (
        np.concatenate(ends) for ends in zip(*((t.lower, t.upper) for t in tested), strict=True)
    )
    for number, path in enumerate(paths):
        gaps, roots = [], []
        for fit in path.fits:
            values, slopes = map(
                np.concatenate, zip(*(t.linearised(parameters, fit) for t in tested), strict=True)
            )
            white, excess = slopes @ fit.root, np.nan_to_num(values - np.clip(values, lower, upper))
            errors = np.linalg.norm(white, axis=1) + 1e-300
            inverse = np.linalg.pinv(white / errors[:, None], rcond=1e-6)
            gaps.append(fit.root @ inverse @ (excess / errors))
            roots.append(fit.root - fit.root @ inverse @ (white / errors[:, None]))
        origins = [fit.z - gap for fit, gap in zip(path.fits, gaps, strict=True)]
        for size, weight in CHI_SQUARED.items():
            steps = [
                gap * fit.reliability / (1 + len(lower) / (size * fit.share))
                for fit, gap in zip(path.fits, gaps, strict=True)
            ]
            share = log_weight + math.log(weight / len(paths))
            terms += _balanced(number, path, share, member, steps, origins, roots)
    return terms


def off_boundary(
    paths: Sequence[Path], region: Region, prior: Prior, log_weight: float
) -> list[Term]:
    """Step from the null's fit to the model's, since no standard error holds on a boundary."""
    likelihood = paths[0].scored.likelihood
    member, terms = Member.of(likelihood.parameters, region.fixed), []
    for number, path in enumerate(paths):
        steps, origins, roots = [], [], []
        for fit, units in zip(path.fits, path.past_units, strict=True):
            mode = _null_mode(likelihood.on(units), region, prior, fit.z)
            origins.append(np.where(member.held, member.anchor, mode.z))
            steps.append(fit.z - origins[-1])
            roots.append(
                np.zeros((len(fit.z), 0))
                if mode.basis is None
                else mode.basis * math.sqrt(fit.share)
            )
        share = log_weight - math.log(len(paths))
        terms += _balanced(number, path, share, member, steps, origins, roots)
    return terms


def _null_mode(past: Subset, region: Region, prior: Prior, start: np.ndarray) -> LocalMaximum:
    # The prior may be 0 on the boundary, so it is not told of the fixed values.
    log_prior, null = prior.given(past, jacobian=True), past.fix(region.fixed)

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), (penalty, slope, _) = null(z), log_prior(z)
        total = value + float(penalty)
        return (total if total < math.inf else -math.inf), gradient + slope

    return ascend(Problem(objective, region.box), start, rough=LOOSE, rounds=10)


def _balanced(
    number: int,
    path: Path,
    log_weight: float,
    member: Member,
    steps: Sequence[np.ndarray],
    origins: Sequence[np.ndarray],
    roots: Sequence[np.ndarray],
) -> list[Term]:
    """Return terms that take these steps, each adjusted to cancel the slope along the null."""

    def slope(rows: Subset, step: np.ndarray, origin: np.ndarray) -> np.ndarray:
        null = (
            rows.fix(np.where(np.isnan(member.fixed), rows.fixed, member.fixed))
            if member.held.any()
            else rows
        )
        point, rates = member.moved(np.ones(1), step, origin)
        return rates * rows(point)[1] - null(origin)[1]

    offsets: list[np.ndarray] = []
    for fit, step, origin, root in zip(path.fits, steps, origins, roots, strict=True):
        left = sum(map(slope, path.batches, offsets, itertools.repeat(origin)), 0 * step)
        for rows in fit.ahead:
            left += slope(rows, step, origin) / len(fit.ahead)
        # The rest of the units share the work, and their information is in proportion.
        white = np.nan_to_num(left @ root, posinf=0, neginf=0) / (1 - fit.share)
        offsets.append(step + root @ white * fit.reliability)
    terms = []
    for lean, weight in LEANS.items():
        leans = lean * np.array([fit.reliability**2 for fit in path.fits])
        moved = np.array(offsets) + leans[:, None] * origins
        terms.append(Term(number, log_weight + math.log(weight), 1 - leans, moved))
    return terms
