"""32 splits of an 800 × 8 regression, beside statsmodels on the 64 halves, on one thread.

Run `python regressions.py [FAMILY ...]`, which prints a table of the ratios of CPU time.
"""

import logging
import sys
import time
import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm
from regression_models import FAMILIES, PRIORS, regression, simulate
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from threadpoolctl import threadpool_limits

import pymc_universal as pu

LINKS = sm.families.links
#: For each family, statsmodels' own class if it has one, and otherwise its GLM.
PEERS = {
    "logit": lambda y, x: sm.Logit(y, x).fit(disp=0),
    "probit": lambda y, x: sm.Probit(y, x).fit(disp=0),
    "cloglog": lambda y, x: sm.GLM(y, x, sm.families.Binomial(LINKS.CLogLog())).fit(),
    "poisson": lambda y, x: sm.Poisson(y, x).fit(disp=0),
    "negative_binomial": lambda y, x: sm.NegativeBinomial(y, x).fit(disp=0),
    "gamma": lambda y, x: sm.GLM(y, x, sm.families.Gamma(LINKS.Log())).fit(),
    "beta": lambda y, x: BetaModel(y, x).fit(disp=0),
    "ordinal": lambda y, x: OrderedModel(y, x, distr="logit").fit(method="bfgs", disp=0),
}


def seconds(function, repeats=3):
    """Return the least CPU time of several runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def row(family):
    x, y = simulate(family, np.random.default_rng(0))
    ours = []
    for prior in PRIORS:
        model = regression(family, prior, x, y)
        call = partial(pu.split_lrt, {"b": {2: 0}}, model=model, random_seed=1, progressbar=False)
        splits = call().splits
        ours.append(seconds(call))
    halves = [(y[d0], np.delete(x[d0], 2, axis=1)) for d0 in splits]
    halves += [(np.delete(y, d0), np.delete(x, d0, axis=0)) for d0 in splits]
    peer = seconds(lambda: [PEERS[family](*half) for half in halves], 2)
    print(f"| {family} | {peer:.3f} |", " | ".join(f"{each / peer:.2f}" for each in ours), "|")


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    print("| Family | statsmodels, s |", " | ".join(PRIORS), "|\n" + "|---" * 5 + "|")
    with threadpool_limits(1):
        for family in sys.argv[1:] or FAMILIES:
            row(family)
