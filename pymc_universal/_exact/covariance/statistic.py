"""The t statistic of a quick REML fit, as one fixed function of the residuals.

The fit takes the best point of a lattice of φ, and one step of Fisher scoring from it. In a
balanced design that step gives the analysis of variance, from any point. The lattice is fixed by
the design, so observed and simulated residuals go through the very same function. Nothing here
bears on validity: a poor fit only widens the interval.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special
from scipy.stats import qmc

from pymc_universal._exact.covariance.model import NormalModel, OtherStructure, Rows

LATTICE_SIZES = (1, 16, 64, 128)  # by the number of coordinates that vary
REACH = 4.5  # of the lattice, in the log of a scale
#: The share of a lattice point's variance below which a scoring step may not take it. Where the
#: scale is known the step only raises it, as in Hartung and Knapp's modified interval.
LEAST_VARIANCE = 0.3
STEP = 1e-5  # over which the covariance's slopes are measured
SCAN = np.arange(-24.0, 25.0, 1.5)  # logs of a scale, among which it is matched with the others


class Covariance:
    """One member's covariance, from its Cholesky factor.

    Attributes
    ----------
    root, whitener : numpy.ndarray
        The residuals' own factor, and its inverse. Shape (n_residuals, n_residuals).
    regression : numpy.ndarray
        From whitened residuals to the mean error of the fit. Shape (n_fitted, n_residuals).
    error_root : numpy.ndarray
        The factor of the fit's covariance given the residuals. Shape (n_fitted, n_fitted).
    log_determinant : float
        That of `root`, with each coordinate counted by its multiplicity.
    """

    def __init__(self, factor: np.ndarray, multiplicities: np.ndarray) -> None:
        size = len(multiplicities)
        self.factor, self.multiplicities = factor, multiplicities
        self.root = factor[:size, :size]
        self.regression, self.error_root = factor[size:, :size], factor[size:, size:]
        self.whitener = linalg.solve_triangular(self.root, np.eye(size), lower=True)
        self.log_determinant = multiplicities @ np.log(self.root.diagonal())

    def log_density(self, residuals: np.ndarray, is_scaled: bool) -> np.ndarray:
        """Return the REML log-likelihood of each row of `residuals`, up to a constant.

        If `is_scaled`, it is that of their direction alone.
        """
        white = residuals @ self.whitener.T
        squares = np.einsum("...i,...i->...", white, white)
        deviance = self.multiplicities.sum() * np.log(squares) if is_scaled else squares
        return -deviance / 2 - self.log_determinant


@dataclass(frozen=True)
class Fits:
    """The fits to some sets of residuals, which lie along the first axis.

    Attributes
    ----------
    chosen, mean_squares : numpy.ndarray
        The lattice point, and the mean square of the residuals that it whitens.
    corrections : numpy.ndarray
        What generalised least squares takes from the plain fit. Shape (n_sets, n_fitted).
    steps : numpy.ndarray
        The scoring steps. Shape (n_sets, n_tangents).
    """

    chosen: np.ndarray
    mean_squares: np.ndarray
    corrections: np.ndarray
    steps: np.ndarray


class Lattice:
    """The points from which the fits start.

    Attributes
    ----------
    centre, units : numpy.ndarray
        The coordinates of φ at which its variances are alike, and a step along each that changes
        the covariance about as much as adding 1 to a log scale does.
    is_scaled : bool
        Whether φ can multiply the whole covariance by any number.
    free : numpy.ndarray
        Marks the coordinates that reach every covariance, up to that number.
    """

    def __init__(self, model: NormalModel) -> None:
        self.model = model
        self.centre, self.units, self._is_varied = _centre_and_units(model.rows)
        self._scoring: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        # The scan leaves correlations at 0, where the model may have fewer tangents.
        generic = self.centre + self.units * model.rows.variances.arbitrary(0) / 2
        tangents = self._tangents(generic)
        n_residuals = len(model.multiplicities)
        counts = np.r_[model.multiplicities, np.ones(model.n_fitted)]
        weighted = tangents * np.sqrt(counts)
        whole = weighted.reshape(len(tangents), -1)
        seen = weighted[:, :n_residuals, :n_residuals].reshape(len(tangents), -1)
        norms = np.linalg.norm(whole, axis=1)
        units = np.where(norms > 0, norms, 1.0)[:, None]
        if np.linalg.matrix_rank(seen / units, 1e-4) < np.linalg.matrix_rank(whole / units, 1e-4):
            raise OtherStructure  # The residuals say nothing of some variance that matters.
        identity = np.diag(np.sqrt(counts)).ravel()
        shares = np.linalg.lstsq((whole / units).T, identity, rcond=1e-4)[0]
        missed = np.linalg.norm(identity - shares @ (whole / units))
        self.is_scaled = bool(missed < 1e-3)
        self.free = np.ones(len(tangents), dtype=bool)
        self.free[np.abs(shares).argmax()] = not self.is_scaled

    def covariance(self, x: np.ndarray) -> Covariance | None:
        """Return the covariance at some coordinates of φ, if it has the model's structure."""
        factor = self.model.factor(self.model.rows.natural(x))
        return None if factor is None else Covariance(factor, self.model.multiplicities)

    def _tangents(self, x: np.ndarray) -> np.ndarray:
        """Return the whitened covariance's slope along each coordinate. Shape (n_x, size, size)."""
        steps = STEP * self.units[:, None] * np.eye(len(x))
        here, *ahead = (self.model.factor(self.model.rows.natural(at)) for at in (x, *(x + steps)))
        if here is None or any(each is None for each in ahead):
            raise OtherStructure
        changes = np.array([linalg.solve_triangular(here, e - here, lower=True) for e in ahead])
        return (changes + changes.mT + changes @ changes.mT) / STEP

    @cached_property
    def points(self) -> list[tuple[np.ndarray, Covariance]]:
        """The coordinates and the covariance of each point. They lie closest near the centre."""
        varied = self.free & self._is_varied
        size = LATTICE_SIZES[min(varied.sum(), len(LATTICE_SIZES) - 1)]
        uniform = qmc.Sobol(max(varied.sum(), 1), scramble=False).random(size) + 0.5 / size
        points = np.tile(self.centre, (size, 1))
        offsets = REACH * np.sinh(3 * uniform - 1.5) / math.sinh(1.5)
        points[:, varied] += offsets[:, : varied.sum()] * self.units[varied]
        return [(x, found) for x in points if (found := self.covariance(x)) is not None]

    def log_mixture(self, residuals: np.ndarray) -> float:
        """Return the log of the points' mean density, which is the numerator of an e-value."""
        logs = [each.log_density(residuals, self.is_scaled) for _, each in self.points]
        return float(special.logsumexp(logs)) - math.log(len(logs))

    def _scoring_at(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a point's tangents, for residuals and fit, and their inverse information."""
        if number not in self._scoring:
            multiplicities = self.model.multiplicities
            size = len(multiplicities)
            tangents = self._tangents(self.points[number][0])
            if self.is_scaled:
                # Validity: with this tangent the statistic is the same at every scale.
                tangents = np.r_[tangents[self.free], np.eye(tangents.shape[1])[None]]
            seen = tangents[:, :size, :size]
            information = np.einsum("jab,kab->jk", seen * multiplicities, seen)
            norms = np.sqrt(np.maximum(information.diagonal(), 1e-14))
            scales = np.outer(norms, norms)
            inverse = np.linalg.pinv(information / scales, 1e-8, hermitian=True) / scales
            self._scoring[number] = seen.copy(), tangents[:, size:, size:].copy(), inverse
        return self._scoring[number]

    def fit(self, residuals: np.ndarray) -> Fits:
        """Fit each row of `residuals`, which has shape (n_sets, n_residuals)."""
        multiplicities = self.model.multiplicities
        logs = [each.log_density(residuals, self.is_scaled) for _, each in self.points]
        chosen = np.argmax(logs, axis=0)
        mean_squares = np.ones(len(chosen))
        corrections = np.empty((len(chosen), self.model.n_fitted))
        steps = np.empty((len(chosen), len(self.centre)))
        for number in np.unique(chosen):
            sets, covariance = chosen == number, self.points[number][1]
            seen, _, inverse = self._scoring_at(number)
            white = residuals[sets] @ covariance.whitener.T
            corrections[sets] = white @ covariance.regression.T
            if self.is_scaled:
                mean_squares[sets] = np.sum(white**2, axis=1) / multiplicities.sum()
            squares = np.einsum("jsa,sa->sj", white @ seen, white) / mean_squares[sets, None]
            steps[sets] = (squares - seen.diagonal(axis1=1, axis2=2) @ multiplicities) @ inverse
        return Fits(chosen, mean_squares, corrections, steps)

    def errors(self, fits: Fits, contrast: np.ndarray) -> np.ndarray:
        """Return each fit's standard error for a contrast of shape (n_fitted,)."""
        variances = np.empty(len(fits.chosen))
        for number in np.unique(fits.chosen):
            sets = fits.chosen == number
            loadings = contrast @ self.points[number][1].error_root
            plain = loadings @ loadings
            stepped = plain + fits.steps[sets] @ (self._scoring_at(number)[1] @ loadings @ loadings)
            variances[sets] = np.maximum(stepped, (LEAST_VARIANCE if self.is_scaled else 1) * plain)
        return np.sqrt(variances * fits.mean_squares)


@np.errstate(all="ignore")
def _centre_and_units(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move each log scale to where it gives half of the outcomes' variance, whatever its units.

    Return too the coordinates' units, and a mask of those that the lattice is to vary.
    """
    variances = rows.variances

    def log_variances(x: np.ndarray) -> np.ndarray:
        scale, loadings = rows.covariance(rows.natural(x))
        return np.log(scale**2 + loadings.power(2).sum(axis=1))

    centre, units = np.zeros(variances.size), np.ones(variances.size)
    is_linear = np.zeros(variances.size, dtype=bool)
    for j, axis in enumerate(np.eye(variances.size)):
        scanned = np.array([log_variances(centre + value * axis) for value in SCAN])
        changes = np.diff(scanned, axis=0) / (SCAN[1] - SCAN[0])
        rises = np.nan_to_num(np.quantile(np.abs(changes), 0.9, axis=1, method="higher"))
        is_saturating = min(rises[0], rises[-1]) < rises.max() / 20 < max(rises[0], rises[-1]) / 2
        if is_saturating:
            centre[j] = SCAN[np.abs(rises - rises.max() / 2).argmin()] + (SCAN[1] - SCAN[0]) / 2
        elif variances.places[j] < 0:
            is_linear[j] = True
        elif not variances.is_bounded[j]:
            steepest = np.abs(log_variances(centre + STEP * axis) - log_variances(centre)).max()
            units[j] = 2 * STEP / steepest if steepest > 0 else 1.0
    # An entry below a Cholesky diagonal is about as large as the scales beside it.
    is_joint_scale = (variances.places < 0) & ~is_linear
    if is_joint_scale.any():
        units[is_linear] = np.exp(centre[is_joint_scale].mean())
    return centre, units, ~is_linear
