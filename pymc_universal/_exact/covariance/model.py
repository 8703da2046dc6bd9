"""A Normal model as `y ~ Normal(offset + X β, Σ(φ))`, in as few coordinates as hold it all.

Rows whose scales keep one ratio, whatever φ is, form a class. Within a class only the span of the
coefficients' and the effects' columns matters. The rest is noise, and enters through its sum of
squares. So a mixed model has about as many coordinates as it has effects.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from pymc_universal._exact.coordinates import Coordinates
from pymc_universal._exact.tolerances import SAME_STRUCTURE
from pymc_universal._invariant.regression import LeastSquares, project_out, span
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.moments import Moments
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.analysis.linear import LONG_STEP, slopes

MAX_COORDINATES = 400  # each member that is tried costs their cube
MAX_ENTRIES = 5_000_000  # outcomes times columns
N_PROBES = 3  # arbitrary values of φ, at which the structure is read
DENSE = 0.1  # the share of the loadings, above which a dense product is quicker

Loadings: TypeAlias = np.ndarray | sparse.csr_array


class OtherStructure(Exception):
    """The model does not have this form, or is too large."""


@dataclass(frozen=True)
class Rows:
    """The mean, the scale and the effects' loadings of each outcome, as functions of φ.

    Attributes
    ----------
    coefficients, variances : Coordinates
        The variables in β, and those in φ.
    """

    likelihood: Likelihood
    moments: Moments
    coefficients: Coordinates
    variances: Coordinates

    @cached_property
    def origin(self) -> np.ndarray:
        """The natural values at which β is 0."""
        frame, centre = self.frame, self.likelihood.parameters.centre
        return centre - frame @ (frame.T @ centre)

    @property
    def frame(self) -> np.ndarray:
        """Each coefficient's change to the natural values. Shape (n_natural, n_coefficients)."""
        if self.coefficients.frame is None:
            raise OtherStructure
        return self.coefficients.frame

    def natural(self, x: np.ndarray) -> np.ndarray:
        """Return the natural values where β is 0, and φ has the coordinates `x`."""
        return np.where(self.frame.any(axis=1), self.origin, self.variances.natural(x))

    @np.errstate(all="ignore")
    def at(self, natural: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        """Return the means and the scales. Shape (2, n_terms)."""
        likelihood = self.likelihood
        return self.moments(likelihood.outcomes, likelihood.parameters.base, natural, effects)

    @cached_property
    def _colours(self) -> tuple[np.ndarray, sparse.csr_array]:
        """Sets of effects that share no outcome, and where their changes go among the loadings.

        The sets have shape (n_sets, n_effects). Each loading holds its place among the changes of
        the means, which have shape (n_sets, n_terms).
        """
        natural = self.natural(self.variances.arbitrary(0))
        n_effects = self.moments.n_effects
        is_read = slopes(lambda effects: self.at(natural, effects)[0], np.zeros(n_effects)) != 0
        taken, colours = np.zeros(is_read.T.shape, dtype=bool), np.zeros(n_effects, dtype=int)
        for effect, column in enumerate(is_read.T):
            colours[effect] = taken[: effect + 1, column].any(axis=1).argmin()
            taken[colours[effect]] |= column
        terms, effects = np.nonzero(is_read)
        places = colours[effects] * len(is_read) + terms
        sets = np.unique(colours)[:, None] == colours
        return sets, sparse.csr_array((places, (terms, effects)), shape=is_read.shape)

    @np.errstate(all="ignore")
    def covariance(self, natural: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """Return the scales, and the loadings with shape (n_terms, n_effects)."""
        mean, scale = self.at(natural)
        sets, places = self._colours
        if not len(sets):
            return scale, sparse.csr_array(places.shape)
        outcomes, base = self.likelihood.outcomes, self.likelihood.parameters.base
        changes = (self.moments.means(outcomes, base, natural, LONG_STEP * sets) - mean) / LONG_STEP
        parts = changes.take(places.data), places.indices, places.indptr
        return scale, sparse.csr_array(parts, shape=places.shape)


@dataclass(frozen=True)
class NormalModel:
    """The model in its reduced coordinates: those of the residuals, and then those of the fit.

    The residuals owe nothing to β. The fit's coordinates are least squares, with fixed weights.

    Attributes
    ----------
    offset, weights : numpy.ndarray
        The mean where β is 0, and the scale at an arbitrary φ. Shape (n_terms,).
    design : numpy.ndarray
        X. Shape (n_terms, n_coefficients).
    classes : numpy.ndarray
        The class of each outcome. Shape (n_terms,).
    axes, axis_classes : numpy.ndarray
        Orthonormal columns, each within one class, and those classes. Shape (n_terms, n_axes).
    """

    rows: Rows
    offset: np.ndarray
    weights: np.ndarray
    design: np.ndarray
    classes: np.ndarray
    axes: np.ndarray
    axis_classes: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Read the structure, or raise `OtherStructure`. No outcome is read."""
        n_terms = sum(outcome.values.size for outcome in rows.likelihood.outcomes)
        n_columns = rows.moments.n_effects + rows.coefficients.size
        if n_columns > 2 * MAX_COORDINATES or n_terms * n_columns > MAX_ENTRIES:
            raise OtherStructure
        probes = [rows.natural(rows.variances.arbitrary(k)) for k in range(N_PROBES)]
        offset, weights = rows.at(probes[0])
        design = slopes(lambda natural: rows.at(natural)[0], probes[0], rows.frame)
        scales, loadings = zip(*map(rows.covariance, probes), strict=True)
        arrays = [offset, design, *scales, *(each.data for each in loadings)]
        if not (all(np.isfinite(each).all() for each in arrays) and np.min(scales) > 0):
            raise OtherStructure
        ratios = pd.DataFrame(np.log(np.divide(scales[1:], weights)).T.round(10))
        classes = ratios.groupby(list(ratios)).ngroup().to_numpy()
        if classes.max() >= MAX_COORDINATES:
            raise OtherStructure
        blocks = [design, *(each.toarray() for each in loadings)]
        axes, axis_classes = _axes([each / weights[:, None] for each in blocks], classes)
        model = cls(rows, offset, weights, design, classes, axes, axis_classes)
        model._check(rows.natural(rows.variances.arbitrary(N_PROBES)))
        return model

    def _check(self, natural: np.ndarray) -> None:
        """Compare with the compiled likelihood, on arbitrary outcomes at a fresh point."""
        rows = self.rows
        coefficients = self._arbitrary_coefficients
        errors = self.weights * np.cos(2.0 * np.arange(len(self.offset)))
        y = self.offset + self.design @ coefficients + errors
        likelihood = rows.likelihood.with_values(y)
        compiled = likelihood.on().fix(natural + rows.frame @ coefficients)
        factor = self.factor(natural)
        if (
            factor is None
            or self.multiplicities.sum() < 2
            or not np.allclose(flat_values(likelihood.outcomes), y, rtol=SAME_STRUCTURE, atol=0)
        ):
            raise OtherStructure
        white = linalg.solve_triangular(factor, self._reduced(errors), lower=True)
        counts = np.r_[self.multiplicities, np.ones(self.n_fitted)]
        own = -(white @ white + len(y) * np.log(2 * np.pi)) / 2
        own -= counts @ np.log(factor.diagonal()) + np.log(self.weights).sum()
        if not np.isclose(own, compiled(likelihood.parameters.base)[0], rtol=1e-6):
            raise OtherStructure

    @cached_property
    def _arbitrary_coefficients(self) -> np.ndarray:
        """Values of β with nothing special about them, each of which moves the mean a little."""
        sizes = np.abs(self.design / self.weights[:, None]).max(axis=0, initial=0)
        return np.sin(1.0 + np.arange(len(sizes))) / np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def fit(self) -> LeastSquares:
        """Least squares on the observed outcomes."""
        white = (flat_values(self.rows.likelihood.outcomes) - self.offset) / self.weights
        design = self.axes.T @ (self.design / self.weights[:, None])
        return LeastSquares(design, self.axes.T @ white, scaled=False)

    @property
    def n_fitted(self) -> int:
        """The number of the fit's coordinates."""
        return self.fit.basis.shape[1]

    @cached_property
    def _rotation(self) -> np.ndarray:
        """From the axes to the residuals' coordinates and the fit's."""
        basis = self.fit.basis
        return np.c_[np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :], basis].T

    @cached_property
    def _left_over(self) -> np.ndarray:
        """The dimensions of each class that are noise alone."""
        sizes = np.bincount(self.classes)
        return sizes - np.bincount(self.axis_classes, minlength=len(sizes))

    @cached_property
    def multiplicities(self) -> np.ndarray:
        """The dimensions that each residual coordinate stands for. Shape (n_residuals,)."""
        n_plain = len(self.axis_classes) - self.n_fitted
        return np.r_[self._left_over[self._left_over > 0], np.ones(n_plain)]

    def _reduced(self, deviations: np.ndarray) -> np.ndarray:
        white = deviations / self.weights
        squares = np.bincount(self.classes, project_out(white, self.axes) ** 2)
        return np.r_[np.sqrt(squares[self._left_over > 0]), self._rotation @ (self.axes.T @ white)]

    @cached_property
    def residuals(self) -> np.ndarray:
        """The observed residual coordinates. Shape (n_residuals,)."""
        deviations = flat_values(self.rows.likelihood.outcomes) - self.offset
        return self._reduced(deviations)[: len(self.multiplicities)]

    def _parts(self, natural: np.ndarray) -> tuple[np.ndarray, np.ndarray, Loadings]:
        """Return the scales over the weights, by outcome and by class, and the loadings too."""
        scale, loadings = self.rows.covariance(natural)
        ratios = scale / self.weights
        by_class = np.bincount(self.classes, ratios) / np.bincount(self.classes)
        loadings.data /= self.weights.repeat(np.diff(loadings.indptr))
        is_dense = loadings.nnz > DENSE * np.prod(loadings.shape)
        return ratios, by_class, loadings.toarray() if is_dense else loadings

    @cached_property
    def _residual_axes(self) -> np.ndarray:
        """The axes of the residual coordinates that are not noise alone. (n_terms, n_plain)."""
        return self.axes @ self._rotation[: len(self._rotation) - self.n_fitted].T

    def residual_covariance(self, natural: np.ndarray) -> np.ndarray:
        """Return that of the residual coordinates, with no check of the model's structure."""
        _, by_class, loadings = self._parts(natural)
        rotation = self._rotation[: len(self._rotation) - self.n_fitted]
        root = np.r_[loadings.T @ self._residual_axes, (by_class[self.axis_classes] * rotation).T]
        found = np.diag(np.r_[by_class[self._left_over > 0] ** 2, np.zeros(len(rotation))])
        found[len(found) - len(rotation) :, len(found) - len(rotation) :] = root.T @ root
        return found

    def factor(self, natural: np.ndarray) -> np.ndarray | None:
        """Return the Cholesky factor of the coordinates' covariance, where β is 0.

        Validity: there is none unless the structure that was read holds at this φ too.
        """
        ratios, by_class, loadings = self._parts(natural)
        rotated = loadings.T @ self.axes
        coefficients = self._arbitrary_coefficients
        mean = self.rows.at(natural + self.rows.frame @ coefficients)[0]
        pairs = [
            (ratios, by_class[self.classes], 0),
            (np.sum(rotated**2), (loadings * loadings).sum(), 0),
            (mean, self.offset + self.design @ coefficients, SAME_STRUCTURE * self.weights),
        ]
        if not all(np.allclose(a, b, SAME_STRUCTURE, slack) for a, b, slack in pairs):
            return None
        if not (np.isfinite(rotated).all() and np.isfinite(ratios).all() and ratios.min() > 0):
            return None
        root = np.r_[rotated, np.diag(by_class[self.axis_classes])] @ self._rotation.T
        triangle = np.linalg.qr(root, mode="r").T
        noise = np.diag(by_class[self._left_over > 0])
        return linalg.block_diag(noise, triangle * np.sign(triangle.diagonal()))


def _axes(blocks: list[np.ndarray], classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Span some blocks of columns within each class. Return the axes, and the class of each."""
    axes, owners = [], []
    for number in range(classes.max() + 1):
        rows = np.flatnonzero(classes == number)
        basis = np.zeros((len(rows), 0))
        for block in blocks:
            columns = block[rows]
            outside = np.linalg.norm(project_out(columns, basis), axis=0)
            is_new = outside > SAME_STRUCTURE / 10 * np.linalg.norm(columns, axis=0)
            basis = np.c_[basis, span(columns[:, is_new], beyond=basis)]
        owners += [number] * basis.shape[1]
        if len(owners) > MAX_COORDINATES:
            raise OtherStructure
        axes.append(np.zeros((len(classes), basis.shape[1])))
        axes[-1][rows] = basis
    return np.hstack(axes), np.array(owners, dtype=int)
