"""Bambi models, under Bambi's own names. Bambi itself is never imported."""

import copy
from typing import Any

import pymc as pm


def is_bambi(candidate: Any) -> bool:
    """Tell whether an argument is a `bambi.Model`."""
    return any(kind.__module__ == "bambi.models" for kind in type(candidate).__mro__)


def build(model: Any) -> pm.Model:
    """Build a copy whose `Intercept` is the one that Bambi reports, at predictors of 0."""
    uncentred = copy.copy(model)
    uncentred.center_predictors = False
    # Inside an empty model, so that the one in context does not gain the new variables.
    with pm.Model(model=None):
        uncentred.build()
    return uncentred.backend.model


def priors(model: Any) -> dict[str, Any]:
    """Return each term's prior, under the name of the variable that has its scale."""
    found = {}
    # Bambi renamed its components to parameters.
    for name, component in (getattr(model, "parameters", None) or model.components).items():
        if not hasattr(component, "terms"):
            found[component.alias or name] = component.prior
        for term in getattr(component, "terms", {}).values():
            grouped = term.name in component.group_specific_terms
            found[(term.alias or term.name) + "_sigma" * grouped] = term.prior
    return found


def scaled(model: Any) -> set[str]:
    """Name the variables whose priors Bambi scaled by the spread of the outcomes."""
    if not model.auto_scale or model.family.name not in ("gaussian", "t"):
        return set()
    automatic = (name for name, prior in priors(model).items() if getattr(prior, "auto_scale", 0))
    return set(automatic) - {"nu"}
