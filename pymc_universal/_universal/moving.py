"""The test with numerators that move with the null: when it applies, and running it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.seeds import ESTIMATE, FULL_FIT, NULL_FIT, SPLITS, seeded_rng
from pymc_universal._core.splits import Units
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.moments import Draw, Prior
from pymc_universal._likelihood.region import Region
from pymc_universal._model.prepare import units
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.full_fits import bounded_fit
from pymc_universal._split.design import describe_units
from pymc_universal._split.method import Map, in_turn
from pymc_universal._universal import paths, steps
from pymc_universal._universal.evidence import Found
from pymc_universal._universal.paths import Path, draw_batches, follow
from pymc_universal._universal.ratio import (
    InverseEValue,
    Member,
    Term,
    by_forecasts,
    infimum,
)
from pymc_universal._universal.steps import Tested
from pymc_universal._universal.tested import tested_by

MAX_PATHS, MAX_COSTLY_PATHS = 6, 3  # the second, where rows are not independent
#: Log e-values below and above which a costly infimum gives way to the forecast terms' lower one.
NO_EVIDENCE, AMPLE = 0.0, 40.0
#: With more parameters an infimum is costly: in an integral, and in a product over rows.
MANY_PARAMETERS, MANY_IN_PRODUCT = 6, 32
MAX_KINKED = 8  # parameters; with more, verifying an infimum at a kink takes minutes
MIN_STRATUM = 20  # groups; smaller strata cannot be cut finely enough, and are pooled
ROWS_PER_PATH = 400  # for each parameter; with more, one path is as good as several


def is_smooth(comparison: Comparison) -> bool:
    """Tell whether a numerator can follow the null's point, and its infimum be verified."""
    likelihood, model = comparison.null.likelihood, comparison.model
    irregular = (
        likelihood.support_moves
        or (likelihood.kinked and len(likelihood.parameters.base) > MAX_KINKED)
        or likelihood.hard_constraints is not None
        or likelihood.parameters.discontinuities
        or likelihood.on().starts().has_labels
    )
    for variable in likelihood.parameters.variables.values():
        held = np.isfinite(comparison.null.region.fixed[variable.natural])
        # A simplex with some weights fixed is no longer described by its coordinates.
        irregular = irregular or (variable.kind != "elementwise" and held.any() != held.all())
    if irregular or comparison.smoother or model.alternative is not comparison.null.model:
        return False
    return not (likelihood.ordered and model.options.groups is not None)


def layout(comparison: Comparison) -> Units:
    """Return the groups of units that stay together."""
    model = comparison.model
    likelihood = comparison.null.likelihood
    found = units.to_split(model.alternative, [likelihood], model.options.groups)
    if likelihood.ordered or max(map(len, found.strata)) >= MIN_STRATUM:
        return found
    return replace(found, strata=(np.arange(found.n_groups),))


@dataclass(frozen=True)
class Paths:
    """The orders in which the units are to be taken, in a form that can be sent to a worker."""

    likelihood: Likelihood
    prior: Prior
    draw: Draw | None
    layout: Units
    count: int
    seed: int

    @classmethod
    def of(cls, comparison: Comparison, seed: int) -> "Paths":
        """Choose how many. Their mean smooths out the luck of any one order."""
        likelihood, model = comparison.null.likelihood, comparison.model
        # Lags are outcomes, and packets of trials are not the rows that the model draws.
        draw = None if likelihood.ordered or comparison.units else model.alternative.draw()
        count = math.ceil(MAX_PATHS * ROWS_PER_PATH * comparison.size / likelihood.n_units)
        count = min(count, MAX_PATHS if likelihood.is_product else MAX_COSTLY_PATHS)
        if likelihood.ordered:
            count = 1
        return cls(
            likelihood,
            model.alternative.prior(model.options.engine),
            draw,
            layout(comparison),
            count,
            seed,
        )

    @property
    def _cuts(self) -> np.ndarray:
        if self.draw:
            return paths.FEW_CUTS
        is_cheap = self.likelihood.is_product or self.likelihood.ordered
        return paths.CUTS if is_cheap else paths.COSTLY_CUTS

    def __call__(self, number: int) -> Path:
        """Follow one."""
        order = None if self.likelihood.ordered else seeded_rng(self.seed, SPLITS, number)
        rng = seeded_rng(self.seed, ESTIMATE, number)
        return follow(
            self.likelihood,
            self.prior,
            self.draw,
            draw_batches(self.layout, self._cuts, order),
            rng,
        )


@dataclass(frozen=True)
class MovingTest:
    """A test that has yet to be run, in a form that can be sent to a worker."""

    paths: Paths
    tested: Sequence[Tested]
    region: Region
    full_fit: Supremum | None
    units: str
    guarantee: ClassVar[Guarantee] = "searched"

    @classmethod
    def of(cls, comparison: Comparison, seed: int) -> "MovingTest":
        """Design it."""
        null = comparison.null
        paths = Paths.of(comparison, seed)
        units = describe_units(comparison, paths.layout)
        return cls(paths, tested_by(null), null.region, comparison.full_fit, units)

    @np.errstate(all="ignore")
    def run(self, threshold: float, for_each: Map = in_turn) -> Found:
        """Follow the paths, and search the null for the member with the least evidence."""
        likelihood, region, seed = self.paths.likelihood, self.region, self.paths.seed
        paths = for_each(self.paths, range(self.paths.count), "Fitting the batches")
        near = self.full_fit or bounded_fit(likelihood.on(), region, seeded_rng(seed, FULL_FIT))
        z, fixed = near.point(region)
        ratio = InverseEValue.of(likelihood.on(), paths, self._terms(paths)).fix(fixed).pruned(z)
        lowest = least_evidence(ratio, z, region, near, seeded_rng(seed, NULL_FIT))
        return Found(-lowest.log_likelihood, partial(_at, ratio, region), [near, lowest])

    def _terms(self, paths: Sequence[Path]) -> list[Term]:
        return steps.against(
            paths, self.tested, self.region, self.paths.prior, paths[0].log_moving_weight
        )


def least_evidence(
    ratio: InverseEValue,
    z: np.ndarray,
    region: Region,
    near: Supremum,
    rng: np.random.Generator,
    ceiling: float = math.inf,
) -> Supremum:
    """Return minus the log e-value of a null whose best fit is `z`, searching from `near`.

    A costly infimum is left out where it could change no decision. Above `ceiling`, the value may
    be taken as infinite.
    """
    likelihood, at_most = ratio.likelihood, -ratio(z)[0]
    if len(z) <= (MANY_IN_PRODUCT if likelihood.is_product else MANY_PARAMETERS):
        return infimum(ratio, region, near, rng, ceiling)
    if not NO_EVIDENCE < at_most < AMPLE:
        lowest = by_forecasts(ratio, region, near, rng)
        if at_most < AMPLE or -lowest.log_likelihood >= AMPLE / 2:
            return lowest
    lowest = infimum(ratio, region, near, rng, min(ceiling, -NO_EVIDENCE))
    if lowest.log_likelihood == math.inf and ceiling > -NO_EVIDENCE:
        return by_forecasts(ratio, region, near, rng)
    return lowest


@np.errstate(all="ignore")
def _at(ratio: InverseEValue, region: Region, natural: np.ndarray) -> float:
    """Return the log e-value against the member with these natural values."""
    parameters, fixed = ratio.likelihood.parameters, region.fixed.copy()
    z = Member.of(parameters, natural).anchor
    for bound in region.prior_bounds:
        if bound.side * (natural[bound.place] - bound.value) > 0:
            fixed[bound.place], z[bound.coordinate] = np.inf, natural[bound.place]
    return -ratio.fix(fixed)(z)[0]
