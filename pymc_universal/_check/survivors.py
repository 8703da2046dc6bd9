"""Lifetimes written in two parts: a distribution for the deaths, and Potentials for the survivors.

Each part alone was picked by its outcomes, and would look wrong. Together they are one censored
variable, and are tilted as one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.compile.predictions import not_checkable
from pymc_universal._model.graphs.dists import dist_name, support_ndim
from pymc_universal._model.prepare.preparation import PreparedModel


def are_present(model: PreparedModel, z: np.ndarray) -> bool:
    """Tell whether a model has this form. Refuse one with any other Potential in its likelihood."""
    deaths, *others = observed = model.alternative.model_graph.observed
    potentials = [obs for obs in observed if obs.dist is None]
    if not potentials:
        return False
    data = model.likelihood(model.alternative).on()
    is_plain = deaths.dist is not None and deaths.term is None and not support_ndim(deaths.dist)
    is_plain = is_plain and dist_name(deaths.dist) not in ("Censored", "Truncated")
    if not (is_plain and others == potentials and data.likelihood.is_product):
        raise not_checkable(potentials[0])
    for which, obs in enumerate(others, 1):
        is_tail = model.checks.measures[which].kind == "tail"
        if not (is_tail and data.outcomes[0].continuous.all() and _falls(data, which, z)):
            raise not_checkable(obs)
    return True


def _falls(data: Subset, which: int, z: np.ndarray) -> bool:
    """Tell whether each term of a variable falls as its outcome rises."""
    outcome = data.outcomes[which]
    later = outcome.values + 0.01 * (np.abs(outcome.values).mean() or 1)
    change = data.terms_of(which, outcome.with_column(outcome.own, later), z) - data.terms(z)[which]
    return outcome.values.ndim == 1 and bool((change <= 0).all() and (change < 0).any())


def pooled(outcomes: Sequence[Outcome]) -> Outcome:
    """Return the deaths and then the survivors as one variable, which has no covariates."""
    values = np.concatenate([outcome.values.ravel() for outcome in outcomes])
    rows = np.arange(len(values))
    is_death = rows < outcomes[0].values.size
    return replace(
        outcomes[0], columns=(rows, values), axes=(0, 0), own=1, rows=rows, continuous=is_death
    )
