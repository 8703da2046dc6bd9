"""A null, checked against its model and ready to be maximised."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._likelihood.bounds import Bounds, Layout, check_support, variable_names
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.region import Region, needs_function, restrict
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.graphs.dists import arguments, dist_name, nested
from pymc_universal._model.prepare.arithmetic import no_variable


@dataclass(frozen=True)
class Null:
    """A set of distributions for the data.

    Attributes
    ----------
    likelihood : Likelihood
        The likelihood of the model that it is part of.
    region : Region
        The parameters that it allows.
    statement : str
        The null in words.
    space : tuple of str
        The range of each free variable that is searched.
    model : CompiledModel
        The compiled functions behind `likelihood`.
    bounds : dict
        What the user said of each variable.
    """

    likelihood: Likelihood
    region: Region
    statement: str
    space: tuple[str, ...]
    model: CompiledModel
    bounds: Mapping[str, Bounds] = field(default_factory=dict)


def layouts(
    model: CompiledModel, likelihood: Likelihood, names: Iterable[str]
) -> dict[str, Layout]:
    """Look up variables about which the data can say something."""
    found = {}
    for name in names:
        if name not in model.names:
            raise no_variable(name, model)
        if any(name == obs.name for obs in model.model_graph.observed):
            raise ValueError(
                f"`{name}` is an outcome, and not a parameter of the likelihood. To predict it in "
                "new rows, use `prediction_set`."
            )
        used = [v.name for v in likelihood.parameters.variables.values() if v.in_likelihood]
        if name in model.model_graph.summed:
            raise ValueError(
                f"`{name}` gives each row its class and is summed out, so it has no value to test. "
                "Restrict the classes' probabilities instead."
            )
        if name not in model.testable or not model.parents(name) & set(used):
            raise ValueError(
                f"`{name}` is not a parameter of the likelihood or a function of them alone, so "
                f"restricting it restricts nothing. The parameters are {listed(used)}."
            )
        found[name] = model.layout(name)
    return found


def restricted(model: CompiledModel, likelihood: Likelihood, null: Mapping[Any, Any]) -> Null:
    """Read a null that is given as values or intervals for a model's variables."""
    parameters = likelihood.parameters
    named = dict(zip(variable_names(null), null.values(), strict=True))
    shapes = layouts(model, likelihood, named)
    bounds = {name: shapes[name].bounds(given) for name, given in named.items()}
    effective = [check_support(parameters, shapes[name], *bounds[name]) for name in bounds]
    if not any(effective):
        raise ValueError(
            "The null restricts nothing: it allows every value that the priors allow. Fix a "
            'variable, as in `{"slope": 0}`, or bound it with `Between`.'
        )
    general = [n for n in bounds if needs_function(parameters.variables.get(n), bounds[n])]
    functions = {n: model.with_divisors(n, parameters, parameters.support) for n in general}
    region = restrict(parameters, bounds, functions)
    statement = [line for name in bounds for line in shapes[name].describe(*bounds[name])]
    space = _space(model, parameters, bounds)
    return Null(likelihood, region, listed(statement), space, model, bounds)


def whole(model: CompiledModel, likelihood: Likelihood) -> Null:
    """Take every distribution in a model as the null."""
    parameters = likelihood.parameters
    statement = ", ".join(model.dist_names)
    space = _space(model, parameters, {})
    return Null(likelihood, restrict(parameters, {}, {}), statement, space, model)


def with_meant_bounds(null: Null, alternative: Null) -> Null:
    """Keep the bounds of a second model that are all that sets it apart from the first."""
    own = null.region
    other = alternative.region
    if null.model.dist_names != alternative.model.dist_names or own.dimension != other.dimension:
        return null
    known = alternative.likelihood.parameters.variables
    shared = []
    for bound in own.prior_bounds:
        alike = [b for b in other.prior_bounds if (b.side, b.value) == (bound.side, bound.value)]
        # A bound of 0 is on every scale, so only one of the same name shows that it is shared.
        if any(b.name == bound.name or (bound.name not in known and b.value != 0) for b in alike):
            shared.append(bound)
    return replace(null, region=replace(own, prior_bounds=tuple(shared)))


def degeneracy_note(model: CompiledModel) -> tuple[str, ...]:
    """Say what the search leaves out where degrees of freedom can fall to 0."""
    return tuple(
        f"the degrees of freedom of `{obs.name}` not so near 0 that one outcome can be a spike"
        for obs in model.model_graph.observed
        if any(
            dist_name(dist) in ("StudentT", "MvStudentT")
            and model.model_graph.parents(arguments(dist)[0])
            for dist in nested(obs.dist)
        )
    )


def _space(
    model: CompiledModel, parameters: Parameters, bounds: Mapping[str, Bounds]
) -> tuple[str, ...]:
    lines = []
    for name, variable in parameters.variables.items():
        low, high = bounds.get(name, (np.array(-np.inf), np.array(np.inf)))
        if not variable.in_likelihood or (low == high).all():
            continue
        if variable.hidden:
            lines.append(f"{name} free")
            continue
        if variable.kind == "dependent":
            lines.append(f"{name} within bounds set by other parameters")
            continue
        if variable.kind != "elementwise":
            lines.append(f"{name} ({variable.kind})")
            continue
        lower, upper = (end[variable.natural].reshape(variable.shape) for end in parameters.support)
        low = np.maximum(low, lower)
        high = np.minimum(high, upper)
        loose = (low == -np.inf) & (high == np.inf)
        lines += model.layout(name).describe(low, high)
        if loose.any():
            lines.append(f"{name} free" if loose.all() else f"the rest of {name} free")
    return tuple(lines)


class NotSameData(UnsupportedModelError):
    """Two models do not observe the same outcomes."""


def of_same_data(null: Likelihood, alternative: Likelihood) -> Likelihood:
    """Number a second model's units as the first does, once its data are shown to be the same."""
    unmatched = dict(enumerate(alternative.outcomes))
    if len(null.outcomes) != len(unmatched):
        raise NotSameData(
            "The two models must observe the same data, but one observes "
            f"{listed([o.name for o in null.outcomes])} and the other "
            f"{listed([o.name for o in alternative.outcomes])}."
        )
    order = []
    for outcome in null.outcomes:
        candidates = sorted(unmatched, key=lambda i: unmatched[i].name != outcome.name)
        match = next((i for i in candidates if _same_values(outcome, unmatched[i])), None)
        if match is None:
            raise NotSameData(
                f"`{outcome.name}` does not have the same data in the two models, and a "
                "likelihood ratio needs the same values in the same order. In place of a model "
                "of transformed data, such as log(y), use the matching distribution of y, such "
                "as LogNormal."
            )
        other = unmatched.pop(match)
        differs = outcome.continuous.ravel() != other.continuous.ravel()
        if differs.any() or outcome.manifold != other.manifold:
            raise UnsupportedModelError(
                f"The two models give `{outcome.name}` densities on different measures, as a "
                "continuous and a discrete distribution do, so their ratio means nothing. Make "
                "both discrete or both continuous, with the same censoring and point masses."
            )
        order.append(match)
    first_units = tuple(alternative.first_units[i] for i in order)
    return replace(null, first_units=first_units, order=tuple(order), strata=alternative.strata)


def _same_values(first: Outcome, second: Outcome) -> bool:
    same_rows = np.array_equal(first.rows, second.rows)
    return same_rows and np.array_equal(first.values.ravel(), second.values.ravel())
