"""The user's initial values, as one more start for a denominator."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pymc_universal._likelihood.interface import Likelihood


@np.errstate(all="ignore")
def attached(likelihood: Likelihood, model: Any) -> Likelihood:
    """Note the point that the numeric `initval` arguments give, if there are any."""
    if not isinstance(model, pm.Model):
        return likelihood
    parameters = likelihood.parameters
    natural = parameters.centre.copy()
    for rv, value in model.rvs_to_initial_values.items():
        variable = parameters.variables.get(rv.name)
        if variable is None or value is None or isinstance(value, str | Variable):
            continue
        given = np.asarray(value, dtype=float)
        # A variable that has been rewritten may have another shape.
        if given.size == 1 or given.shape == variable.shape[-given.ndim :]:
            natural[variable.natural] = np.resize(given, variable.shape).ravel()
    if np.array_equal(natural, parameters.centre):
        return likelihood
    z = parameters.unconstrained(natural)
    initial = np.where(np.isfinite(z), z, parameters.base)
    return replace(likelihood, parameters=replace(parameters, initial=initial))
