"""A model check's numerators: the fitted model, tilted in each direction as D1's residuals are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_universal._check import serial, survivors, tilts
from pymc_universal._check.features import Features
from pymc_universal._check.residuals import Residuals
from pymc_universal._check.tilts import Kind, Sample, Tilt
from pymc_universal._core import evalues
from pymc_universal._fit.estimators.estimate import Estimate
from pymc_universal._fit.smoothing import Bandwidths
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.compile.predictions import (
    CDF,
    FITTED,
    LOG_DENSITY,
    ZERO_CDF,
    ZERO_MASS,
    Predictor,
)
from pymc_universal._model.diagnostics.covariates import Covariate
from pymc_universal._split.method import Numerator, SplitTest

FITTED_MEAN = "the fitted mean"
MAX_TERMS = 20_000  # of D1, from which a departure is learned


@dataclass(frozen=True)
class Direction:
    """One way in which one observed variable's model may be wrong.

    Attributes
    ----------
    along : Covariate or None
        For a trend or a spread. The fitted mean has no values of its own.
    adjust : tuple of Covariate
        The model's covariates, whose fitted slopes have absorbed part of an omitted trend.
    """

    name: str
    variable: int
    kind: Kind
    along: Covariate | None = None
    adjust: tuple[Covariate, ...] = ()

    @property
    def basis_size(self) -> int:
        """How many basis functions of the covariate the model's mean has, if this is a trend."""
        return self.along.basis_size if self.along and self.kind == "trend" else 0


@dataclass(frozen=True)
class Predicted:
    """Some rows of a variable, and the fitted model's `table` for them, of shape (5, n_terms)."""

    outcome: Outcome
    table: np.ndarray

    @cached_property
    def log_density(self) -> np.ndarray:
        """The model's log-density. An outcome whose CDF fails is given up, which is safe."""
        usable = np.isfinite(self.table[CDF]) & (self.table[LOG_DENSITY] < np.inf)
        return np.where(usable, self.table[LOG_DENSITY], -np.inf)

    @cached_property
    def continuous(self) -> np.ndarray:
        """Marks the terms that have a density. The last share of a whole has none of its own."""
        marks = self.outcome.continuous.copy()
        if self.outcome.manifold == "simplex":
            marks[..., -1] = False
        return marks.ravel()

    @cached_property
    def sample(self) -> Sample:
        """The residuals."""
        table = np.nan_to_num(self.table)
        mass = np.where(self.continuous, 0, np.exp(self.log_density))
        zero = Residuals.of(table[ZERO_CDF], table[ZERO_MASS]) if table[ZERO_MASS].any() else None
        return Sample(Residuals.of(table[CDF], mass), zero, self.outcome.values.ravel() == 0)

    def values(self, covariate: Covariate) -> np.ndarray:
        """Return a covariate's value for each term."""
        if not covariate.values.size:
            return np.nan_to_num(self.table[FITTED], posinf=0, neginf=0)
        return covariate.at(self.outcome)

    def columns(self, covariates: Sequence[Covariate]) -> np.ndarray:
        """Return several, in the shape (n_terms, n_covariates)."""
        return np.column_stack([np.zeros((self.table.shape[1], 0)), *map(self.values, covariates)])

    def thinned(self, most: int) -> "Predicted":
        """Keep evenly spaced rows, with about this many terms at most."""
        rows = np.arange(0, len(self.outcome), math.ceil(self.table.shape[1] / most) or 1)
        row_shape = math.prod(self.outcome.values.shape[1:])
        table = self.table.reshape(len(self.table), -1, row_shape)[:, rows]
        return Predicted(self.outcome.take(rows), table.reshape(len(table), -1))


@dataclass(frozen=True)
class Departure:
    """A direction, as learned from some rows."""

    direction: Direction
    tilt: Tilt | None
    features: Features | None = None
    autoregression: serial.Autoregression | None = None

    @classmethod
    def learn(cls, direction: Direction, rows: Predicted, discrete: bool) -> "Departure":
        """Fit the tilt, or the autoregression, to the rows' residuals."""
        if direction.kind == "serial" and len(rows.outcome):
            found = serial.Autoregression.learn(rows.outcome, rows.sample.residuals)
            return cls(direction, None, autoregression=found)
        blank = cls.blank(direction, rows)
        if blank is None:
            return cls(direction, None)
        tilt = tilts.learn(direction.kind, blank.sample(rows), discrete, blank.spread)
        return replace(blank, tilt=tilt)

    @classmethod
    def blank(cls, direction: Direction, rows: Predicted) -> "Departure | None":
        """Choose the features, from the covariates. None if these rows cannot show a departure."""
        along = direction.along
        if len(rows.outcome) < 3 or (direction.kind == "zeros" and rows.sample.zero is None):
            return None
        if along is None:
            return cls(direction, None)
        adjust = rows.columns(direction.adjust)
        features = Features.fit(rows.values(along), along.categorical, adjust, direction.basis_size)
        return cls(direction, None, features) if len(features.spread) else None

    @property
    def spread(self) -> np.ndarray:
        """The prior scale of each feature's coefficient."""
        return self.features.spread if self.features else np.zeros(0)

    def sample(self, rows: Predicted) -> Sample:
        """Return what the tilt reads of some rows."""
        if self.features is None or self.direction.along is None:
            return rows.sample
        adjust = rows.columns(self.direction.adjust)
        features = self.features(rows.values(self.direction.along), adjust)
        return replace(rows.sample, features=features)

    def log_density(self, rows: Predicted) -> np.ndarray:
        """Return the log-density of each outcome."""
        if self.autoregression and len(rows.outcome):
            log_ratio = self.autoregression.log_ratio(rows.outcome, rows.sample.residuals)
        elif self.tilt is None or (self.tilt.kind == "zeros" and rows.sample.zero is None):
            return rows.log_density
        else:
            log_ratio = self.tilt.log_ratio(self.sample(rows))
        logs = rows.log_density + log_ratio
        return np.where(np.isnan(logs), -np.inf, logs)


@dataclass(frozen=True)
class OutlierDensity:
    """A little weight on a Cauchy density, so that one wild outcome cannot cancel the evidence."""

    weight: float
    centre: float
    scale: float
    step: float

    @classmethod
    def learn(cls, rows: Predicted, step: float, binary: bool) -> "OutlierDensity":
        """Place it on D1's outcomes, with more weight if some of those were wild."""
        y = rows.outcome.values.ravel().astype(float)
        if binary or not len(y):
            return cls(0.0, 0.0, 1.0, step)
        low, high = rows.sample.residuals.ends
        wild = ((low > 5) | (high < -5) | (rows.log_density == -np.inf)).sum()
        scale = float(np.abs(y - np.median(y)).mean()) or 1.0
        return cls((0.2 + wild) / (len(y) + 1), float(np.median(y)), scale, step)

    def mixed(self, rows: Predicted, log_density: np.ndarray) -> np.ndarray:
        """Mix it into a log-density, of shape (n_terms,)."""
        t = (rows.outcome.values.ravel() - self.centre) / self.scale
        if width := self.step / self.scale:
            own = np.arctan2(width, 1 + t**2 - width**2 / 4)
        else:
            own = rows.continuous / (1 + t**2) / self.scale
        return np.logaddexp(log_density + np.log1p(-self.weight), np.log(self.weight * own / np.pi))


@dataclass(frozen=True, kw_only=True)
class Checked(Numerator):
    """One split's numerators: `log_density` is that of the mean over the `directions`."""

    directions: np.ndarray
    z: np.ndarray
    fixed: np.ndarray
    departures: Sequence[Departure] = ()
    outliers: Sequence[OutlierDensity] = ()


@dataclass(frozen=True, kw_only=True)
class Check(SplitTest):
    """The splits of a data set, and the directions in which to look."""

    predictor: Predictor
    directions: Sequence[Direction]
    #: For each variable, the step between its possible values; 0 if it is continuous.
    steps: Sequence[float]
    binary: Sequence[bool]
    #: Marks the directions that are given no evidence.
    silenced: Sequence[bool]

    def predicted(
        self, rows: Subset, predict: Callable[[Subset], list[np.ndarray]]
    ) -> list[Predicted]:
        """Predict each variable's rows. Deaths and their survivors count as one variable."""
        if "survival" in self.predictor.sources:
            return [Predicted(survivors.pooled(rows.outcomes), np.hstack(predict(rows)))]
        return list(map(Predicted, rows.outcomes, predict(rows)))

    def _in_row_order(
        self, number: int, estimate: Estimate, bandwidths: Bandwidths
    ) -> list[Predicted]:
        """Predict each row of D0 from D1 and from the rows above it in its group.

        Validity: a group's rows are otherwise taken in a shuffled order, in which the residual of
        the row above may depend on a row's own outcome.
        """
        likelihood = replace(self.alternative, ordered=True)
        d1 = likelihood.on(self.splits.sides(number)[1]).fix(estimate.fixed)
        d0 = self.d0(likelihood, number, bandwidths).fix(estimate.fixed)
        return self.predicted(d0, self.predictor.fitted_at(estimate.z[0], d1))

    def numerator(self, number: int) -> Checked:
        """Fit one split's D1, learn each departure from its residuals, and score D0 by each."""
        estimate, bandwidths = self.fit_d1(number)
        assert isinstance(estimate, Estimate)
        z = estimate.z[0]
        fixed = estimate.fixed
        d1 = self.alternative.on(self.splits.sides(number)[1]).fix(fixed)
        d0 = self.d0(self.alternative, number, bandwidths).fix(fixed)
        with np.errstate(all="ignore"):
            predict = self.predictor.fitted_at(z, d1)
            whole_past, rows = (self.predicted(each, predict) for each in (d1, d0))
            past = [each.thinned(MAX_TERMS) for each in whole_past]
            outliers = list(map(OutlierDensity.learn, past, self.steps, self.binary))
            pairs = zip(outliers, rows, strict=True)
            plain = [outlier.mixed(each, each.log_density).sum() for outlier, each in pairs]
            totals = []
            departures = []
            for direction in self.directions:
                i = direction.variable
                # Thinning would leave no row with a neighbour.
                known = whole_past[i] if direction.kind == "serial" else past[i]
                departure = Departure.learn(direction, known, self.steps[i] > 0)
                own = rows[i]
                autoregression = departure.autoregression
                if autoregression and not self.alternative.is_product:
                    if autoregression.is_clear:
                        own = self._in_row_order(number, estimate, bandwidths)[i]
                    else:
                        departure = Departure(direction, None)
                tilted = departure.log_density(own)
                # It holds all of D1's residuals, which no later step needs.
                departures.append(replace(departure, autoregression=None))
                totals.append(outliers[i].mixed(own, tilted).sum() + np.delete(plain, i).sum())
        logs = np.where(self.silenced, -np.inf, np.array(totals) / d0.copies)
        return Checked(
            evalues.log_mean(logs),
            estimate.point,
            bandwidths,
            directions=logs,
            z=z,
            fixed=fixed,
            departures=departures,
            outliers=outliers,
        )
