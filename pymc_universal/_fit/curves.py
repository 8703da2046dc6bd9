"""Starts for a nonlinear regression, whose peaks differ in its nonlinear parameters.

A climb that moves all the parameters at once, from amplitudes that do not suit the rest, often
slides onto a ridge where two huge terms cancel. So each start first fits the linear parameters
given the nonlinear ones, as in variable projection (Golub and Pereyra, 1973).
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pymc_universal._fit.search import Search
from pymc_universal._fit.tolerances import MAX_EXCHANGES
from pymc_universal._fit.tuning import START
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import LocalMaximum

RETRIES = 8  # impossible starts in a row, of which only the last is passed on


def nonlinear_coordinates(search: Search) -> np.ndarray:
    """Mark the free coordinates of the nonlinear parameters."""
    likelihood = search.data.likelihood
    marked = np.zeros(len(search.base), dtype=bool)
    for name in likelihood.nonlinear_in:
        marked[likelihood.parameters.variables[name].unconstrained] = True
    return marked & search.region.box.free


def projected_starts(search: Search, fresh: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Keep the nonlinear parameters of some starts, and fit the rest to each."""
    failures = 0
    for start in itertools.chain([search.base], fresh):
        fit = fit_linear_given(search, start)
        failures = 0 if math.isfinite(fit.value) else failures + 1
        # A start from which there is no climbing would count as one that gained nothing.
        if failures % RETRIES == 0:
            yield fit.z


def fit_linear_given(search: Search, start: np.ndarray) -> LocalMaximum:
    """Fit the linear parameters, given the nonlinear ones of a start.

    Validity: they begin at the priors' centre, since the best fit so far may be on that ridge.
    """
    held = nonlinear_coordinates(search)
    start = search.region.box.clip(np.where(held, start, search.base))
    return with_others_refitted(search, start, held)


def exchanges(search: Search) -> list[np.ndarray]:
    """Make starts from the best peak by swapping two values, as of two time constants."""
    likelihood, box = search.data.likelihood, search.region.box
    parameters, best = likelihood.parameters, search.best
    places = [
        (variable.natural.start + i, variable.unconstrained.start + i)
        for name, variable in parameters.variables.items()
        if name in likelihood.nonlinear_in and variable.kind == "elementwise"
        for i in np.flatnonzero(box.free[variable.unconstrained])
    ]
    pairs = list(itertools.combinations(places, 2)) if math.isfinite(best.value) else []
    starts = []
    for number in search.rng.permutation(len(pairs))[:MAX_EXCHANGES]:
        (i, j), coordinates = np.transpose(pairs[number])
        natural = parameters.natural(best.z, parameters.nothing_fixed())
        natural[[i, j]] = natural[[j, i]]
        start = best.z.copy()
        start[coordinates] = parameters.unconstrained(natural)[coordinates]
        held = np.isin(np.arange(len(start)), coordinates)
        if np.isfinite(start).all():
            starts.append(with_others_refitted(search, box.clip(start), held).z)
    return starts


def with_others_refitted(search: Search, start: np.ndarray, held: np.ndarray) -> LocalMaximum:
    """Fit the other parameters, with some coordinates held where they are."""
    box = search.region.box
    problem = replace(search.problem, box=box.holding(held, start))
    return ascend(problem, start, rough=START, rounds=6)
