"""Reading a model for the forms whose statistics have known laws.

No outcome has a say in which forms apply.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pandas as pd

from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import FULL_FIT, TRIALS, seeded_rng
from pymc_universal._exact.coordinates import Coordinates, EntryValue
from pymc_universal._exact.covariance import model as normal_model
from pymc_universal._exact.covariance.blocks import BlockTails
from pymc_universal._exact.covariance.component_tails import ComponentTails
from pymc_universal._exact.covariance.components import Components
from pymc_universal._exact.covariance.statistic import Lattice
from pymc_universal._exact.covariance.tails import SimulatedTails, Simulation
from pymc_universal._exact.mixed.between import BetweenTails, InterceptCentre
from pymc_universal._exact.mixed.intercepts import InterceptModel
from pymc_universal._exact.mixed.model import GroupedModel, Layout
from pymc_universal._exact.mixed.tails import GroupedCentre, GroupedTails
from pymc_universal._exact.normal_linear import ChiSquaredTails, Residuals, TTails
from pymc_universal._exact.regression.censoring import CensoredCentre, CensoredTails, Censoring
from pymc_universal._exact.regression.centre import Centre
from pymc_universal._exact.regression.laws import Rows, support_of
from pymc_universal._exact.regression.refit_tails import RefitTails
from pymc_universal._exact.regression.score import RegressionModel
from pymc_universal._exact.regression.supports import candidates
from pymc_universal._exact.regression.tails import ScoreTails
from pymc_universal._exact.sandwich import Clusters
from pymc_universal._exact.series.model import Series
from pymc_universal._exact.series.tails import SeriesTails
from pymc_universal._exact.studies.evidence import Evidence
from pymc_universal._exact.studies.model import Studies
from pymc_universal._exact.studies.tails import tails_of
from pymc_universal._exact.tests import Tails
from pymc_universal._exact.tolerances import EVENTS_EACH, OTHER_PEAK, RIVAL_PEAK, TIE
from pymc_universal._exact.two_by_two import TableTails
from pymc_universal._exact.two_cells import Cells
from pymc_universal._exact.two_rates import RatioTails
from pymc_universal._fit.denominator.supremum import supremum
from pymc_universal._invariant.coefficient import Coefficient, Coefficients
from pymc_universal._likelihood.moments import Moments
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._likelihood.region import Region, restrict
from pymc_universal._likelihood.tolerances import LEAST_EIGENVALUE
from pymc_universal._likelihood.trials import is_funnel
from pymc_universal._model.analysis import linear
from pymc_universal._model.analysis.structure import count_family
from pymc_universal._model.compile import predictors
from pymc_universal._model.compile.draws import atoms_of, bounds_by_row, has_known_law
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.prepare import units
from pymc_universal._model.prepare.comparison import Comparison

MAX_VARIANCES = 7  # parameters of a covariance, whose supremum is searched without gradients
MAX_COMPONENTS = 4  # the same, where one of them is tested; with more, the rays are too sparse
MAX_TANGENT_ROWS = 720  # those times the effects, beyond which such a search takes too long
EDGE_STEP = 2.0  # in a predictor, at which a link that has an edge is past it


class Laws:
    """The ways in which the entries of one model can be tested exactly.

    Each method takes an entry's `value`, and returns None if its way does not apply. `fitted` is
    the least-squares fit, if the caller has made it already.
    """

    def __init__(self, comparison: Comparison, seed: int, fitted: Coefficients | None) -> None:
        self._fitted = fitted
        self.comparison, self.seed = comparison, seed
        self._prepared, self._compiled = comparison.model, comparison.null.model
        self._likelihood = comparison.null.likelihood
        self._parameters = self._likelihood.parameters
        self._names = [name for name, v in self._parameters.variables.items() if v.in_likelihood]
        self._functions: dict[str, Quantity] = {}
        self._ranges: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def clusters(self) -> Clusters:
        """The independent unit of each outcome, in the order of the alternative's terms."""
        likelihood, groups = self.comparison.alternative, self._prepared.options.groups
        if groups is None and likelihood.is_product:
            return Clusters(np.arange(sum(each.values.size for each in likelihood.outcomes)), False)
        group = units.units(self._prepared.alternative, [likelihood], groups).group
        spans = zip(likelihood.first_units, likelihood.outcomes, strict=True)
        labels = [group[first + each.rows].repeat(each.values[0].size) for first, each in spans]
        return Clusters(pd.factorize(np.concatenate(labels))[0], groups is not None)

    def value(self, name: str, position: int) -> EntryValue:
        """Return one entry of a variable, with any divisors that can change sign."""
        base = self._parameters.base
        if variable := self._parameters.variables.get(name):
            return EntryValue(name, position, variable.natural.start, base)
        if name not in self._functions:
            self._functions[name] = self._prepared.with_divisors(name)
        return EntryValue(name, position, self._functions[name], base)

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
    def _has_smooth_law(self) -> bool:
        """Whether each observed variable has one, and none is seen to read any outcome."""
        return self._is_regular and all(map(has_known_law, self._compiled.model_graph.observed))

    @cached_property
    def _is_regular(self) -> bool:
        likelihood, model_graph = self._likelihood, self._compiled.model_graph
        return not (
            self._prepared.alternative is not self._compiled
            or model_graph.reads_outcomes
            or likelihood.ordered
            or likelihood.kinked
            or likelihood.support_moves
            or likelihood.hand_written
            or likelihood.hard_constraints is not None
            or self._parameters.discontinuities
            or is_funnel(likelihood.outcomes)
        )

    @cached_property
    def _is_drawn_as_written(self) -> bool:
        """Whether, too, new outcomes would surely leave the covariates as they are."""
        likelihood = self._likelihood
        # One variable may read another of its length as a plain array, which the graph hides.
        lengths = [each.length for each in likelihood.outcomes]
        may_read_another = any(
            lengths.count(each.length) > 1 and set(each.covariate_columns) - {each.trials}
            for each in likelihood.outcomes
        )
        return self._has_smooth_law and not may_read_another

    def _coordinates(self, own: list[str]) -> list[Coordinates | None]:
        """Describe some variables, and then all the others."""
        others = [name for name in self._names if name not in own]
        return [Coordinates.of(self._prepared, self._parameters, each) for each in (own, others)]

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

    def _places(self, value: EntryValue) -> list[slice]:
        """Locate among the natural values each variable that an entry reads."""
        variables = self._parameters.variables
        return [variables[each].natural for each in self._compiled.parents(value.name)]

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

    def _range(self, value: EntryValue) -> tuple[float, float]:
        if not value.is_own:
            return -np.inf, np.inf
        if value.name not in self._ranges:
            self._ranges[value.name] = self._prepared.value_range(value.name)
        lower, upper = self._ranges[value.name]
        return float(lower[value.position]), float(upper[value.position])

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

    @cached_property
    def _counts(self) -> tuple[Layout, Moments, Coordinates] | None:
        """A mixed logistic or Poisson model: its layout, predictors and other variables."""
        compiled, model_graph = self._compiled, self._compiled.model_graph
        if not (model_graph.effects and count_family(model_graph) and self._has_smooth_law):
            return None
        if (function := compiled.predictors(predictors.canonical_predictor)) is None:
            return None
        pairs = [predictors.canonical_predictor(model_graph, obs) for obs in model_graph.observed]
        coefficients, others = self._coordinates(linear.coefficient_names(model_graph, pairs))
        if not (coefficients and others and coefficients.size):
            return None
        layout = Layout.of(self._likelihood, function, coefficients, others)
        return (layout, function, others) if layout else None

    @property
    def _layout(self) -> Layout | None:
        return self._counts[0] if self._is_drawn_as_written and self._counts else None

    @cached_property
    def studies(self) -> Studies | None:
        """The model as studies that each have two arms of counts.

        The arms may be two variables, since their predictors are seen to differ by no covariate.
        """
        if not (self._counts and self._prepared.with_innovations is self._compiled):
            return None
        layout, predictors, others = self._counts
        found = Studies.of(layout, self._likelihood, predictors, others, self.is_poisson)
        if found is None:
            return None
        # The user's groups must not join any studies.
        pairs = set(zip(self.clusters.labels, found.cells % len(found.offsets), strict=True))
        return found if len(pairs) == len(set(self.clusters.labels)) else None

    def by_study(self, value: EntryValue, n_draws: int) -> Tails | None:
        """Return the tails of such studies' mean effect, of their spread, or of a baseline."""
        if not (self.studies and self._counts and value.is_linear):
            return None
        others, events = (
            self._counts[2],
            self.studies.totals(flat_values(self._likelihood.outcomes)),
        )
        points = np.array([others.natural(others.arbitrary(number)) for number in range(2)])
        return tails_of(value, Evidence(self.studies, events), points, n_draws, self.seed)

    @cached_property
    def _grouped_centre(self) -> GroupedCentre | None:
        if self._layout is None:
            return None
        model = GroupedModel.of(self._layout, self._likelihood, self.is_poisson)
        prior = self._compiled.prior(self._prepared.options.engine)
        return GroupedCentre(model, self._likelihood, prior, self.clusters, self.seed)

    def within_groups(self, value: EntryValue) -> tuple[float, int, int]:
        """Return the share of an entry's information that is within the groups of mixed counts.

        Return too the rows, and the coefficients that vary within the groups.
        """
        layout = self._layout
        if layout is None or not value.is_linear:
            return 0.0, 0, 0
        slopes = value.linear_slopes(self._parameters.centre)
        return layout.share_within(slopes), len(layout.labels), len(layout.places)

    def given_totals(self, value: EntryValue) -> GroupedTails | None:
        """Return the tails of an entry that has such a share."""
        if (centre := self._grouped_centre) is None:
            return None
        return GroupedTails(centre, value, -np.inf, np.inf, 0.0, None)

    @cached_property
    def intercepts(self) -> InterceptModel | None:
        """The model as counts with one Normal intercept for each group."""
        is_standard = self._layout and self._prepared.with_innovations is self._compiled
        if not (is_standard and self._counts):
            return None
        layout, function, others = self._counts
        variables = self._parameters.variables
        names = sorted(self._names, key=lambda n: variables[n].unconstrained.start in others.in_z)
        coordinates = Coordinates.of(self._prepared, self._parameters, names)
        if coordinates is None or others.size != 1:
            return None
        return InterceptModel.of(layout, self._likelihood, function, coordinates, self.is_poisson)

    @cached_property
    def _intercept_centre(self) -> InterceptCentre:
        assert self.intercepts is not None
        prior = self._compiled.prior(self._prepared.options.engine)
        return InterceptCentre(self.intercepts, self._likelihood, prior, self.clusters, self.seed)

    def between_groups(self, value: EntryValue, critical: float) -> BetweenTails | None:
        """Return the tails of an entry that reads only the coefficients of such a model."""
        model = self.intercepts
        if model is None or any(model.frame[at, -1].any() for at in self._places(value)):
            return None
        if not _moves(value, model):
            return None
        return BetweenTails(
            self._intercept_centre, value, *self._range(value), critical, self._nulls(value)
        )

    def has_single_events(self) -> bool:
        """Tell from the outcomes whether no group of binary rows has a second event, or failure."""
        y, layout = flat_values(self._likelihood.outcomes), self._layout
        if layout is None or max(y.max(), layout.trials.max()) > 1:
            return False
        return any(np.bincount(layout.labels, each).max() <= 1 for each in (y, 1 - y))

    def is_sparse(self) -> bool:
        """Tell from the outcomes whether too few are uncensored, or differ from the commonest."""
        y = flat_values(self._likelihood.outcomes)
        n_events = len(y) - np.unique(y, return_counts=True)[1].max()
        if self.censoring:
            n_events = min(n_events, self.censoring.is_event.sum())
        return bool(n_events < EVENTS_EACH * len(self._parameters.base))

    @cached_property
    def _rows(self) -> tuple[list[Rows], Coordinates, tuple[np.ndarray, ...]] | None:
        """Each variable's independent rows, the parameters, and some arbitrary members."""
        likelihood, parameters = self._likelihood, self._parameters
        if likelihood.regression is None or likelihood.on().starts().has_labels:
            return None
        coordinates = Coordinates.of(self._prepared, parameters, self._names)
        found = list(map(Rows.of, likelihood.regression.models, likelihood.outcomes))
        if coordinates is None or coordinates.frame is None or not all(found):
            return None
        members = parameters.centre, coordinates.natural(np.zeros(coordinates.size))
        return list(filter(None, found)), coordinates, members

    @cached_property
    def censoring(self) -> Censoring | None:
        """The model's only variable, if its law is known but for a bound for each row."""
        obs, *others = self._compiled.model_graph.observed
        if others or not self._is_regular or not (found := bounds_by_row(obs)) or not self._rows:
            return None
        (side, bounds), ((rows,), _, members) = found, self._rows
        return Censoring.of(rows, side, bounds[self._likelihood.outcomes[0].columns[0]], members)

    @cached_property
    def regression(self) -> RegressionModel | None:
        """The model as independent rows whose laws are known, given any unseen bounds."""
        if not ((self._is_drawn_as_written or self.censoring) and self._rows):
            return None
        variables, coordinates, members = self._rows
        if self.censoring:
            bounds = self.censoring.typical(seeded_rng(self.seed, TRIALS, 1))
            rows, support = self.censoring.at(bounds)
            variables, supports = [rows], [support]
        else:
            pairs = zip(variables, self._compiled.model_graph.observed, strict=True)
            each = (support_of(rows, candidates(atoms_of(obs)), members) for rows, obs in pairs)
            supports = list(filter(None, each))
        if len(supports) < len(variables) or coordinates.frame is None:
            return None
        found = RegressionModel(variables, supports, coordinates, coordinates.frame)
        return found if _is_identified(found) and not self._has_edge(found) else None

    @cached_property
    def _may_have_rival_peaks(self) -> bool:
        """Whether the likelihood is not known to have one peak in its coefficients."""
        likelihood, parameters = self._likelihood, self._parameters
        signed = {
            n for n in self._names if parameters.lower[parameters.variables[n].natural].min() < 0
        }
        is_concave = likelihood.concave_in and signed <= likelihood.concave_in
        return not (likelihood.one_peak or (is_concave and not likelihood.nonlinear_in))

    def has_rival_peaks(self) -> bool:
        """Tell from the outcomes whether searches about one peak may miss another."""
        if self._centre is None or not self._may_have_rival_peaks:
            return False
        region, rng = restrict(self._parameters, {}, {}), seeded_rng(self.seed, FULL_FIT)
        try:
            fit = supremum(self._likelihood.on(), region, rng)
        except NullFitError:
            return True
        own = self._centre.peak[1].log_likelihood
        rivals = [each for each in fit.peaks[1:] if each.value > own - RIVAL_PEAK]
        return bool(rivals or fit.log_likelihood > own + OTHER_PEAK or fit.equivalent_modes)

    def _has_edge(self, model: RegressionModel) -> bool:
        """Tell whether several coefficients can take a chance past 1, or a rate below 0.

        A search could not follow such an edge, and would fall back on a wide bound.
        """
        steps = EDGE_STEP * np.diag(np.where(model.coordinates.is_bounded, 1.0, model.units))
        rows, base = self._likelihood.on(), self._parameters.base
        members = (model.coordinates.natural(x) for x in (*steps, *-steps))
        return len(steps) > 2 and not all(rows.fix(each).is_distribution(base) for each in members)

    @cached_property
    def _centre(self) -> Centre | None:
        if self.regression is None:
            return None
        prior = self._compiled.prior(self._prepared.options.engine)
        parts = self.regression, self._likelihood, prior, self.clusters, self.seed
        return CensoredCentre(*parts, self.censoring) if self.censoring else Centre(*parts)

    def convolved(self, value: EntryValue, critical: float) -> ScoreTails | None:
        """Return the tails of any smooth entry of a regression, sharpest at about a z-score."""
        if self._centre is None or not _moves(value, self._centre.model):
            return None
        lower, upper = self._range(value)
        region = self._nulls(value) if self._may_have_rival_peaks else None
        return ScoreTails(self._centre, value, lower, upper, critical, region)

    def _nulls(self, value: EntryValue) -> Callable[[float], Region]:
        """Return the way from a number to the null that an entry has it."""
        functions = {value.name: value.quantity or self._compiled.function(value.name)}
        shape = self._compiled.layout(value.name).shape
        return partial(_with_entry_fixed, self._parameters, functions, shape, value.position)

    def refitted(self, entry: ScoreTails | None) -> RefitTails | None:
        """Return the tails of such an entry by simulation."""
        if entry is None:
            return None
        centre, coordinates = entry.centre, entry.centre.model.coordinates
        if (coordinates.places < 0).any():
            return None
        rest = entry.value, entry.lower, entry.upper, entry.critical, entry.region
        if isinstance(centre, CensoredCentre):
            return CensoredTails(centre, *rest)
        return RefitTails(centre, *rest) if coordinates.size > 1 else None

    @property
    def is_binary(self) -> bool:
        """Whether every outcome is one trial."""
        has_trials = any(each.trials is not None for each in self._likelihood.outcomes)
        return count_family(self._compiled.model_graph) == "Binomial" and not has_trials

    @property
    def is_poisson(self) -> bool:
        """Whether every outcome is a Poisson count."""
        return count_family(self._compiled.model_graph) == "Poisson"

    @cached_property
    def _cells(self) -> Cells | None:
        kind = count_family(self._compiled.model_graph)
        if self.regression is None or not kind:
            return None
        trials = [
            np.ones(len(each)) * (1 if each.trials is None else each.columns[each.trials].ravel())
            for each in self._likelihood.outcomes
        ]
        return Cells.of(self.regression, np.concatenate(trials) if kind == "Binomial" else None)

    def enumerated(self, entry: ScoreTails | None) -> TableTails | None:
        """Return the tails of such an entry by enumeration, if it compares two proportions."""
        if entry is None or self._cells is None or self._cells.trials is None:
            return None
        return TableTails.of(self._cells, entry)

    def conditional(self, entry: ScoreTails | None) -> RatioTails | None:
        """Return the tails of such an entry given the total count, if it compares two rates."""
        if entry is None or self._cells is None or self._cells.trials is not None:
            return None
        return RatioTails.of(self._cells, entry)


def _with_entry_fixed(
    parameters: Parameters,
    functions: dict[str, Quantity],
    shape: tuple[int, ...],
    position: int,
    value: float,
) -> Region:
    """Return the null that one entry of the only variable in `functions` has a value."""
    lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
    lower.flat[position] = upper.flat[position] = value
    return restrict(parameters, dict.fromkeys(functions, (lower, upper)), functions)


def _is_identified(model: RegressionModel) -> bool:
    """Tell whether the columns are not collinear, and are no more than the rows could inform."""
    design = np.vstack([each.reshape(-1, each.shape[2]) for each in model.slopes])
    norms = np.linalg.norm(design, axis=0)
    if not (np.isfinite(norms).all() and norms.all()):
        return False
    eigenvalues = np.linalg.eigvalsh(design.T @ design / norms / norms[:, None])
    return bool(eigenvalues[0] > LEAST_EIGENVALUE * eigenvalues[-1])


def _moves(value: EntryValue, model: RegressionModel) -> bool:
    """Tell whether any parameter moves an entry."""
    coordinates = model.coordinates
    # In the units of a covariate such as a year, a link would be at its limit at every point.
    units = np.where(coordinates.is_bounded, 1.0, model.units)
    return len({value(coordinates.natural(units * coordinates.arbitrary(k))) for k in range(3)}) > 1
