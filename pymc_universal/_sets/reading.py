"""A model, read for a question about some of its variables."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.bounds import Between, Bounds
from pymc_universal._model.graphs.graph import data_value
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._model.prepare.preparation import Options, PreparedModel
from pymc_universal._model.rewrites.free_coefficients import idle_scales
from pymc_universal._sets import targets as by_name
from pymc_universal._sets.profile import Entry
from pymc_universal._sets.targets import Target


class Reading:
    """A model, and what is wanted of it.

    Attributes
    ----------
    whole : Null
        All of its distributions.
    targets : dict
        The variables and entries that are wanted, under the user's names.
    entries : list of Entry
        Their entries, each once, with the ranges that the priors give them.
    idle : set of str
        The scales that only multiply free values, so that the data say nothing of their size.
    """

    def __init__(self, model: PreparedModel, whole: Null, targets: dict[str, Target]) -> None:
        self.model, self.whole, self.targets = model, whole, targets
        self.names = {target.layout.name for target in targets.values()}
        entries = (entry for target in targets.values() for entry in target.entries(whole, None))
        self.entries = list(dict.fromkeys(entries))
        self.idle = idle_scales(whole.model.model_graph)
        self._data = self._data_arrays()
        self._domains: dict[str, Bounds] = {}

    @classmethod
    def of(cls, var_names: Any, model: Any, options: Options) -> Self:
        """Read a model, and the `var_names` argument."""
        if var_names is None:
            var_names = by_name.every_name(model, options)
        return cls(*by_name.read(by_name.read_names(var_names), model, options))

    def parts(self) -> list[Self]:
        """Read the model anew for each set of names that changes it in another way.

        Effects that are in question are not integrated out, and that must not cost the others.
        Nor must an idle scale, which gives the likelihood a level ridge.
        """
        rewritten = self.model.rewritten
        effects = {each.name for each in rewritten.effects}
        parts: dict[tuple, list[str]] = defaultdict(list)
        for name, target in self.targets.items():
            owner = target.layout.name
            in_question = frozenset(rewritten.underlying([owner]) & effects)
            form = self.model.reduced_for([owner])[0].about([owner], self.model.options.any_priors)
            parts[in_question, id(form), owner in self.idle].append(name)
        if len(parts) == 1:
            return [self]
        return [self.of(names, self.model.model, self.model.options) for names in parts.values()]

    def domain(self, entry: Entry) -> Entry:
        """Widen an entry's range past its prior's bounds, as far as values there can be tested."""
        parameters = self.whole.likelihood.parameters
        variable = parameters.variables.get(entry.name)
        is_fixed = variable and (variable.kind != "elementwise" or parameters.is_integer(variable))
        if is_fixed or not entry.is_bounded:
            return entry
        if entry.name not in self._domains:
            self._domains[entry.name] = self.model.value_range(entry.name)
        lower, upper = (end[entry.position] for end in self._domains[entry.name])
        domain = replace(entry, lower=min(lower, entry.lower), upper=max(upper, entry.upper))
        if variable is None and domain != entry:
            ends = (entry.lower, domain.lower), (entry.upper, domain.upper)
            try:
                self._wider_priors(entry, *next(pair for pair in ends if pair[0] != pair[1]))
            except UnsupportedModelError:
                return entry  # It is made from a variable whose prior cannot be widened.
        return domain

    def _wider_priors(self, entry: Entry, limit: float, farthest: float) -> tuple:
        value = limit + np.clip(farthest - limit, -1, 1) / 2
        return self.model.priors_for({entry.name: Between(*entry.fixed_at(value)[entry.name])})

    def widened(self, entry: Entry, limit: float, farthest: float) -> Self:
        """Read the model as a test does whose null lies between an entry's limit and `farthest`."""
        priors = self._wider_priors(entry, limit, farthest)
        options = replace(self.model.options, wider_priors=priors)
        names = [name for name, each in self.targets.items() if each.layout.name == entry.name]
        return self.of(names, self.model.model, options)

    def switches_off(self, entry: Entry) -> bool:
        """Tell whether some group effects drop out of the model when an entry is 0."""
        return entry.lower == 0 and self.model.switches_off(frozenset([entry.name]))

    def _data_arrays(self) -> list[np.ndarray]:
        return list(map(data_value, self.model.rewritten.model_graph.data.values()))

    def check_unchanged(self) -> None:
        """Refuse to read the model again once it has other data."""
        if any(old is not new for old, new in zip(self._data, self._data_arrays(), strict=True)):
            raise ValueError(
                "This value needs the model to be read again, and its data have changed since the "
                "set was found. Call `confidence_set` again with the earlier data."
            )
