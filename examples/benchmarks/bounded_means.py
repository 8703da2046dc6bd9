"""Width and speed of the bounded confidence sequence, beside `BettingCS` from `ville`."""

import time
import tracemalloc

import numpy as np
from ville import BettingCS

import pymc_universal as pu

UNIT = pu.Bounded(0, 1)
SIZES = np.array([30, 100, 1_000, 10_000])
rng = np.random.default_rng(0)
LAWS = {
    "Bernoulli(0.5)": lambda n: rng.binomial(1, 0.5, n),
    "Bernoulli(0.05)": lambda n: rng.binomial(1, 0.05, n),
    "Uniform": rng.random,
    "Beta(10, 30)": lambda n: rng.beta(10, 30, n),
}


def ours(x):
    found = pu.mean_confidence_sequence(x, family=UNIT)
    return found.upper - found.lower


def peer(x):
    found = BettingCS().fit(x)
    return found.upper_ - found.lower_


def seconds(function, x):
    start = time.process_time()
    function(x)
    return time.process_time() - start


ratios = []
for name, draw in LAWS.items():
    streams = [draw(SIZES[-1]) for _ in range(20)]
    widths = [
        np.nanmean([method(x)[SIZES - 1] for x in streams], axis=0) for method in (ours, peer)
    ]
    ratios.append(widths[0] / widths[1])
    print(f"{name:16} width over the peer's at n = {SIZES}: {ratios[-1].round(2)}")
print(f"Geometric mean: {np.exp(np.log(ratios).mean()):.3f}")

SKEWED = {"Beta(2, 5)": lambda n: rng.beta(2, 5, n)}
for name, draw in (LAWS | SKEWED).items():
    x = draw(100_000)
    short, other = (min(seconds(method, x) for _ in range(3)) for method in (ours, peer))
    print(f"{name:16} 100,000 points: {short:.2f} s against {other:.2f} s, {short / other:.2f}×")
x = rng.random(1_000_000)
short, long = seconds(ours, x[:100_000]), seconds(ours, x)
tracemalloc.start()
ours(x)
peak = tracemalloc.get_traced_memory()[1] / 1e6
print(f"1,000,000 points: {long / short:.1f} times as long, and {peak:.0f} MB")
