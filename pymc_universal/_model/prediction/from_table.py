"""New rows for a Bambi model, as a table."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core import arguments
from pymc_universal._core.columns import Label, label
from pymc_universal._core.text import listed, shown
from pymc_universal._model.prediction import rows
from pymc_universal._model.prediction.rows import NewData, Rows
from pymc_universal._model.prepare import other_data
from pymc_universal._model.read import bambi, loading
from pymc_universal._model.read.model_graph import ModelGraph


def graph_of(model: Any) -> ModelGraph:
    """Read a Bambi model as it is written."""
    return bambi.without_guards(loading.read(bambi.build(model)))


class Table:
    """The columns of a Bambi model's table that its formulas read.

    Parameters
    ----------
    model : bambi.Model
        The user's model.
    left_out : frozenset of str
        Grouping columns whose effects are to be taken as 0.
    one_trial : bool
        Whether each new row of a binomial outcome is a single trial.
    """

    def __init__(
        self, model: Any, left_out: frozenset[str] = frozenset(), one_trial: bool = False
    ) -> None:
        self.model = model
        self.left_out = left_out
        self.old = other_data.named(model)
        self.needed = bambi.predictors(model, left_out)
        self.ones: list[str] = []  # the columns that are 1 in every new row
        if (trials := bambi.trials_column(model)) and trials not in self.needed:
            if one_trial:
                self.ones.append(trials)
            else:
                self.needed.append(trials)
        self.levels = {
            name: levels_of(self.old[name]) for name in self.needed if bambi.is_factor(model, name)
        }

    def column(self, name: str) -> np.ndarray:
        """Return a column's old values."""
        return np.asarray(self.old[name])

    def read(self, new_data: Any) -> NewData:
        """Check the user's new rows."""
        given, index = rows.as_columns(new_data)
        if lacking := [f"`{name}`" for name in self.needed if name not in given]:
            raise ValueError(
                f"`new_data` lacks {listed(lacking)}. The model's formula reads the columns "
                f"{listed(self.needed)}."
            )
        for name in self.needed:
            if np.ndim(given[name]) > 1:
                raise ValueError(
                    f"`{name}` must be one column, but has shape {np.shape(given[name])}."
                )
        lengths = {name: len(each) for name, each in given.items() if np.ndim(each)}
        index = rows.common_index(lengths, index)
        columns = {}
        for name in self.needed:
            if name in self.levels:
                values = np.asarray(given[name], object)
            else:
                values = arguments.floats(f"`{name}` in `new_data`", given[name])
            values = np.broadcast_to(values, len(index))
            rows.check_present(name, values, index)
            columns[name] = self._known(name, values, index) if name in self.levels else values
        for names in bambi.crossed_factors(self.model, self.left_out):
            old = pd.MultiIndex.from_arrays([self.column(name) for name in names])
            is_seen = pd.MultiIndex.from_arrays([columns[name] for name in names]).isin(old)
            if not is_seen.all():
                cell = {name: columns[name] for name in names}
                raise rows.unseen_level(cell, int(is_seen.argmin()), index)
        return NewData(columns, index)

    def _known(self, name: str, values: np.ndarray, index: pd.Index) -> np.ndarray:
        """Return the model's own version of each level, such as 4 for 4.0."""
        levels = self.levels[name]
        places = pd.Index(levels, dtype=object).get_indexer(pd.Index(values, dtype=object))
        if (places < 0).any():
            row = places.argmin()
            raise ValueError(
                f"`{name}` is {shown(label(values[row]))} in row {index[row]} of `new_data`, which "
                f"is an unseen level: the model's data have {listed(list(levels))}. The old rows "
                "say nothing certain about a new level."
            )
        return levels[places]

    def at(self, new: NewData) -> Rows:
        """Return the distribution of new rows."""
        # Bambi squeezes its arrays, so a single row is given twice.
        places = np.arange(max(len(new.index), 2)) % len(new.index)
        table = pd.DataFrame(1, pd.RangeIndex(len(places)), self.ones)
        for name, values in new.columns.items():
            table[name] = values[places]
            if name in self.levels:
                table[name] = table[name].astype(self.old[name].dtype)
        model_graph = graph_of(bambi.at_rows(self.model, table, new.index[places], self.left_out))
        return Rows(model_graph, model_graph.observed[0].dist, len(places), len(new.index))


def levels_of(column: pd.Series) -> np.ndarray:
    """List the values that a column takes, in its own order."""
    return np.asarray(column.drop_duplicates().sort_values())


def outcome_labels(model: Any) -> tuple[Label, ...]:
    """Return the user's label for each code of a categorical outcome."""
    response = bambi.response_term(model)
    old = other_data.named(model)
    names = [name for name in response.term.var_names if name in old]
    own = [label(each) for each in levels_of(old[names[0]])] if len(names) == 1 else []
    if model.family.name != "bernoulli":
        by_text = {str(each): each for each in own}
        return tuple(by_text.get(str(each), label(each)) for each in response.levels)
    if not response.categorical:
        return (False, True) if any(each is True for each in own) else (0, 1)
    success = next((e for e in own if str(e) == str(response.success)), label(response.success))
    others = [each for each in own if each != success]
    return (others[0] if len(others) == 1 else f"not {success}"), success
