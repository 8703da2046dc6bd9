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

from pymc_universal._fit.tuning import LOOSE
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._likelihood.region import Region
from pymc_universal._likelihood.stack import Stack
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
        """Return the entries' values at a fit, and their gradients: (n_entries, n_params)."""
        z, fixed = fit.z, fit.fixed
        if self.quantity is not None:
            slopes = [self.quantity.gradient(z, fixed, i) for i in self.positions]
            return self.quantity.values(z, fixed)[self.positions], np.nan_to_num(slopes)
        variable = parameters.variables[self.name]
        places = variable.natural.start + self.positions
        here = parameters.natural(z, fixed)[places]
        step = np.where(parameters.is_log_scale, 1e-4, 1 + abs(z))
        own = variable.unconstrained.start + self.positions
        slopes = (parameters.natural(z + step, fixed)[places] - here) / step[own]
        return here, np.eye(len(z))[own] * slopes[:, None]


@dataclass(frozen=True)
class _Aim:
    """What one term is to do in each batch of its path.

    Attributes
    ----------
    steps : list of numpy.ndarray
        The step from the null's point to the numerator's. Each has shape (n_params,).
    origins : list of numpy.ndarray
        The null's point at which the term matters most.
    roots : list of numpy.ndarray
        A square root of the covariance along the null. Each has shape (n_params, n_directions).
    """

    path: int
    log_weight: float
    steps: list[np.ndarray]
    origins: list[np.ndarray]
    roots: list[np.ndarray]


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
    aims = []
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
            aims.append(_Aim(number, share, steps, origins, roots))
    return _balanced(paths, aims, Member.of(parameters, parameters.nothing_fixed()))


def toward_estimate(
    paths: Sequence[Path], tested: Sequence[Tested], log_weight: float
) -> list[Term]:
    """Step toward the past's estimate of several quantities, shrunk while that is in doubt."""
    parameters = paths[0].scored.likelihood.parameters
    aims = []
    lower, upper = (
        np.concatenate(ends) for ends in zip(*((t.lower, t.upper) for t in tested), strict=True)
    )
    for number, path in enumerate(paths):
        gaps, roots = [], []
        for fit in path.fits:
            values, slopes = map(
                np.concatenate, zip(*(t.linearised(parameters, fit) for t in tested), strict=True)
            )
            white = slopes @ fit.root
            excess = np.nan_to_num(values - np.clip(values, lower, upper))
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
            aims.append(_Aim(number, share, steps, origins, roots))
    return _balanced(paths, aims, Member.of(parameters, parameters.nothing_fixed()))


def off_boundary(
    paths: Sequence[Path], region: Region, prior: Prior, log_weight: float
) -> list[Term]:
    """Step from the null's fit to the model's, since no standard error holds on a boundary."""
    likelihood = paths[0].scored.likelihood
    member = Member.of(likelihood.parameters, region.fixed)
    aims = []
    for number, path in enumerate(paths):
        steps = []
        origins = []
        roots = []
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
        aims.append(_Aim(number, share, steps, origins, roots))
    return _balanced(paths, aims, member)


def _null_mode(past: Subset, region: Region, prior: Prior, start: np.ndarray) -> LocalMaximum:
    # The prior may be 0 on the boundary, so it is not told of the fixed values.
    log_prior = prior.given(past, jacobian=True)
    null = past.fix(region.fixed)

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), (penalty, slope, _) = null(z), log_prior(z)
        total = value + float(penalty)
        return (total if total < math.inf else -math.inf), gradient + slope

    return ascend(Problem(objective, region.box), start, rough=LOOSE, rounds=10)


def _balanced(paths: Sequence[Path], aims: Sequence[_Aim], member: Member) -> list[Term]:
    """Return terms that take these steps, each adjusted to cancel the slope along the null."""
    offsets = np.zeros((len(aims), len(paths[0].fits), len(member.held)))
    for k in range(offsets.shape[1]):
        slopes = _slopes_left(paths, aims, member, offsets[:, :k])
        for aim, own, slope in zip(aims, offsets, slopes, strict=True):
            fit = paths[aim.path].fits[k]
            root = aim.roots[k]
            # The rest of the units share the work, and their information is in proportion.
            white = np.nan_to_num(slope @ root, posinf=0, neginf=0) / (1 - fit.share)
            own[k] = aim.steps[k] + root @ white * fit.reliability
    terms = []
    for (aim, own), (lean, weight) in itertools.product(
        zip(aims, offsets, strict=True), LEANS.items()
    ):
        leans = lean * np.array([fit.reliability**2 for fit in paths[aim.path].fits])
        moved = own + leans[:, None] * aim.origins
        terms.append(Term(aim.path, aim.log_weight + math.log(weight), 1 - leans, moved))
    return terms


def _slopes_left(
    paths: Sequence[Path], aims: Sequence[_Aim], member: Member, offsets: np.ndarray
) -> np.ndarray:
    """Return the gradient of each term's log so far, plus what the later rows are expected to add.

    `offsets` has shape (n_aims, n_earlier_batches, n_params), and the result (n_aims, n_params).
    """
    k = offsets.shape[1]
    parts = []
    for i, aim in enumerate(aims):
        path = paths[aim.path]
        ahead = path.fits[k].ahead
        parts += [(i, 1.0, *pair) for pair in zip(path.batches, offsets[i], strict=False)]
        parts += [(i, 1 / len(ahead), rows, aim.steps[k]) for rows in ahead]
    total = np.zeros((len(aims), offsets.shape[2]))
    if not parts:
        return total
    owners, weights, subsets, steps = map(list, zip(*parts, strict=True))
    nulls = subsets
    if member.held.any():
        nulls = [s.fix(np.where(np.isnan(member.fixed), s.fixed, member.fixed)) for s in subsets]
    origins = np.array([aims[i].origins[k] for i in owners])
    points, rates = member.moved(np.ones(1), np.array(steps), origins)
    moved, unmoved = np.split(Stack(subsets + nulls)(np.vstack([points, origins]))[1], 2)
    np.add.at(total, owners, np.array(weights)[:, None] * (rates * moved - unmoved))
    return total
