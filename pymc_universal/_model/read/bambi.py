"""The adapter for Bambi: no other module reads its private parts, and it is never imported."""

import copy
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.read.model_graph import ModelGraph

#: The releases whose private parts are as this module expects.
RELEASES = ("0.17", "0.18", "0.19", "0.20", "0.21")
#: The attribute in which a copy of ours keeps the Deterministics that it is to gain.
_ADDED = "_pymc_universal_deterministics"
#: The attribute in which a term at new rows keeps the means of its columns over the old ones.
_OLD_MEANS = "_pymc_universal_means"


def is_bambi(candidate: Any) -> bool:
    """Tell whether an argument is a `bambi.Model`. Refuse one from a release that is not known."""
    if not any(kind.__module__ == "bambi.models" for kind in type(candidate).__mro__):
        return False
    installed = sys.modules["bambi"].__version__
    release = ".".join(installed.split(".")[:2])
    if release not in RELEASES:
        raise UnsupportedModelError(
            f"Bambi {installed} is installed, and only {RELEASES[0]} to {RELEASES[-1]} can be "
            "read. Another release may build a different model from the same formula. Install "
            "one of those, or write the model in PyMC."
        )
    return True


def build(model: Any) -> pm.Model:
    """Build a copy whose `Intercept` is the one that Bambi reports, at predictors of 0."""
    uncentred = _with_every_threshold(model)
    uncentred.center_predictors = False
    uncentred.potentials = [_on_centred_intercepts(model, *each) for each in model.potentials or ()]
    # Inside an empty model, so that the one in context does not gain the new variables.
    with pm.Model(model=None):
        uncentred.build()
        built = uncentred.backend.model
        _uncentre_derived_intercepts(model, built)
        for name, expression in getattr(model, _ADDED, {}).items():
            with built:
                pm.Deterministic(name, expression(built))
    return built


def _with_every_threshold(model: Any) -> Any:
    """Return a copy whose ordinal outcome, if it has one, has a threshold for each declared level.

    Bambi sizes the thresholds' prior by the levels that occur, and then cannot evaluate it. To drop
    the other levels instead would choose the model from the outcomes.
    """
    copied = copy.copy(model)
    classes = _family_classes(model)
    if not classes & {"Cumulative", "StoppingRatio"}:
        return copied
    response = response_term(model)
    threshold = copy.copy(_components(model)["threshold"])
    count = len(response.levels) - 1
    given = getattr(threshold.prior, "args", {})
    sizes = {np.size(each) for each in given.values() if isinstance(each, np.ndarray | list)}
    if sizes <= {count}:
        return copied
    centres = _default_thresholds(classes, max(sizes))
    if threshold.prior.name != "Normal" or not np.array_equal(given.get("mu", ()), centres):
        if sizes <= {1, count}:
            return copied
        raise UnsupportedModelError(
            f"`{response.name}` has the {count + 1} levels {listed(list(response.levels))}, so the "
            f"prior of `threshold` needs {count} entries. Give it that many, or remove from the "
            "column's categories those that cannot occur."
        )
    threshold.prior = copy.copy(threshold.prior)
    threshold.prior.args = given | {"mu": _default_thresholds(classes, count)}
    setattr(copied, _attribute(model, "components"), {**_components(model), "threshold": threshold})
    return copied


def _default_thresholds(classes: set[str], count: int) -> np.ndarray:
    """Return the centres of Bambi's own prior for an ordinal family's thresholds."""
    return np.linspace(-2, 2, count).round(2) if "Cumulative" in classes else np.zeros(count)


def _family_classes(model: Any) -> set[str]:
    return {kind.__name__ for kind in type(model.family).__mro__}


def _uncentre_derived_intercepts(model: Any, built: pm.Model) -> None:
    """Move to predictors of 0 each intercept whose prior is a Deterministic of other variables.

    Those variables give its value at the predictors' means. `built` is our own, so it is edited.
    """
    for name, component in _centred_components(model).items():
        intercept = _coefficients(name, built.named_vars)
        if intercept not in built.free_RVs:
            (centred,) = intercept.owner.inputs
            shift = _shift(component, built.named_vars, centred.ndim)
            intercept.owner.inputs[0] = centred.type.filter_variable(centred - shift)


def _on_centred_intercepts(model: Any, names: Any, potential: Callable) -> tuple[Any, Callable]:
    """Hand a potential each intercept as Bambi does: as its value at the predictors' means."""
    names = list(names) if isinstance(names, list | tuple) else [names]
    centred = _centred_components(model)

    def shifted(*variables: Variable) -> Variable:
        given = []
        for name, variable in zip(names, variables, strict=True):
            if name in centred:
                shift = _shift(centred[name], pm.modelcontext(None).named_vars, variable.ndim)
                variable = variable + shift
            given.append(variable)
        return potential(*given)

    return names, shifted


def _centred_components(model: Any) -> dict[str, Any]:
    """Return the linear predictors whose columns Bambi centres, by their intercepts' names."""
    found = {}
    for component in _components(model).values():
        intercept = getattr(component, "intercept_term", None)
        if model.center_predictors and intercept is not None and component.common_terms:
            found[_name(intercept)] = component
    return found


def _coefficients(name: str, variables: Mapping[str, Variable]) -> Variable:
    if name not in variables:
        raise UnsupportedModelError(
            f"The prior of `{name}` makes no variable of that name. Have its `dist` return "
            "`pm.Deterministic(name, ...)`."
        )
    return variables[name]


def _means(term: Any) -> np.ndarray:
    """Return the means of a common term's columns, over the rows of the user's table."""
    return getattr(term, _OLD_MEANS, np.atleast_1d(term.data.mean(axis=0)).astype(float))


def _shift(component: Any, variables: Mapping[str, Variable], ndim: int) -> Variable:
    """Return what the common terms add to an intercept of `ndim` axes, at their columns' means."""
    shifts = []
    for term in component.common_terms.values():
        means = _means(term)
        slopes = _coefficients(_name(term), variables).reshape((len(means), -1))
        shifts.append(pt.dot(means, slopes))
    return pt.add(*shifts) if ndim else pt.add(*shifts)[0]


def with_deterministic(model: Any, name: str, expression: Callable[[pm.Model], Variable]) -> Any:
    """Return a copy that has one more Deterministic, made from the model that `build` gives."""
    extended = copy.copy(model)
    setattr(extended, _ADDED, {**getattr(model, _ADDED, {}), name: expression})
    return extended


def response_term(model: Any) -> Any:
    """Return the left side of the formula."""
    return getattr(model, "response_term", None) or model.response_component.term


def _components(model: Any) -> Any:
    # Bambi renamed its components to parameters.
    return getattr(model, "parameters", None) or model.components


def _attribute(model: Any, name: str) -> str:
    """Return the name of an attribute that some releases keep private."""
    return f"_{name}" if "_components" in vars(model) else name


def _parent(model: Any) -> Any:
    """Return the component that the main formula describes."""
    return _components(model)[model.family.likelihood.parent]


def _name(term: Any) -> str:
    return term.alias or term.name


def _described(value: Any) -> Any:
    """Describe a prior, or one of its arguments, with every digit."""
    if hasattr(value, "auto_scale"):
        given = {name: _described(each) for name, each in value.args.items()}
        return value.name, value.dist, value.auto_scale, getattr(value, "noncentered", None), given
    return np.asarray(value).tolist() if isinstance(value, np.ndarray | list) else value


def settings(model: Any) -> list[Any]:
    """List what a user can change in a model after making it."""
    found = [model.noncentered, model.center_predictors, list(model.potentials or ())]
    found.append(response_term(model).alias)
    for component in _components(model).values():
        found += [component.alias, _described(getattr(component, "prior", None))]
        for term in getattr(component, "terms", {}).values():
            aliases = dict(getattr(term, "hyperprior_alias", None) or {})
            found += [_name(term), aliases, _described(term.prior)]
    return found


def kept_rows(model: Any) -> np.ndarray:
    """Mark the rows of the user's table that are left once `dropna` has had its effect."""
    return model.data[list(_parent(model).design.data.columns)].notna().all(axis=1).to_numpy()


def on_data(model: Any, data: Any) -> Any:
    """Return the same model on another table. Automatic priors are scaled to that table."""
    formulas = " ".join([model.formula.main, *model.formula.additionals])
    namespace = _parent(model).design.env.namespace
    used = set(re.findall(r"\w+", formulas))
    priors: dict[str, Any] = {}
    for name, component in _components(model).items():
        terms = getattr(component, "terms", None)
        given = {
            n: t.prior
            for n, t in (terms or {}).items()
            if not getattr(t.prior, "auto_scale", t.prior is None)
        }
        if terms is None and not getattr(component.prior, "auto_scale", False):
            priors[name] = component.prior
        elif given:
            priors |= given if component is _parent(model) else {name: given}
    moved = type(model)(
        model.formula,
        data,
        family=model.family,
        priors=priors,
        potentials=model.potentials,
        dropna=model.dropna,
        auto_scale=model.auto_scale,
        noncentered=model.noncentered,
        center_predictors=model.center_predictors,
        extra_namespace={name: namespace[name] for name in used if name in namespace},
    )
    _copy_aliases(model, moved)
    setattr(moved, _ADDED, getattr(model, _ADDED, {}))
    return moved


def _copy_aliases(source: Any, target: Any) -> None:
    pairs = [(response_term(source), response_term(target))]
    for name, component in _components(source).items():
        twin = _components(target)[name]
        pairs.append((component, twin))
        pairs += [(term, twin.terms[key]) for key, term in getattr(component, "terms", {}).items()]
    for old, new in pairs:
        for attribute in ("alias", "hyperprior_alias"):
            if alias := getattr(old, attribute, None):
                setattr(new, attribute, alias)


def _terms(model: Any) -> Iterator[Any]:
    for component in _components(model).values():
        yield from getattr(component, "terms", {}).values()


def _grouped_by(term: Any) -> set[str]:
    """Name the columns after the bar of a group-specific term."""
    return set(term.term.factor.var_names) if hasattr(term.term, "factor") else set()


def grouping_columns(model: Any) -> frozenset[str]:
    """Name the columns by which some effects are grouped."""
    return frozenset(name for term in _terms(model) for name in _grouped_by(term))


def trials_column(model: Any) -> str | None:
    """Name the column that holds a binomial outcome's numbers of trials, if one does."""
    (component,) = response_term(model).term.components
    return getattr(component.call.args[1], "name", None) if component.kind == "proportion" else None


def predictors(model: Any, left_out: Collection[str] = ()) -> list[str]:
    """Name the columns that the terms read, if the effects of some groupings are left out."""
    kept = [term for term in _terms(model) if not _grouped_by(term) & set(left_out)]
    used = {name for term in kept for name in term.term.var_names}
    return [name for name in model.data.columns if name in used]


def is_factor(model: Any, name: str) -> bool:
    """Tell whether a column's values are levels."""
    if model.data[name].dtype.kind not in "iuf" or name in grouping_columns(model):
        return True
    formulas = " ".join([model.formula.main.partition("~")[2], *model.formula.additionals])
    return bool(re.search(rf"\b[CST]\(\s*`?{re.escape(name)}`?\s*[,)]", formulas))


def crossed_factors(model: Any, left_out: Collection[str]) -> Iterator[list[str]]:
    """Yield the factors of each term that has a parameter for every combination of their levels."""
    for term in _terms(model):
        if not _grouped_by(term) & set(left_out):
            used = _grouped_by(term) or term.term.var_names
            names = [name for name in model.data.columns if name in used and is_factor(model, name)]
            if len(names) > 1:
                yield names


def at_rows(model: Any, table: pd.DataFrame, index: pd.Index, left_out: Collection[str]) -> Any:
    """Return a copy with the design of new rows, made-up outcomes, and the same parameters.

    Transforms such as `scale` and `bs` keep what they learnt from the model's own table.
    """
    moved = copy.copy(model)
    components = {}
    moved.potentials = None  # They bear on no row, and may read effects that are left out.
    old = model.data[kept_rows(model)].reindex(columns=table.columns)
    both = pd.concat([old, table], ignore_index=True)
    for name, component in _components(model).items():
        components[name] = copy.copy(component)
        if hasattr(component, "terms"):
            components[name].terms = {
                key: _term_at(term, both, index)
                for key, term in component.terms.items()
                if not _grouped_by(term) & set(left_out)
            }
    response = copy.copy(getattr(model, _attribute(model, "response_component")))
    response.term = _response_at(response.term, table, index)
    setattr(moved, _attribute(model, "components"), components)
    setattr(moved, _attribute(model, "response_component"), response)
    return moved


def _term_at(term: Any, both: pd.DataFrame, index: pd.Index) -> Any:
    """Evaluate a term at the new rows, which follow the old ones in `both`."""
    n_old = len(both) - len(index)
    if type(term).__name__ == "HSGPTerm":
        raise UnsupportedModelError(
            f"`{term.name}` cannot be evaluated at new rows. Use a spline, such as `bs(x, df=6)`."
        )

    def evaluated(part: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = np.asarray(part.eval_new_data(both))
        again = values[:n_old].ravel()
        values = values[n_old:]
        if not (finite := np.isfinite(values).reshape(len(index), -1).all(axis=1)).all():
            raise ValueError(
                f"`{term.name}` is undefined in row {index[finite.argmin()]} of `new_data`."
            )
        known = np.asarray(part.data, float).ravel()
        if not np.allclose(again, known, rtol=1e-6, atol=1e-6 * np.abs(known).max()):
            raise UnsupportedModelError(
                f"`{term.name}` is computed over all the rows, so new ones would change it. Use "
                "`center` or `scale`, which remember the old rows, or make it a column."
            )
        return values

    moved = copy.copy(term)
    if not _grouped_by(term):
        setattr(moved, _OLD_MEANS, _means(term))
        moved.data = np.squeeze(evaluated(term.term))
        return moved
    moved.term = own = copy.copy(term.term)
    own.expr = copy.copy(own.expr)
    own.factor = copy.copy(own.factor)
    table = both.iloc[n_old:]
    own.expr.data = evaluated(own.expr)
    own.factor.data = own.factor.eval_new_data(table)
    moved.data = own.eval_new_data(table)
    moved.group_index = own.factor.data.argmax(axis=1)
    return moved


def _response_at(response: Any, table: pd.DataFrame, index: pd.Index) -> Any:
    old = np.asarray(response.term.data)
    (component,) = response.term.components
    values = old[np.zeros(len(table), int)]
    if component.kind == "proportion":
        trials = np.asarray(component.eval_new_data(table))
        if (wrong := (trials < 0) | (trials % 1 != 0)).any():
            raise ValueError(
                f"`{response.name}` has {trials[wrong][0]:g} trials in row {index[wrong.argmax()]} "
                "of `new_data`, which is no count."
            )
        values = np.c_[0 * trials, trials].astype(old.dtype)
    elif response.is_censored:
        pass  # Only its mean before censoring is ever asked for.
    elif component.kind == "numeric" and old.ndim == 2 and (old[:, 1:] != old[0, 1:]).any():
        raise UnsupportedModelError(
            f"`{response.name}` has bounds or weights that differ by row, which cannot be set for "
            "new rows. Write the model in PyMC, with those in a `pm.Data`."
        )
    moved = copy.copy(response)
    moved.term = copy.copy(response.term)
    moved.term.data = values
    return moved


def with_centred_priors(model: Any, model_graph: ModelGraph) -> ModelGraph:
    """Put each intercept's prior where Bambi does: on its value at the predictors' means.

    The likelihood keeps the raw predictors, so that old rows stay as they were when new ones come.
    """
    for name, component in _centred_components(model).items():
        free_rvs = {free_rv.name: free_rv for free_rv in model_graph.free_rvs}
        if name not in free_rvs:
            continue  # `build` has dealt with it.
        variables = model_graph.deterministics | {n: each.value for n, each in free_rvs.items()}
        old = free_rvs[name]
        shift = _shift(component, variables, old.value.ndim)
        if old.transform is None:
            new = replace(old, shift=shift)
        else:
            # Bounds hold only at the means, so that is the variable, and `Intercept` follows.
            new = replace(old, name=f"{old.name}_centered", value=old.value.type())
        kept = [new if free_rv is old else free_rv for free_rv in model_graph.free_rvs]
        model_graph = replace(model_graph, free_rvs=kept)
        if new.value is not old.value:
            deterministics = model_graph.deterministics | {old.name: old.value}
            uncentred = old.value.type.filter_variable(new.value - shift)
            model_graph = replace(model_graph, deterministics=deterministics)
            model_graph = model_graph.substituted({old.value: uncentred})
    return model_graph


@dataclass(frozen=True)
class ScaledPriors:
    """The priors that Bambi computed from the mean and the spread of the outcomes.

    Attributes
    ----------
    families : dict
        By variable, the name of the distribution that Bambi gave it.
    intercept : str or None
        The variable among them whose location is the outcomes' mean.
    spread : float
        The standard deviation of the outcomes that Bambi used.
    """

    families: dict[str, str]
    intercept: str | None
    spread: float


def scaled_priors(model: Any) -> ScaledPriors | None:
    """Describe the priors that Bambi scaled to the outcomes, if it scaled any."""
    if not model.auto_scale or not _family_classes(model) & {"Gaussian", "StudentT"}:
        return None
    # Bambi scales the terms of the mean alone, and a scale that is one number.
    parent = _parent(model)
    sigma = _components(model)["sigma"]
    families = {}
    for term in parent.terms.values():
        if term.name in parent.group_specific_terms and term.prior.auto_scale:
            own = getattr(term, "hyperprior_alias", {}).get("sigma", "sigma")
            families[f"{_name(term)}_{own}"] = "HalfNormal"
        elif getattr(term.prior, "auto_scale", False):
            families[_name(term)] = "Normal"
    if getattr(getattr(sigma, "prior", None), "auto_scale", False):
        families[sigma.alias or "sigma"] = "HalfStudentT"
    intercept = _name(parent.intercept_term) if parent.intercept_term else None
    # For a censored outcome this is over its codes too, and it is what Bambi used.
    return ScaledPriors(families, intercept, float(np.std(response_term(model).data)))


def without_guards(model_graph: ModelGraph) -> ModelGraph:
    """Drop the switches that move a chance off 0 and 1.

    Validity: they leave level ground in the likelihood, on which a fit would stop as at a peak.
    """

    def hook(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if compat.name(node.op) != "Switch" or graph.op_name(inputs[0]) != "EQ":
            return None
        condition, inside, chance = inputs
        compared, end = condition.owner.inputs
        is_end = graph.is_constant(end, 0) or graph.is_constant(end, 1)
        is_guard = compared is chance and is_end and graph.is_known(inside)
        return [chance] if is_guard and graph.op_name(chance) in ("Sigmoid", "Add", "Sub") else None

    return model_graph.substituted({}, hook)


@dataclass(frozen=True)
class Term:
    """One term of a formula, which names some columns of the design matrix.

    Attributes
    ----------
    variables : list of str
        The columns of the user's table that it reads.
    columns : dict
        Its columns of the design matrix, by Bambi's label.
    is_basis : bool
        Whether it spreads a number over several columns, as a spline or a polynomial does.
    weights : str
        For an HSGP, whose basis is in no design matrix, how its coefficients' names begin.
    """

    variables: list[str]
    columns: dict[str, np.ndarray]
    is_basis: bool
    weights: str = ""


def formula_terms(model: Any) -> list[Term]:
    """List the terms of every parameter's formula."""
    found = []
    for term in _terms(model):
        variables = sorted(name for name in term.term.var_names if name in model.data)
        factors = getattr(term.term, "components", [])
        if type(term).__name__ == "HSGPTerm":
            found.append(Term(variables, {}, True, f"{_name(term)}_weights"))
            continue
        if not factors:  # An intercept or a group effect has no columns to name.
            found.append(Term(variables, {}, False))
            continue
        values = np.asarray(term.data, dtype=float).reshape(len(term.data), -1)
        is_basis = any(
            each.kind == "numeric" and np.size(each.value) > len(values) for each in factors
        )
        columns = dict(zip(term.term.labels, values.T, strict=False))
        found.append(Term(variables, columns, is_basis and bool(variables)))
    return found
