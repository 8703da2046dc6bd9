"""The exact tails of logistic and Poisson models with group effects."""

from functools import cached_property

import numpy as np

from pymc_universal._exact.coordinates import Coordinates, EntryValue
from pymc_universal._exact.laws.shared import SharedLaws, is_moved
from pymc_universal._exact.mixed.between import BetweenTails, InterceptCentre
from pymc_universal._exact.mixed.intercepts import InterceptModel
from pymc_universal._exact.mixed.model import GroupedModel, Layout
from pymc_universal._exact.mixed.tails import GroupedCentre, GroupedTails
from pymc_universal._exact.studies.evidence import Evidence
from pymc_universal._exact.studies.model import Studies
from pymc_universal._exact.studies.tails import tails_of
from pymc_universal._exact.tests import Tails
from pymc_universal._exact.tolerances import EVENTS_EACH
from pymc_universal._likelihood.moments import Moments
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.analysis import linear
from pymc_universal._model.analysis.structure import count_family
from pymc_universal._model.compile import predictors


class MixedLaws(SharedLaws):
    """The ways that need a canonical link, and Normal effects."""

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
        if not is_moved(value, model):
            return None
        return BetweenTails(
            self._intercept_centre, value, *self._range(value), critical, self._nulls(value)
        )

    def has_few_events(self) -> bool:
        """Tell from the outcomes whether such a model has too few events, or too few failures."""
        model = self.intercepts
        assert model is not None
        events, trials = model.y.sum(), model.cells.trials
        fewer = events if trials is None else min(events, trials.sum() - events)
        return bool(fewer < EVENTS_EACH * model.coordinates.size)

    def has_single_events(self) -> bool:
        """Tell from the outcomes whether no group of binary rows has a second event, or failure."""
        y, layout = flat_values(self._likelihood.outcomes), self._layout
        if layout is None or max(y.max(), layout.trials.max()) > 1:
            return False
        return any(np.bincount(layout.labels, each).max() <= 1 for each in (y, 1 - y))
