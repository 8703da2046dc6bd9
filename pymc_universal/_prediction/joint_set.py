"""A joint confidence set for a few parameters: the likelihood's level set, with a valid cutoff.

The rows are dealt into K folds. Each fold in turn is D1, and gives a density for the parameters.
Averaging the likelihood of the other rows, D0, over that density gives a numerator M, and
M / L(D0; θ) is an e-value against θ. So is the geometric mean over the folds, which is at most the
arithmetic one, and whose denominator is L(θ) ** (1 - 1 / K). The values that it does not reject are
therefore those at which the likelihood of all the rows passes a cutoff.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, special, stats

from pymc_universal._core import evalues
from pymc_universal._core.seeds import ESTIMATE, SPLITS, seeded_rng
from pymc_universal._core.splits import Subsample
from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.tuning import LOOSE
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.region import Region, restrict
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.full_fits import fit_all_rows
from pymc_universal._optimize.local import maximise
from pymc_universal._optimize.problem import LocalMaximum
from pymc_universal._prediction.tolerances import MAX_PARAMETERS
from pymc_universal._split.design import by_trial

N_FOLDS, N_DEALS = 3, 4  # the e-values of the deals are averaged
N_DRAWS, MAX_MODES = 400, 6  # the numerators are estimated from this many draws about each mode
DEGREES = 5  # of the Student-t densities for the parameters
STEP = 1e-3  # standard errors, over which a change of coordinates is linearised


def applies(likelihood: Likelihood) -> bool:
    """Tell whether the rows are independent, and a search by gradients can cover the set."""
    parameters = likelihood.parameters
    is_irregular = (
        likelihood.support_moves
        or likelihood.hard_constraints is not None
        or parameters.discontinuities
        or likelihood.on().starts().has_labels
    )
    if is_irregular or not likelihood.is_product or likelihood.n_units < N_FOLDS:
        return False
    return restrict(parameters, {}, {}).dimension <= MAX_PARAMETERS


@dataclass(frozen=True)
class Coordinates:
    """The free parameters as ``origin + unit * sinh(u)``, which is free of the priors' bounds.

    The origin is a parameter's bound, if it has one. Far from that, `u` is like a log.

    Attributes
    ----------
    region : Region
        The whole model. In its `z`, each bounded parameter is its natural value.
    origin, unit : numpy.ndarray
        Shape (n_free,).
    """

    parameters: Parameters
    region: Region
    origin: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, parameters: Parameters) -> Self:
        """Choose them from the priors alone."""
        bounded = restrict(parameters, {}, {})
        origin = np.zeros(len(parameters.base))
        unit = np.full(len(origin), 1e6)  # which leaves an unbounded parameter as it is
        for bound in sorted(bounded.prior_bounds, key=lambda each: -each.side):
            origin[bound.coordinate] = bound.value
            unit[bound.coordinate] = abs(parameters.centre[bound.place] - bound.value) / 100
        region = bounded.released(bounded.prior_bounds)
        free = region.box.free
        return cls(parameters, region, origin[free], unit[free])

    def released(self, z: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Return the region's `z` for any point of the model."""
        natural = self.parameters.natural(z, fixed)
        z = z.copy()
        for variable in self.parameters.variables.values():
            if variable.kind == "elementwise":
                is_released = np.isinf(self.region.fixed[variable.natural])
                own = z[variable.unconstrained]
                own[is_released] = natural[variable.natural][is_released]
        return z

    def u(self, z: np.ndarray) -> np.ndarray:
        """Return the coordinates of the region's `z`."""
        return np.arcsinh((z[self.region.box.free] - self.origin) / self.unit)

    def z(self, u: np.ndarray) -> np.ndarray:
        """Return the region's `z` at some coordinates."""
        z = self.parameters.base.copy()
        z[self.region.box.free] = self.origin + self.unit * np.sinh(u)
        return z

    def gradient(self, u: np.ndarray, by_z: np.ndarray) -> np.ndarray:
        """Turn a gradient along `z` into one along `u`."""
        return by_z[self.region.box.free] * self.unit * np.cosh(u)


@dataclass(frozen=True)
class Student:
    """A Student-t law for `u`, whose shape matrix is ``root @ root.T``."""

    centre: np.ndarray
    root: np.ndarray

    @classmethod
    def about(cls, peak: LocalMaximum, fixed: np.ndarray, coordinates: Coordinates) -> Self:
        """Return Laplace's approximation, with heavier tails."""
        centre = coordinates.u(coordinates.released(peak.z, fixed))
        basis = np.eye(len(peak.z)) if peak.basis is None else peak.basis
        moved = [coordinates.u(coordinates.released(peak.z + STEP * b, fixed)) for b in basis.T]
        slopes = np.nan_to_num(np.reshape(moved, (-1, len(centre))) - centre) / STEP
        covariance = slopes.T @ slopes
        errors = np.sqrt(np.diag(covariance))
        errors[errors == 0] = 1
        correlation = covariance / np.outer(errors, errors)
        np.fill_diagonal(correlation, 1 + 1e-10)
        return cls(centre, errors[:, None] * np.linalg.cholesky(correlation))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return independent draws. Shape (count, n_free)."""
        white = stats.multivariate_t(shape=np.eye(len(self.centre)), df=DEGREES).rvs(count, rng)
        return self.centre + white.reshape(count, -1) @ self.root.T

    def log_density(self, u: np.ndarray) -> np.ndarray:
        """Return the log-density at points of shape (n_points, n_free)."""
        white = linalg.solve_triangular(self.root, (u - self.centre).T, lower=True).T
        law = stats.multivariate_t(shape=np.eye(len(self.centre)), df=DEGREES)
        return law.logpdf(white) - np.log(np.diag(self.root)).sum()


@dataclass(frozen=True)
class JointSet:
    """The values of `z` at which the log-likelihood `data` is at least `cutoff`.

    Attributes
    ----------
    known : numpy.ndarray
        Points that may be in it: the best fit, any other peaks, and some draws. Shape (n, n_z).
    """

    data: Subset
    cutoff: float
    coordinates: Coordinates
    known: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, comparison: Comparison, alpha: float, seed: int) -> Self:
        """Find the cutoff, for a model of one outcome to which this `applies`."""
        comparison = by_trial(comparison, Subsample(N_DEALS), seed)
        likelihood = comparison.null.likelihood
        prior = comparison.null.model.prior()
        full_fit = fit_all_rows(comparison.null, seed)
        coordinates = Coordinates.of(likelihood.parameters)
        region = coordinates.region
        nothing = likelihood.parameters.nothing_fixed()
        data = likelihood.on().fix(region.fixed)
        peaks = [
            coordinates.released(each.z, nothing) for each in full_fit.with_equivalent_modes().peaks
        ]
        if full_fit.lifted:
            peaks.insert(0, coordinates.released(full_fit.lifted.peak.z, full_fit.lifted.fixed))

        # Validity: importance sampling is unbiased whatever rows its proposal has seen. Where terms
        # of the mean can change places, each fold may find any of the equal modes.
        rng = seeded_rng(seed, ESTIMATE, N_DEALS * N_FOLDS)
        modes = [full_fit.peaks[0], *full_fit.equivalent_modes][:MAX_MODES]
        proposals = [_fitted(likelihood.on(), prior, coordinates, rng, each.z) for each in modes]
        draws = np.vstack([each.draw(N_DRAWS, rng) for each in proposals])
        log_proposals = [each.log_density(draws) for each in proposals]
        log_weights = -special.logsumexp(log_proposals, axis=0) - math.log(N_DRAWS)
        points = [coordinates.z(u) for u in draws]
        terms = np.array([_terms(data, z) for z in points])

        (outcome,) = likelihood.outcomes
        log_numerators = np.empty((N_DEALS, N_FOLDS))
        for deal in range(N_DEALS):
            folds = seeded_rng(seed, SPLITS, deal).permutation(likelihood.n_units) % N_FOLDS
            for fold in range(N_FOLDS):
                d1 = likelihood.on(np.flatnonzero(folds == fold))
                rng = seeded_rng(seed, ESTIMATE, deal * N_FOLDS + fold)
                log_density = _fitted(d1, prior, coordinates, rng).log_density(draws)
                logs = terms[:, folds[outcome.rows] != fold].sum(axis=1) + log_density + log_weights
                log_numerators[deal, fold] = special.logsumexp(np.fmax(logs, -np.inf))
        log_numerator = evalues.log_mean(log_numerators.mean(axis=1))
        cutoff = (log_numerator + math.log(alpha)) / (1 - 1 / N_FOLDS)
        return cls(data, cutoff, coordinates, np.array([*peaks, *points]))


def _terms(data: Subset, z: np.ndarray) -> np.ndarray:
    """Return each row's log-density, or -inf for all if the point gives no distribution."""
    return np.array(data.terms(z)[0]) if data(z)[0] > -math.inf else np.full(data.size, -np.inf)


def _fitted(
    rows: Subset,
    prior: Prior,
    coordinates: Coordinates,
    rng: np.random.Generator,
    start: np.ndarray | None = None,
) -> Student:
    """Approximate the posterior given some rows, or their likelihood if the priors conflict."""
    if start is None:
        mode = posterior.modes(rows, prior, rng)[0]
    else:
        problem = rows.problem(coordinates.parameters.box)
        problem = replace(problem, objective=posterior.Posterior(rows, prior, jacobian=True))
        mode = maximise(problem, start, None, rough=LOOSE)
    fit = posterior.unless_priors_conflict(rows, mode, rng)
    if not fit.passed:
        return Student.about(fit.peak, fit.fixed, coordinates)
    region = coordinates.region
    start = coordinates.released(fit.peak.z, fit.fixed)
    peak = maximise(rows.fix(region.fixed).problem(region.box), start, None, rough=LOOSE)
    return Student.about(peak, region.fixed, coordinates)
