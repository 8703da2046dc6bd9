"""Widths beside `ville`, the randomisation test's power beside the t-test's, and growth in time."""

import sys
import time
from functools import partial

import numpy as np
import pymc as pm
from scipy import optimize, special, stats
from ville import BettingABTest, QuantileCS

import pymc_universal as pu

UNIT, HALVES, ROWS = pu.Bounded(0, 1), {False: 0.5, True: 0.5}, 5000
rng = np.random.default_rng(0)
arms = partial(pu.compare_arms, control=False, propensity=HALVES, family=UNIT)
#: From a Normal covariate to outcomes, of whose variance it explains about half.
OUTCOMES = {
    "Flat": lambda x: special.ndtr(0.73 * x + 0.68 * rng.normal(size=len(x))),
    "Skewed": lambda x: special.expit(-2.5 + 0.62 * x + 0.52 * rng.normal(size=len(x))),
    "Binary, rate 0.5": lambda x: 1.0 * (0.89 * x + 0.46 * rng.normal(size=len(x)) > 0),
}


def widths():
    laws = OUTCOMES | {"Binary, rate 0.05": lambda x: 1.0 * (rng.random(len(x)) < 0.05)}
    for name, law in laws.items():
        found = []
        for _ in range(20):
            x, treated = rng.normal(size=ROWS), rng.random(ROWS) < 0.5
            y = law(x)
            peer = BettingABTest().fit(y, treated)
            ours = [np.ptp(arms(y, treated, covariates=c).interval(True)) for c in (x, None)]
            found.append([*ours, peer.upper_[-1] - peer.lower_[-1], np.corrcoef(x, y)[0, 1] ** 2])
        adjusted, plain, peer, explained = np.nanmean(found, axis=0)
        print(f"{name}: {plain / peer:.2f}; {adjusted / peer:.2f} with R² = {explained:.2f}")
    for q in (0.5, 0.9):
        found = []
        for x in rng.random((40, ROWS)):
            ours, peer = pu.quantile_confidence_sequence(x, q=q), QuantileCS(q).fit(x)
            found.append([ours.upper[-1] - ours.lower[-1], peer.upper_[-1] - peer.lower_[-1]])
        print(f"Quantile {q}: {np.divide(*np.nanmean(found, axis=0)):.2f}")


def power(runs=300):
    """Find the t-test's effect that has the power which ours has, on the same data sets."""
    x, effect, ours, t = np.c_[np.ones(200), rng.normal(size=(200, 10))], 0.42, 0, []
    with pm.Model():
        mean = x @ pm.Normal("b", 0, 5, shape=11) + pm.Normal("c") * pm.Data("arm", np.zeros(200))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("seen", np.zeros(200)))
        for seed in range(runs):
            arm = rng.permutation(200) % 2
            y = rng.normal(x.sum(axis=1) + effect * arm)
            pm.set_data({"arm": arm, "seen": y})
            ours += pu.randomization_test("arm", random_seed=seed).reject
            inverse = np.linalg.pinv(design := np.c_[arm, x])
            error = np.linalg.norm(y - design @ inverse @ y) / 188**0.5 * np.linalg.norm(inverse[0])
            t.append([inverse[0] @ y / error, effect / error])

    def rejections(ratio):
        statistic, shift = np.transpose(t)
        return np.sum(np.abs(statistic + shift * (1 / ratio - 1)) > stats.t.isf(0.025, 188))

    ratio = optimize.brentq(lambda ratio: rejections(ratio) - ours - 0.5, 0.5, 2)
    print(f"Rejections in {runs}: {ours}, and {rejections(1)} by t. Effect needed: {ratio:.2f}×")


def growth():
    calls = {
        "mean_test": lambda y, arm: pu.mean_test(y, 0.5, family=UNIT),
        "centred": lambda y, arm: pu.mean_confidence_sequence(
            y, family=pu.CentredMomentBound(2, 1)
        ),
        "without replacement": lambda y, arm: pu.mean_confidence_sequence(
            y, family=UNIT, population_size=10**6
        ),
        "difference": lambda y, arm: pu.mean_difference_sequence(
            y[arm], y[~arm], family=UNIT, order=arm
        ),
        "quantile": lambda y, arm: pu.quantile_confidence_sequence(y, q=0.9),
        "compare_arms": arms,
        "ratio": partial(arms, contrast="ratio"),
    }
    for name, call in calls.items():
        seconds = []
        for rows in (10_000, 100_000):
            data, start = (rng.random(rows), rng.random(rows) < 0.5), time.process_time()
            call(*data)
            seconds.append(time.process_time() - start)
        print(f"{name}: {seconds[1]:.2f} s for 100,000 rows, {seconds[1] / seconds[0]:.1f}× 10,000")


for job in (widths, power, growth):
    if job.__name__ in sys.argv or len(sys.argv) == 1:
        job()
