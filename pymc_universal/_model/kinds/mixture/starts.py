"""The search of a mixture's likelihood: assign rows to components, fit, and let go."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pymc_universal._fit.denominator.search import RoughSearch
from pymc_universal._fit.search import Search, is_degenerate
from pymc_universal._fit.starts import Starts
from pymc_universal._fit.tolerances import SAME
from pymc_universal._fit.tuning import COLLAPSED, START
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.region import Region
from pymc_universal._model.kinds.mixture import assignments, em
from pymc_universal._model.kinds.tolerances import CLEAR_LEAD, CLEAR_LEAD_PER_ROW, CLEAR_PATIENCE
from pymc_universal._optimize.newton import ascend

#: With more components than the first, an estimate starts with rows in only the second number.
MANY_COMPONENTS, FEW_COMPONENTS = 9, 4


class MixtureStarts(Starts):
    """Starts from assignments of rows to components.

    Parameters
    ----------
    names : tuple of str
        The weights, means and scales, if the model is a plain mixture of bell-shaped laws.
    data : Subset
        The rows to fit.
    """

    has_labels = first_suffices = True

    def __init__(self, names: tuple[str, ...], data: Subset) -> None:
        self.names, self.data = names, data
        self._origin: np.ndarray | None = None

    def _fit(self, search: Search, assignment: assignments.Assignment, start: np.ndarray) -> None:
        search.local_fit(search.loose_fit(assignments.assigned(self.data, assignment), start))

    def direct(self, search: Search) -> None:
        """Fit from EM's solution, if the model is a plain mixture of bell-shaped laws."""
        if em.applies(self.names, self.data):
            start, basis = em.start(self.names, self.data, search.rng)
            if np.isfinite(basis).all():
                search.local_fit(start, basis)

    def of_estimates(
        self, subsets: Sequence[Subset], rngs: Sequence[np.random.Generator]
    ) -> np.ndarray | None:
        """Return EM's solutions, if the model is a plain mixture and the subsets of one length."""
        if len({each.size for each in subsets}) > 1 or not em.applies(self.names, subsets[0]):
            return None
        return em.solutions(self.names, subsets, rngs)

    def first(self, search: Search) -> None:
        """Fit from two plain assignments, and from random ones if there are many components."""
        data = self.data
        if max(outcome.components for outcome in data.mixtures) > MANY_COMPONENTS:
            # Such a mixture stands for a Dirichlet process, whose prior leaves most of them empty.
            self._fit(search, assignments.by_quantile(data, FEW_COMPONENTS), search.base)
            return
        self._fit(search, assignments.by_quantile(data), search.base)
        self._fit(search, assignments.by_gaps(data), search.best.z)
        for _ in range(2 * (max(outcome.components for outcome in data.mixtures) - 2)):
            self._fit(search, assignments.at_random(data, search.rng), search.best.z)

    def vary(self, search: Search, start: np.ndarray) -> None:
        """Fit from an estimate, and from it with the rows cut at their widest gaps."""
        search.local_fit(start)
        self._fit(search, assignments.by_gaps(self.data), start)

    def labelled_as(self, z: np.ndarray) -> Callable[[np.ndarray], bool]:
        """Return a test of whether each component is closest to its namesake at `z`."""
        return partial(assignments.keeps_labels, self.data, assignments.shares(self.data, z))

    def explore(self, search: Search, patience: int, most: int) -> bool:
        """Rearrange each new best fit. The peaks are reached by those moves, not by chance."""
        data = self.data
        fresh = self._fresh(search)
        for rule in (assignments.by_quantile, assignments.by_gaps, assignments.by_spread):
            self._fit(search, rule(data), self._neutral(search))
        rearranged = -math.inf
        waited_from = search.n_starts
        while search.n_starts < most:
            if search.best.value > rearranged + SAME and not self._is_clear_cut(search):
                rearranged = search.best.value
                origin = self._neutral(search)
                for assignment in assignments.rearranged(data, search.best.z, search.rng):
                    self._fit(search, assignment, origin)
                waited_from = search.n_starts
                continue
            if self._is_clear_cut(search):
                patience = min(patience, CLEAR_PATIENCE)
            if search.n_starts - max(search.improved_at, waited_from) >= patience:
                return True
            if search.n_starts % 4:
                self._fit(search, assignments.at_random(data, search.rng), self._neutral(search))
            else:
                search.local_fit(next(fresh))
        return False

    def _is_clear_cut(self, search: Search) -> bool:
        """Tell whether the best fit is too well marked for a local move to improve it."""
        runner_up = max((peak.value for peak in search.highest(2)[1:]), default=-math.inf)
        margin = CLEAR_LEAD + CLEAR_LEAD_PER_ROW * self.data.size
        return (
            search.shared
            and runner_up < search.best.value - margin
            and assignments.well_separated(self.data, search.best.z, 2 * margin)
        )

    def _neutral(self, search: Search) -> np.ndarray:
        """Return a start in the data's units at which no component has collapsed or emptied."""
        if self._origin is None:
            # The parameters of a component with no rows drift without limit, and never come back.
            for peak, _ in search.peaks:
                if all((s.sum(axis=0) > 0.5).all() for s in assignments.shares(self.data, peak.z)):
                    z = peak.z
                    break
            else:
                rows = assignments.assigned(self.data, assignments.by_quantile(self.data))
                z = ascend(search.problem_for(rows), search.base, rough=START, rounds=30).z
            run_off = search.region.box.is_log_scale & (np.abs(z) > COLLAPSED)
            self._origin = np.where(run_off, search.base, z)
        return self._origin

    def collapses(self, region: Region, rng: np.random.Generator) -> bool:
        """Tell whether a component can shrink onto one outcome, for an infinite likelihood."""
        if not any(outcome.continuous.any() for outcome in self.data.mixtures):
            return False
        region = region.subregion_at(self.data.likelihood.parameters.base)
        search = RoughSearch(self.data.sample(1000, rng), region, rng)
        data = search.data
        with np.errstate(all="ignore"):
            start = search.loose_fit(
                assignments.assigned(data, assignments.by_quantile(data)), search.base
            )
            shapes = [each.shape for each in data.components(start)]
            for which, outcome in enumerate(data.mixtures):
                dense = np.flatnonzero(outcome.continuous.reshape(shapes[which][0], -1).all(axis=1))
                order = dense[np.argsort(outcome.term_values[dense, 0])]
                for k in range(outcome.components if len(order) else 0):
                    # An outcome of about this component's rank, in case the components are ordered.
                    row = order[round(k / (outcome.components - 1) * (len(order) - 1))]
                    masks = [np.ones(shape, dtype=bool) for shape in shapes]
                    masks[which] = assignments.isolating(row, k, shapes[which])
                    alone = assignments.assigned(data, masks)
                    if is_degenerate(alone, ascend(search.problem_for(alone), start, rounds=20)):
                        return True
        return False
