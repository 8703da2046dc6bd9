"""How time and memory grow with the data, on one thread.

Each function that takes a model runs on three models, at sizes a factor of ten apart. Two more jobs
time many intervals, and a band, beside one interval. Name some jobs, functions or models as
arguments to run only those. `--time` leaves out the memory, whose tracing is slow.
"""

import itertools
import logging
import sys
import time
import warnings
from functools import partial

import numpy as np
import pymc as pm
from models import regression
from speed import QUIET, peak_bytes, report
from threadpoolctl import threadpool_limits

import pymc_universal as pu

#: These lie on both sides of the sizes at which the package stacks, samples or thins its rows.
ROWS, GROUP_SIZE, LIMIT = (400, 4_000, 40_000), 10, 12
NULL = {"slope": 0}


def seconds(function):
    """Return the least processor time of up to three runs, the first of which may compile."""
    times = []
    while len(times) < 3 and sum(times) < 3:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def build(kind, rows, has_slope=True):
    """The true slope shrinks as the rows grow, so that no test can stop early at one size only."""
    rng = np.random.default_rng(0)
    x, treated = rng.normal(size=rows), rng.integers(2, size=rows)
    group, n_groups = np.arange(rows) % (rows // GROUP_SIZE), rows // GROUP_SIZE
    truth = 1 + 0.3 * treated + 3 * x / np.sqrt(rows)
    if kind == "groups":
        truth += rng.normal(0, 0.5, n_groups)[group]
    y = rng.poisson(np.exp(truth)) if kind == "poisson" else rng.normal(truth)
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 5) + pm.Normal("effect") * pm.Data("treated", treated)
        if has_slope:
            mean += pm.Normal("slope") * pm.Data("x", x)
        if kind == "groups":
            mean += pm.Normal("u", 0, pm.HalfNormal("tau"), shape=n_groups)[pm.Data("group", group)]
        if kind == "poisson":
            pm.Poisson("y", pm.math.exp(mean), observed=pm.Data("y_data", y))
        else:
            pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=pm.Data("y_data", y))
    return model


def calls(kind, rows):
    """Return a call of each function that takes such a model."""
    model, smaller = build(kind, rows), build(kind, rows, has_slope=False)
    given = {"model": model, **QUIET}
    new = {"x": np.linspace(-2, 2, 20), "treated": 0}
    truth = {"intercept": 1, "effect": 0.3, "slope": 3 / np.sqrt(rows)}
    if kind != "poisson":
        truth["sigma"] = 1
    if kind == "groups":
        new["group"], truth["tau"] = 0, 0.5
    found = [
        partial(pu.universal_test, NULL, **given),
        partial(pu.split_lrt, NULL, **given),
        partial(pu.confidence_set, "slope", **given),
        partial(pu.equivalence_test, "slope", -6 / np.sqrt(rows), 6 / np.sqrt(rows), **given),
        partial(pu.summary, **given),
        partial(pu.check_model, **given),
        partial(pu.compare, {"smaller": smaller, "larger": model}, **QUIET),
        partial(pu.select_model, {"smaller": smaller, "larger": model}, **QUIET),
        partial(pu.fit_mle, model=model, random_seed=1),
        partial(pu.sequential_lrt, NULL, **given),
        partial(pu.confidence_sequence, "slope", **given),
        partial(pu.simulate_power, NULL, truth=truth, n_sims=2, **given),
        partial(pu.monte_carlo_lrt, NULL, draws=19, **given),
        partial(pu.randomization_test, "treated", draws=99, **given),
        partial(pu.prediction_set, new, **given),
        partial(pu.confidence_band, new, **given),
    ]
    if kind != "poisson":
        found.append(partial(pu.invariant_test, {"tau": 0} if kind == "groups" else NULL, **given))
    return {call.func.__name__: call for call in found}


def growth(values, unit):
    ratios = [later / earlier for earlier, later in itertools.pairwise(values)]
    figures = ", ".join(f"{value:.3g}" for value in values)
    return f"{figures} {unit}, {max(ratios):.2g}×"


def ten_times_the_rows(kinds, functions, with_memory):
    print(f"{', '.join(f'{rows:,}' for rows in ROWS)} rows; the largest step is at most {LIMIT}×")
    for kind in kinds:
        by_size = [calls(kind, rows) for rows in ROWS]
        for name in by_size[0]:
            if functions and name not in functions:
                continue
            try:
                line = growth([seconds(each[name]) for each in by_size], "s")
                if with_memory:
                    line += "; " + growth([peak_bytes(each[name]) / 1e6 for each in by_size], "MB")
            except pu.UnsupportedModelError as error:
                line = f"refused. {error}"
            print(f"{name}, {kind}: {line}", flush=True)


def many_intervals():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(5_000), rng.normal(size=(5_000, 118))]
    model = regression(x, rng.normal(x[:, 1]))
    one = seconds(lambda: pu.confidence_set("b[1]", model=model, **QUIET))
    every = seconds(lambda: pu.confidence_set(model=model, **QUIET))
    report("All 120 intervals of a linear model, one of them", every, one, 4)


def band():
    x = np.linspace(0.1, 8, 100)
    curves = {
        "saturation": (lambda x, math, top, half: top * x / (half + x), [3, 1]),
        "decay": (lambda x, math, low, top, rate: low + top * math.exp(-rate * x), [1, 3, 0.8]),
        "logistic": (
            lambda x, math, low, top, middle, rate: low + top / (1 + math.exp(rate * (middle - x))),
            [1, 3, 4, 1.5],
        ),
    }
    for name, (curve, truth) in curves.items():
        y = np.random.default_rng(0).normal(curve(x, np, *truth), 0.3)
        with pm.Model() as model:
            parameters = [pm.HalfNormal(f"theta{i}", 5) for i in range(len(truth))]
            mean = curve(pm.Data("x", x), pm.math, *parameters)
            pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        ours = seconds(partial(pu.confidence_band, "x", points=1000, model=model, **QUIET))
        peer = seconds(partial(pu.confidence_set, parameters[-1].name, model=model, **QUIET))
        report(f"A band of 1,000 points for a {name} curve, one interval", ours, peer, 5)


JOBS = [many_intervals, band]
KINDS = ["normal", "poisson", "groups"]

if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    warnings.simplefilter("ignore")
    names = [name for name in sys.argv[1:] if name != "--time"]
    kinds = [kind for kind in KINDS if kind in names]
    functions = [name for name in names if name in pu.__all__]
    with threadpool_limits(1):
        for job in JOBS:
            if job.__name__ in names or not names:
                job()
        if kinds or functions or not names:
            ten_times_the_rows(kinds or KINDS, functions, "--time" not in sys.argv)
