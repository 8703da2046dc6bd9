"""The exact tails of regressions with independent rows."""

from functools import cached_property

import numpy as np

from pymc_universal._core.errors import NullFitError
from pymc_universal._core.seeds import FULL_FIT, TRIALS, seeded_rng
from pymc_universal._exact.coordinates import Coordinates, EntryValue
from pymc_universal._exact.laws.shared import SharedLaws, is_moved
from pymc_universal._exact.regression.censoring import CensoredCentre, CensoredTails, Censoring
from pymc_universal._exact.regression.centre import Centre
from pymc_universal._exact.regression.laws import Rows, support_of
from pymc_universal._exact.regression.refit_tails import RefitTails
from pymc_universal._exact.regression.score import RegressionModel
from pymc_universal._exact.regression.supports import candidates
from pymc_universal._exact.regression.tails import ScoreTails
from pymc_universal._exact.tolerances import EVENTS_EACH, OTHER_PEAK, RIVAL_PEAK
from pymc_universal._exact.two_by_two import TableTails
from pymc_universal._exact.two_cells import Cells
from pymc_universal._exact.two_rates import RatioTails
from pymc_universal._fit.denominator.supremum import supremum
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._likelihood.region import restrict
from pymc_universal._likelihood.tolerances import LEAST_EIGENVALUE
from pymc_universal._model.analysis.structure import count_family
from pymc_universal._model.compile.draws import atoms_of, bounds_by_row

EDGE_STEP = 2.0  # in a predictor, at which a link that has an edge is past it


class RowLaws(SharedLaws):
    """The ways that need the law of each row."""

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
        if self._centre is None or not is_moved(value, self._centre.model):
            return None
        lower, upper = self._range(value)
        region = self._nulls(value) if self._may_have_rival_peaks else None
        return ScoreTails(self._centre, value, lower, upper, critical, region)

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


def _is_identified(model: RegressionModel) -> bool:
    """Tell whether the columns are not collinear, and are no more than the rows could inform."""
    design = np.vstack([each.reshape(-1, each.shape[2]) for each in model.slopes])
    norms = np.linalg.norm(design, axis=0)
    if not (np.isfinite(norms).all() and norms.all()):
        return False
    eigenvalues = np.linalg.eigvalsh(design.T @ design / norms / norms[:, None])
    return bool(eigenvalues[0] > LEAST_EIGENVALUE * eigenvalues[-1])
