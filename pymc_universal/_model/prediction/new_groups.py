"""New rows from groups that the model has not seen, such as a new study of a meta-analysis.

One old group stands in for every new one, with its effects drawn afresh from their population. The
held-out groups are given the same stand-in, so that one function scores them and the new ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pymc_universal._core.columns import label
from pymc_universal._core.text import shown
from pymc_universal._likelihood.interface import Subset
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.prediction import groups, predictive, rows
from pymc_universal._model.prediction.from_arrays import Arrays
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prediction.rows import NewData, Rows, Values
from pymc_universal._model.prediction.tolerances import SAME_ROW
from pymc_universal._model.read import bambi

N_DRAWS = 61  # of a new group's effects


@dataclass(frozen=True)
class NewGroups:
    """The new rows that have unseen levels in the same grouping columns.

    Attributes
    ----------
    names : tuple of str
        Those columns. There are none for rows of known groups.
    places : numpy.ndarray
        The rows' places among all the new ones.
    example : str
        The first of them, in words.
    """

    regression: Regression
    names: tuple[str, ...]
    places: np.ndarray
    example: str

    @property
    def is_new(self) -> bool:
        """Whether these rows have effects that no old row shares."""
        return bool(self.names) or any(self._is_by_row)

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        effects = self.regression.prepared.alternative.model_graph.effects
        return [each.value.type.shape for each in effects]

    @property
    def _are_independent(self) -> bool:
        """Whether there are effects, and none is the state of a series."""
        effects = self.regression.prepared.alternative.model_graph.effects
        return {dist_name(each.prior) for each in effects} == {"Normal"}

    @property
    def _is_by_row(self) -> list[bool]:
        """Mark the arrays of effects that have an entry for each row, and no index."""
        size = self.regression.old_rows.count
        covariates = self.regression.covariates
        is_direct = isinstance(covariates, Arrays) and size not in covariates.levels.values()
        return [is_direct and self._are_independent and size in shape for shape in self._shapes]

    def old_groups(self) -> np.ndarray:
        """Number the groups of the rows with outcomes. Nested ones go by the outermost."""
        old = _old_places(self.regression)
        codes = [pd.factorize(self.regression.covariates.column(n)[old])[0] for n in self.names]
        if not codes:
            return np.arange(len(old))
        # The rows are the first nodes of a graph, and each column's levels come after.
        starts = np.tile(np.arange(len(old)), len(codes))
        ends = np.concatenate([each + len(old) * (j + 1) for j, each in enumerate(codes)])
        links = coo_array((np.ones(len(ends)), (starts, ends)), shape=(ends.max() + 1,) * 2)
        return pd.factorize(connected_components(links, directed=False)[1][: len(old)])[0]

    def like_new(self, places: np.ndarray) -> Rows:
        """Return the distribution that old rows would have in new groups."""
        stand_in = np.full(len(places), _old_places(self.regression)[0])
        return self._mixed(places, stand_in)

    def _mixed(self, for_covariates: np.ndarray, for_groups: np.ndarray) -> Rows:
        """Make rows from the covariates of some old rows, and the groups of others."""
        covariates = self.regression.covariates
        columns = {
            name: covariates.column(name)[for_groups if name in self.names else for_covariates]
            for name in covariates.needed
        }
        return self.regression.at(NewData(columns, pd.RangeIndex(len(for_groups))))

    def check_alike(self) -> None:
        """Refuse groups that differ by more than their effects, so that none can stand in."""
        if not self.names:
            return
        if not (self._are_independent and self._are_alike()):
            raise ValueError(
                f"{self.example}, which is an unseen level, and the model does not say what a new "
                "group is like. The groups must differ only by independent effects from one "
                "population, which can be integrated out. Give any covariate of the groups an "
                "entry for each row."
            )

    @np.errstate(all="ignore")
    def _are_alike(self) -> bool:
        """Tell whether all groups give a row the same law, once they have the same effects."""
        regression = self.regression
        compiled = regression.prepared.alternative
        old = _old_places(regression)
        table = pd.DataFrame({n: regression.covariates.column(n)[old] for n in self.names})
        one_of_each = old[~table.duplicated()]
        probes = self._mixed(np.full(len(one_of_each), old[0]), one_of_each)
        parameters = regression.likelihood.parameters
        z = parameters.base + 0.1 * np.sin(1.0 + np.arange(len(parameters.base)))
        same_effects = 0.1 * _standard_draws(self._shapes)[0] + 0.03
        values = predictive.by_name(compiled)(z, parameters.nothing_fixed(), same_effects)
        y = regression.likelihood.outcomes[0].values[0]
        batches = predictive.predictives(probes, [values])
        logs = np.concatenate([b.log_density(np.full(len(b.lowest), y)) for b in batches])
        return np.allclose(logs, logs[0], SAME_ROW, 0, equal_nan=True)

    def draws(self, d1: Subset, z: np.ndarray) -> list[Values]:
        """Return the fitted values, with the effects of a new group drawn from their population."""
        compiled = self.regression.prepared.alternative
        named = predictive.by_name(compiled)
        if not self.is_new:
            return [named(z, d1.fixed, predictive.fitted_effects(compiled, d1, z))]
        (outcome,) = self.regression.likelihood.outcomes
        others = np.intersect1d(d1.outcomes[0].rows, outcome.rows[self.old_groups() > 0])
        without_stand_in = self.regression.likelihood.on(others).fix(d1.fixed)
        fitted = predictive.fitted_effects(compiled, without_stand_in, z)
        # An effect that no fitted row reads is left at its population's centre, which is 0.
        is_unread = (np.abs(fitted) < SAME_ROW) & bool(self.names)
        is_drawn = is_unread | np.repeat(self._is_by_row, [np.prod(s) for s in self._shapes])
        drawn = np.where(is_drawn, _standard_draws(self._shapes), fitted)
        return [named(z, d1.fixed, effects) for effects in drawn]


def read(regression: Regression, new_data: Any) -> tuple[NewData, list[NewGroups]]:
    """Check the user's new rows, with the stand-in for each new group, and sort them by kind."""
    given, index = rows.as_columns(new_data)
    old = {
        name: regression.covariates.column(name)[_old_places(regression)]
        for name in _grouping_columns(regression)
        if name in given and np.ndim(given[name]) <= 1
    }
    values = {name: np.asarray(given[name], object) for name in old}
    unseen = {name: _is_unseen(regression, values[name], old[name]) for name in old}
    if not any(each.any() for each in unseen.values()):
        new = regression.read(new_data)
        return new, [NewGroups(regression, (), np.arange(len(new.index)), "")]

    lengths = {name: len(each) for name, each in values.items() if each.ndim}
    rows.common_index(lengths, index)
    is_in_new_group = np.any(np.broadcast_arrays(*unseen.values()), axis=0)
    # The whole cell stands in while the rows are checked, since only that is sure to be known.
    given |= {
        name: np.where(is_in_new_group & ~pd.isna(values[name]), old[name][:1].item(), values[name])
        .tolist()
        for name in old
    }  # fmt: skip
    is_dict = isinstance(new_data, Mapping)
    new = regression.read(given if is_dict else pd.DataFrame(given, index if len(index) else None))
    shape = (len(new.index),)
    values = {name: np.broadcast_to(each, shape) for name, each in values.items()}
    table = pd.DataFrame({name: np.broadcast_to(each, shape) for name, each in unseen.items()})
    for name, column in old.items():
        levels = pd.unique(column)  # The first is the stand-in's.
        new.columns[name] = levels[_places(levels, values[name]).clip(0)]
    kinds = []
    for pattern in table.drop_duplicates().to_numpy():
        places = np.flatnonzero((table == pattern).all(axis=1))
        names = tuple(table.columns[pattern])
        held = " and ".join(f"`{n}` is {shown(label(values[n][places[0]]))}" for n in names)
        example = f"{held} in row {new.index[places[0]]} of `new_data`"
        kinds.append(NewGroups(regression, names, places, example))
    return new, sorted(kinds, key=lambda kind: kind.names)


def _old_places(regression: Regression) -> np.ndarray:
    """Return the places of the rows that have outcomes. The first one's groups are the stand-in."""
    return regression.likelihood.outcomes[0].columns[0]


def _grouping_columns(regression: Regression) -> list[str]:
    covariates = regression.covariates
    if not isinstance(covariates, Arrays):
        return sorted(bambi.grouping_columns(regression.model))
    model_graph = covariates.model_graph
    data = [model_graph.data[name] for name in covariates.needed]
    indices = [g.codes for g in groups.find(model_graph, covariates.wanted, data) if g.is_index]
    used = set(graph.sources(indices))
    names = [name for name, var in zip(covariates.needed, data, strict=True) if var in used]
    return [name for name in names if covariates.column(name).ndim == 1]


def _places(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pd.Index(levels, dtype=object).get_indexer(pd.Index(values.ravel(), dtype=object))


def _is_unseen(regression: Regression, values: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Mark the labels that no old row has. What is no label at all is left to the usual checks."""
    flat = pd.Series(values.ravel())
    is_label = flat.notna()
    if not regression.is_bambi:
        is_label &= pd.to_numeric(flat, errors="coerce").astype(float) % 1 == 0
    return (is_label.to_numpy() & (_places(pd.unique(old), values) < 0)).reshape(values.shape)


def _standard_draws(shapes: list[tuple[int, ...]]) -> np.ndarray:
    """Draw a Latin hypercube of shape (N_DRAWS, n_effects), the same for every group.

    An array's groups are taken to lie along its longest axis.
    """
    rng = np.random.default_rng(0)
    nodes = special.ndtri((np.arange(N_DRAWS) + 0.5) / N_DRAWS)
    pieces = []
    for shape in shapes:
        of_one_group = list(shape)
        if shape:
            of_one_group[int(np.argmax(shape))] = 1
        draws = rng.permuted(np.broadcast_to(nodes, (*of_one_group, N_DRAWS)), axis=-1)
        pieces.append(np.broadcast_to(draws, (*shape, N_DRAWS)).reshape(-1, N_DRAWS))
    return np.concatenate(pieces).T
