"""Survival data in Poisson form, whose exposure ends at the event and so depends on the outcome.

The likelihood is right, but the counts are not Poisson given the exposure. Residuals and
simulated data would both be wrong.
"""

import math

import numpy as np
import pytensor.tensor as pt
from scipy import stats

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._model.analysis.structure import log_exposures
from pymc_universal._model.graphs.dists import arguments, dist_name
from pymc_universal._model.graphs.functions import Reader
from pymc_universal._model.read.model_graph import ModelGraph, ObservedRV


def factors(obs: ObservedRV) -> list[np.ndarray]:
    """Return the log of each factor of a Poisson variable's exposure, in the shape of its data."""
    zeros = pt.zeros(obs.data.shape, "float64")
    return Reader([zeros + part for part in log_exposures(arguments(obs.dist)[0])])()


def candidates(model_graph: ModelGraph, likelihood: Likelihood) -> dict[int, np.ndarray]:
    """Return the log exposures of each Poisson variable that holds only 0s and 1s."""
    found = {}
    for which, outcome in enumerate(likelihood.outcomes):
        obs = model_graph.observed[which]
        if dist_name(obs.dist) != "Poisson" or outcome.values.max() != 1 or likelihood.ordered:
            continue
        if parts := factors(obs):
            by_row = np.moveaxis(np.sum(parts, axis=0), outcome.axes[outcome.own], 0)
            logs = by_row[outcome.columns[0]].ravel()
            if np.ptp(logs[np.isfinite(logs)]):
                found[which] = logs
    return found


def rates(data: Subset, which: int, z: np.ndarray) -> np.ndarray:
    """Return a Poisson variable's rates, with any effects at the middle of their distribution."""
    outcome = data.outcomes[which]
    return -data.terms_of(which, outcome.with_column(outcome.own, 0 * outcome.values), z).ravel()


def survival_variables(
    likelihood: Likelihood, exposures: dict[int, np.ndarray], z: np.ndarray, level: float
) -> list[int]:
    """List the counts that stop at 1, or come with short exposures, more than chance allows."""
    found = []
    for which, logs in exposures.items():
        expected = rates(likelihood.on(), which, z)
        events = likelihood.outcomes[which].values.ravel()
        used = np.isfinite(logs) & (expected > 0)
        expected = expected[used]
        logs = logs[used]
        events = events[used]
        centred = logs - np.average(logs, weights=expected)
        short = stats.norm.cdf(events @ centred / math.sqrt(expected @ centred**2))
        no_twos = math.exp((np.log1p(expected) - expected).sum())
        if min(short, no_twos) < level:
            found.append(which)
    return found


def not_poisson(name: str, what: str) -> UnsupportedModelError:
    """Word the refusal to do something with such a variable."""
    return UnsupportedModelError(
        f"`{name}` looks like survival data in Poisson form: its exposure ends at the event, so "
        f"the counts are not Poisson given the exposure, and cannot be {what}. Write the times as "
        'the outcome: `pm.Censored("time", pm.Exponential.dist(hazard), lower=None, '
        "upper=np.where(event, np.inf, time), observed=time)`."
    )
