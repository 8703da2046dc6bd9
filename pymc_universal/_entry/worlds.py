"""A model and a null whose data can be drawn again and again, with nothing compiled anew."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_universal._entry import subject
from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import hypothesis
from pymc_universal._model.checking import exposures
from pymc_universal._model.hypothesis import Null
from pymc_universal._model.null import Layout, listed
from pymc_universal._model.region import restrict
from pymc_universal._statistic.denominator import reachable

Truth = dict[str, np.ndarray]


class World:
    """Private copies of a model and its null. They start with the user's data.

    Attributes
    ----------
    alternative, other : Subject
        The model, and the null's model.
    null : Null
        The null, on the data now held.
    """

    def __init__(self, null: Any, model: Any, options: subject.Options) -> None:
        if null is None:
            raise subject.not_a_null(null)
        self.alternative, self.other, self.null = subject.read(
            null, model, replace(options, simulated=True)
        )

    def check_drawable(self, origin: subject.Subject) -> None:
        """Refuse a model that does not say how its data arise."""
        observed = origin.source.reading.observed
        if any(seen.law is None for seen in observed):
            raise UnsupportedModelError(
                "Data cannot be drawn from a likelihood that is written as a Potential. Write it "
                "as an observed variable, with `pm.Censored` or `pm.CustomDist`."
            )
        likelihood = origin.likelihood(origin.restricted)
        if suspects := exposures.candidates(origin.restricted.reading, likelihood):
            region = restrict(likelihood.parameters, {}, {}).as_written()
            fitted = reachable(likelihood.on(), region, np.random.default_rng(0)).z
            exposures.refuse_survival(likelihood, suspects, fitted, exposures.SURE)
        for each in (self.alternative, self.other):
            series = any(seen.dependence == "past" for seen in each.source.reading.observed)
            if not series and each.likelihood(each.restricted).ordered:
                raise UnsupportedModelError(
                    "A covariate holds earlier outcomes, and would not follow them in simulated "
                    "data. Write the dependence into the model, as `pm.AR` does."
                )

    def layout(self, origin: subject.Subject, name: str) -> Layout:
        """Look up a variable, which may bear on the data only through group effects."""
        form = origin.source.form()
        if name in form.testable:
            return form.layout(name)
        return hypothesis.layouts(form, origin.likelihood(form), [name])[name]

    def truth(self, origin: subject.Subject, given: Any) -> Truth:
        """Check that a point gives every parameter but the group effects a possible value."""
        if not isinstance(given, Mapping):
            raise TypeError(
                f"`truth` must be a dict from names to values, not {type(given).__name__}."
            )
        given = dict(zip(hypothesis.variable_names(given), given.values(), strict=True))
        source, form = origin.source, origin.source.form()
        likelihood = origin.likelihood(form)
        parameters, truth, derived = likelihood.parameters, Truth(), Truth()
        for name, value in given.items():
            lower, upper = self.layout(origin, name).bounds(value)
            if (lower != upper).any():
                raise ValueError(f"`truth` must give every entry of `{name}` one value.")
            hypothesis.check_support(parameters, form.layout(name), lower, upper)
            (truth if name in parameters.variables else derived)[name] = lower
        needed = source.needed(truth)
        if lacking := [name for name in needed if name not in truth]:
            raise ValueError(
                f"`truth` lacks a value for `{lacking[0]}`. It needs {listed(needed)}."
            )
        pinned = parameters.unpinned()
        for name, value in truth.items():
            pinned[parameters.variables[name].natural] = value.ravel()
        implied = parameters.point(parameters.base, pinned)
        for name, value in derived.items():
            known = name in implied and form.parents(name) <= set(truth)
            if known and np.allclose(implied[name], value, rtol=1e-6, atol=1e-9):
                continue
            raise ValueError(
                f"`{name}` is a Deterministic, and the rest of `truth` does not give it that "
                "value. Leave it out, and set the variables that it is made from."
            )
        return truth

    def redraw(self, origin: subject.Subject, truth: Truth, rng: np.random.Generator) -> Null:
        """Draw data from one of the models, give them to both, and return the null on them."""
        first, second = self.alternative, self.other
        drawn, order = origin.source.simulator.draw(truth, rng), self.null.likelihood.order
        if origin is not first:
            drawn = [drawn[i] for i in np.argsort(order)]
        first.source.simulator.hold(drawn)
        second.source.simulator.hold([drawn[i] for i in order])
        old, new = self.null.likelihood, second.likelihood(self.null.model)
        return replace(
            self.null, likelihood=replace(new, starts=old.starts, order=order, strata=old.strata)
        )
