"""The exact tails of Normal models: linear, with any covariance, or with lags."""

import math
from functools import cached_property

import numpy as np

from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.covariance import model as normal_model
from pymc_universal._exact.covariance.blocks import BlockTails
from pymc_universal._exact.covariance.component_tails import ComponentTails
from pymc_universal._exact.covariance.components import Components
from pymc_universal._exact.covariance.statistic import Lattice
from pymc_universal._exact.covariance.tails import SimulatedTails, Simulation
from pymc_universal._exact.laws.shared import SharedLaws
from pymc_universal._exact.normal_linear import ChiSquaredTails, Residuals, TTails
from pymc_universal._exact.series.model import Series
from pymc_universal._exact.series.tails import SeriesTails
from pymc_universal._exact.tolerances import TIE
from pymc_universal._invariant.coefficient import Coefficient, Coefficients
from pymc_universal._model.analysis import linear
from pymc_universal._model.graphs.dists import dist_name

MAX_VARIANCES = 7  # parameters of a covariance, whose supremum is searched without gradients
MAX_COMPONENTS = 4  # the same, where one of them is tested; with more, the rays are too sparse
MAX_TANGENT_ROWS = 720  # those times the effects, beyond which such a search takes too long


class NormalLaws(SharedLaws):
    """The ways that need Normal outcomes."""

    @cached_property
    def _least_squares(self) -> tuple[Coefficients, Residuals] | None:
        found = self._fitted or Coefficients.of(self.comparison)
        return (found, Residuals(found.fit, self.clusters)) if found else None

    def closed_form(self, value: EntryValue) -> TTails | ChiSquaredTails | None:
        """Return the tails of a coefficient, a contrast or the scale of a Normal linear model."""
        if self._least_squares is None:
            return None
        coefficients, residuals = self._least_squares
        if value.is_own:
            found = coefficients.entry(value.name, value.position)
        elif value.is_affine:
            reference = coefficients.reference
            found = coefficients.contrast(value(reference), value.linear_slopes(reference))
        else:
            return None
        if isinstance(found, Coefficient):
            return TTails(found, value, residuals)
        return ChiSquaredTails(found, value) if found else None

    @cached_property
    def _normal_model(self) -> normal_model.NormalModel | None:
        if not self._is_drawn_as_written or linear.not_normal(self._compiled.model_graph):
            return None
        compiled = self._prepared.with_innovations
        coefficients, variances = self._coordinates(linear.coefficient_names(compiled.model_graph))
        if not (coefficients and variances and variances.size):
            return None
        if variances.size > MAX_VARIANCES and not compiled.model_graph.effects:
            return None
        rows = normal_model.Rows(self._likelihood, compiled.moments(), coefficients, variances)
        try:
            return normal_model.NormalModel.of(rows)
        except normal_model.OtherStructure:
            return None

    def _contrast(self, value: EntryValue) -> tuple[EntryValue, np.ndarray] | None:
        """Return an entry and its slopes along β, if it is an estimable contrast of that model."""
        if (model := self._normal_model) is None:
            return None
        rows = model.rows
        if not (value.is_linear and all(rows.frame[at].any() for at in self._places(value))):
            return None
        slopes = value.slopes(rows.origin, rows.frame * linear.LONG_STEP) / linear.LONG_STEP
        return (value, slopes) if model.fit.estimates(slopes[None])[1][0] > 0 else None

    @cached_property
    def _simulation(self) -> Simulation | None:
        model = self._normal_model
        if model is None or model.rows.variances.size > MAX_VARIANCES:
            return None
        try:
            return Simulation(Lattice(model), self.clusters, self.seed)
        except normal_model.OtherStructure:
            return None

    def simulated(self, value: EntryValue) -> SimulatedTails | None:
        """Return the tails of a coefficient or a contrast, in a Normal model of any covariance."""
        if self._simulation is None or (contrast := self._contrast(value)) is None:
            return None
        return SimulatedTails(self._simulation, *contrast)

    @cached_property
    def _components(self) -> Components | None:
        model_graph = self._compiled.model_graph
        if not (model_graph.effects and self._simulation):
            return None
        in_z, cholesky_rows = self._simulation.model.rows.variances.in_z, []
        n_residuals = len(self._simulation.model.multiplicities)
        if len(in_z) > MAX_COMPONENTS or len(in_z) * n_residuals > MAX_TANGENT_ROWS:
            return None
        for name, variable in self._parameters.variables.items():
            own = np.flatnonzero(np.isin(in_z, np.r_[variable.unconstrained]))
            if len(own) and variable.kind != "elementwise":
                if dist_name(model_graph.free_rv(name).prior) != "LKJCholeskyCov":
                    return None  # A search could not follow its constraint.
                cholesky_rows += np.split(own, np.arange(1, math.isqrt(2 * len(own))).cumsum())
        return Components(self._simulation.lattice, cholesky_rows)

    def of_covariance(self, value: EntryValue) -> ComponentTails | None:
        """Return the tails of a function of such a model's covariance, if it has effects."""
        if (components := self._components) is None:
            return None
        rows = components.model.rows
        points = (rows.natural(rows.variances.arbitrary(k)) for k in range(3))
        if (
            any(rows.frame[at].any() for at in self._places(value))
            or np.ptp(list(map(value, points))) < TIE
        ):
            return None
        return ComponentTails(components, value, *self._range(value))

    def across_blocks(self, value: EntryValue) -> BlockTails | None:
        """Return those tails where the covariance has too many parameters to search."""
        model = self._normal_model
        if model is None or model.rows.variances.size <= MAX_VARIANCES:
            return None
        contrast = self._contrast(value)
        return BlockTails.of(model, self.clusters, *contrast) if contrast else None

    @cached_property
    def series(self) -> Series | None:
        """The model as a Normal regression on its own lags."""
        likelihood = self._likelihood
        is_plain = self._prepared.alternative is self._compiled and not likelihood.hard_constraints
        if not (likelihood.ordered and is_plain):
            return None
        return Series.of(self._compiled, likelihood, self.clusters)

    def run_forward(self, value: EntryValue, n_draws: int) -> SeriesTails | None:
        """Return the tails of a coefficient or a contrast of such a regression."""
        if (series := self.series) is None:
            return None
        if not value.is_affine:
            return None
        slopes = value.linear_slopes(series.origin)
        if not series.residuals.fit.estimates(slopes[None])[1][0] > 0:
            return None
        return SeriesTails(series, value(series.origin), slopes, n_draws, self.seed)
