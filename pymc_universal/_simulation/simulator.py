"""A model and a null whose data can be drawn again and again, with nothing compiled anew."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._fit.denominator.high_points import reachable
from pymc_universal._likelihood.bounds import Layout, check_support
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.region import restrict
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.data_checks import exposures
from pymc_universal._model.data_checks.tolerances import SURE
from pymc_universal._model.prepare import hypothesis, preparation, rewriting
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._model.rewrites.smoothing import Edges

Truth = dict[str, np.ndarray]


class SimulatedModel(preparation.PreparedModel):
    """A model whose outcomes are replaced. What was decided on the user's data still stands."""

    _reader = staticmethod(rewriting.read_copy)

    def likelihood(
        self, compiled: CompiledModel, kernel: Edges | None = None, opened: bool = False
    ) -> Likelihood:
        """Return the likelihood of the outcomes that are now held."""
        if (compiled, kernel, opened) not in self._bound:
            return super().likelihood(compiled, kernel, opened)
        functions = compiled.likelihood(self.unit_dim, self.options.engine, kernel, opened)
        return self.checks.applied(functions.bind())

    def check_possible(self, compiled: CompiledModel) -> None:
        """Accept any outcomes, since the user's may be placeholders."""


class Simulator:
    """Private copies of a model and its null. They start with the user's data.

    Attributes
    ----------
    alternative, other : PreparedModel
        The model, and the null's model.
    null : Null
        The null, on the data now held.
    """

    def __init__(self, null: Any, model: Any, options: preparation.Options) -> None:
        if null is None:
            raise preparation.not_a_null(null)
        self.alternative, self.other, self.null = preparation.read(
            null, model, options, prepare=SimulatedModel
        )

    def check_drawable(self, origin: preparation.PreparedModel) -> None:
        """Refuse a model that does not say how its data arise."""
        observed = origin.rewritten.model_graph.observed
        if any(obs.dist is None for obs in observed):
            raise UnsupportedModelError(
                "Data cannot be drawn from a likelihood that is written as a Potential. Write it "
                "as an observed variable, with `pm.Censored` or `pm.CustomDist`."
            )
        likelihood = origin.likelihood(origin.restricted)
        if suspects := exposures.candidates(origin.restricted.model_graph, likelihood):
            region = restrict(likelihood.parameters, {}, {}).as_written()
            fitted = reachable(likelihood.on(), region, np.random.default_rng(0)).z
            if found := exposures.survival_variables(likelihood, suspects, fitted, SURE):
                raise exposures.not_poisson(likelihood.outcomes[found[0]].name, "simulated")
        for each in (self.alternative, self.other):
            series = any(obs.dependence == "past" for obs in each.rewritten.model_graph.observed)
            if not series and each.likelihood(each.restricted).ordered:
                raise UnsupportedModelError(
                    "A covariate holds earlier outcomes, and would not follow them in simulated "
                    "data. Write the dependence into the model, as `pm.AR` does."
                )

    def layout(self, origin: preparation.PreparedModel, name: str) -> Layout:
        """Look up a variable, which may bear on the data only through group effects."""
        compiled = origin.rewritten.compiled()
        if name in compiled.testable:
            return compiled.layout(name)
        return hypothesis.layouts(compiled, origin.likelihood(compiled), [name])[name]

    def truth(self, origin: preparation.PreparedModel, given: Any) -> Truth:
        """Check that a point gives every parameter but the group effects a possible value."""
        if not isinstance(given, Mapping):
            raise TypeError(
                f"`truth` must be a dict from names to values, not {type(given).__name__}."
            )
        given = origin.rewritten.by_variable(given)
        rewritten = origin.rewritten
        compiled = origin.rewritten.compiled()
        parameters = compiled.transform.bind(set(compiled.transform.values))
        truth = Truth()
        derived = Truth()
        for name, value in given.items():
            lower, upper = self.layout(origin, name).bounds(value)
            if (lower != upper).any():
                raise ValueError(f"`truth` must give every entry of `{name}` one value.")
            check_support(parameters, compiled.layout(name), lower, upper)
            (truth if name in parameters.variables else derived)[name] = lower
        needed = rewritten.needed(truth)
        if lacking := [name for name in needed if name not in truth]:
            raise ValueError(
                f"`truth` lacks a value for `{lacking[0]}`. It needs {listed(needed)}."
            )
        fixed = parameters.nothing_fixed()
        for name, value in truth.items():
            fixed[parameters.variables[name].natural] = value.ravel()
        implied = parameters.point(parameters.base, fixed)
        for name, value in derived.items():
            known = name in implied and compiled.parents(name) <= set(truth)
            if known and np.allclose(implied[name], value, rtol=1e-6, atol=1e-9):
                continue
            raise ValueError(
                f"`{name}` is a Deterministic, and the rest of `truth` does not give it that "
                "value. Leave it out, and set the variables that it is made from."
            )
        return truth

    def redraw(
        self, origin: preparation.PreparedModel, truth: Truth, rng: np.random.Generator
    ) -> Null:
        """Draw data from one of the models, give them to both, and return the null on them."""
        first = self.alternative
        second = self.other
        drawn = origin.rewritten.sampler.draw(truth, rng)
        order = self.null.likelihood.order
        if origin is not first:
            drawn = [drawn[i] for i in np.argsort(order)]
        first.rewritten.sampler.hold(drawn)
        if second is not first:
            second.rewritten.sampler.hold([drawn[i] for i in order])
        old = self.null.likelihood
        new = second.likelihood(self.null.model)
        return replace(
            self.null,
            likelihood=replace(new, first_units=old.first_units, order=order, strata=old.strata),
        )
