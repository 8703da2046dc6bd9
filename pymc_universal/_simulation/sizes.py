"""A planned study at any size, counted in rows, groups or trials."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core.seeds import seeded_rng
from pymc_universal._model.analysis.structure import count_family
from pymc_universal._model.prediction import resized
from pymc_universal._model.prepare import units
from pymc_universal._simulation.resampling import systematic
from pymc_universal._simulation.study import Study
from pymc_universal._universal.request import Request

MOST_ROWS, MOST_GROUPS, MOST_TRIALS = 100_000, 2_000, 10_000_000
FEW_TOTALS = 10  # binomial rows, up to which their trials are counted
FEWEST = 4


class Sizes:
    """Simulates a test at any size.

    Attributes
    ----------
    unit : {"rows", "groups", "trials"}
        What a size counts.
    own, least, most : int
        The model's own size, and the range that is worth trying.
    design : str
        What is kept as the size changes, in words.
    """

    def __init__(self, null: Any, request: Request, truth: Any) -> None:
        self._null, self._given = null, truth
        self.study = study = Study(null, request, resamples=True, wants_e_values=False)
        self.methods = study.methods
        prepared = study.simulator.alternative
        self.truth = study.simulator.truth(prepared, truth)
        self._check_outside_null()
        self._likelihood = likelihood = prepared.likelihood(prepared.alternative)
        self._effects = {each.name for each in prepared.rewritten.effects}
        self._resized: dict[int, Study] = {}
        first = likelihood.outcomes[0]
        is_binomial = count_family(prepared.alternative.model_graph) == "Binomial"
        is_alone = len(likelihood.outcomes) == 1 and isinstance(null, Mapping)
        self.design = "the mix of covariates that the model's rows have"
        if not study.has_independent_rows:
            self._group = self._groups(is_alone)
            self.unit, self.own, self.least = "groups", int(self._group.max()) + 1, FEWEST
            each = len(self._group) / self.own
            self.most = min(MOST_GROUPS, round(MOST_ROWS / each))
            self.design = f"{each:.3g} rows a group on average, and {self.design}"
        elif is_binomial and is_alone and first.trials is not None and len(first) <= FEW_TOTALS:
            self._trials = np.broadcast_to(first.columns[first.trials], len(first))
            self.unit, self.own = "trials", int(self._trials.sum())
            self.least, self.most = max(FEWEST, 2 * len(first)), MOST_TRIALS
            self.design = "each row's share of the trials"
        else:
            self.unit, self.own = "rows", study.n_rows
            self.least, self.most = max(FEWEST, len(likelihood.parameters.base) + 2), MOST_ROWS

    def _check_outside_null(self) -> None:
        bounds = self.study.simulator.null.bounds
        if bounds and all(
            name in self.truth and np.all((lower <= self.truth[name]) & (self.truth[name] <= upper))
            for name, (lower, upper) in bounds.items()
        ):
            raise ValueError(
                f"No size reaches that power, since the truth meets the null "
                f"({self.study.simulator.null.statement}). Give `truth` the effect to be found."
            )

    def _groups(self, is_alone: bool) -> np.ndarray:
        """Return the group of each row, having checked that the groups are independent."""
        likelihood, prepared = self._likelihood, self.study.simulator.alternative
        if not is_alone:
            raise resized.not_resizable("that needs one observed variable, and a dict as the null")
        (outcome,) = likelihood.outcomes
        if likelihood.ordered or outcome.length != len(outcome):
            raise resized.not_resizable("it is a series, or has missing outcomes")
        if self._effects & set(self.truth):
            raise ValueError("`truth` must leave out the group effects, which are drawn afresh.")
        group = units.units(prepared.alternative, [likelihood], self.study.request.options.groups)
        rows, effects = likelihood.links
        is_shared = pd.Series(group.group[rows]).groupby(effects).nunique().max() > 1
        if is_shared or prepared.maximised:
            raise resized.not_resizable(f"its groups are crossed, or fewer than {FEWEST}")
        return group.group

    def _with_groups(self, size: int) -> Request:
        request, (outcome,) = self.study.request, self._likelihood.outcomes
        by_group = pd.DataFrame(outcome.covariates()).groupby(self._group)
        traits = np.c_[by_group.mean(), by_group.size()]
        members = [by_group.indices[k] for k in systematic(traits, size, seeded_rng(request.seed))]
        group = np.arange(size).repeat(list(map(len, members)))
        model = resized.with_groups(request.model, self._effects, np.concatenate(members), group)
        options = request.options
        options = options if options.groups is None else replace(options, groups=group)
        return replace(request, model=model, options=options)

    def _with_trials(self, size: int) -> Request:
        ends = np.rint(size * self._trials.cumsum() / self.own).astype(int)
        model = resized.with_trials(self.study.request.model, np.diff(ends, prepend=0).clip(1))
        return replace(self.study.request, model=model)

    def rejections(self, size: int, numbers: range) -> int:
        """Test some of a series of data sets of one size, and count the rejections."""
        study, n_rows = self.study, size if self.unit == "rows" else 0
        if not n_rows:
            if size not in self._resized:
                request = (self._with_groups if self.unit == "groups" else self._with_trials)(size)
                request = replace(request, seed=request.seed + size)
                self._resized[size] = Study(
                    self._null, request, resamples=False, wants_e_values=False
                )
            study = self._resized[size]
        truth = study.simulator.truth(study.simulator.alternative, self._given)
        p_values = study.run((study.test(truth, n_rows, each) for each in numbers), len(numbers))[1]
        self.methods |= study.methods
        return int(np.sum(p_values <= study.request.alpha))
