"""The power of each test beside the classical one's, with a figure.

Run `python power.py FIGURE.png [CORES]`. It takes about half an hour on two cores.
"""

import functools
import sys

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from models import mixture_data, one_and_two, random_intercepts, regression
from scipy import optimize, stats

import pymc_universal as pu

CORES = int(sys.argv[2]) if len(sys.argv) > 2 else 1
SPLITS = {"one split": 1, "cross-fit": pu.CrossFit(), "split_lrt": 32}
FRACTIONS = (0.45, 0.59, 0.75)
SPLITS |= {share: pu.Subsample(32, share) for share in FRACTIONS}
MUS = np.array([0, 0.75, 1, 1.125, 1.25, 1.375, 1.5, 1.75, 2])
#: Sample sizes on either side of 80% power at μ = 1.5.
SIZES = {
    "one split": (240, 320),
    "cross-fit": (170, 230),
    "split_lrt": (130, 165),
    "universal_test": (100, 125),
    "bootstrap": (50, 66),
}


@functools.cache
def models(kind, size=0):
    if kind == "mixture":
        return one_and_two(np.zeros(200))
    if kind == "groups":
        return (random_intercepts(np.zeros(200), 10),)
    return (regression(np.ones((200, size + 1)), np.zeros(200)),)


def simulate(function, runs, *arguments):
    """Call a function with each of `runs` seeds."""
    # A worker imports this file by name, so that its models are compiled only once.
    import power

    call = joblib.delayed(getattr(power, function.__name__))
    return np.array(joblib.Parallel(CORES)(call(seed, *arguments) for seed in range(runs)))


def mixture_run(seed, test, rows, mu):
    one, two = models("mixture")
    y = mixture_data(np.random.default_rng([seed, rows]), rows, mu)
    for model in (one, two):
        pm.set_data({"y_data": y}, model=model)
    options = {"model": two, "alpha": 0.1, "random_seed": seed, "progressbar": False}
    if test == "bootstrap":
        return pu.monte_carlo_lrt(one, draws=1, **options).statistic
    if test == "universal_test":
        return pu.universal_test(one, method="e_value", **options).reject
    return pu.split_lrt(one, splits=SPLITS[test], **options).reject


@functools.cache
def critical_value(rows):
    # The ratio's null law is the same for every data set here, so one bootstrap serves them all.
    one, two = one_and_two(mixture_data(np.random.default_rng(0), rows))
    found = pu.monte_carlo_lrt(one, model=two, draws=3999, random_seed=0, cores=CORES)
    return np.quantile(found.simulated, 0.9)


def mixture_power(test, rows, mu, runs):
    found = simulate(mixture_run, runs, test, rows, mu)
    return np.mean(found > critical_value(rows) if test == "bootstrap" else found)


def at_80_percent(x, rates):
    """Interpolate on the probit scale, where power is nearly linear."""
    probits = stats.norm.ppf(np.clip(rates, 0.01, 0.99))
    return np.polyval(np.polyfit(probits, x, 1), stats.norm.ppf(0.8))


def threshold_effect(null, model, draw, seed, high, tests=(pu.split_lrt, pu.invariant_test)):
    """For one data set, the effect at which each test starts to reject."""
    found = []
    for test in tests:

        @functools.cache
        def excess(effect, test=test):
            pm.set_data({"y_data": draw(effect)}, model=model)
            result = test(null, model=model, random_seed=seed, progressbar=False)
            return result.log_e_value - np.log(20)

        if excess(0.02) < 0 < excess(high):
            found.append(optimize.brentq(excess, 0.02, high, xtol=0.01))
        else:
            found.append(0.02 if excess(0.02) > 0 else high)
    return found


def regression_run(seed, nuisance, *tests):
    rng, (model,) = np.random.default_rng([seed, nuisance]), models("regression", nuisance)
    x, noise = np.c_[np.ones(200), rng.normal(size=(200, nuisance))], rng.normal(size=200)
    pm.set_data({"x": x}, model=model)
    mean = x[:, :-1] @ rng.normal(size=nuisance) + noise
    return threshold_effect(
        {"b": {nuisance: 0}}, model, lambda b: mean + b * x[:, -1], seed, 1.5, *tests
    )


def groups_run(seed):
    rng, (model,) = np.random.default_rng(seed), models("groups")
    effects, noise = rng.normal(size=20).repeat(10), rng.normal(size=200)
    return threshold_effect({"tau": 0}, model, lambda tau: noise + tau * effects, seed, 1.5)


def t_test_effect(nuisance):
    """The slope that the t-test finds 80% of the time, over random designs."""
    degrees = 199 - nuisance
    lengths = np.sqrt(stats.chi2.ppf(np.linspace(0.005, 0.995, 100), degrees + 1))
    critical = stats.t.ppf(0.975, degrees)
    return optimize.brentq(
        lambda b: stats.nct.sf(critical, degrees, b * lengths).mean() - 0.8, 0, 1
    )


def main():
    left, right = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")[1]
    needed = {}
    for test, sizes in SIZES.items():
        runs = {"split_lrt": 3000, "bootstrap": 2000}.get(test, 800)
        needed[test] = at_80_percent(sizes, [mixture_power(test, n, 1.5, runs) for n in sizes])
        left.plot(MUS, [mixture_power(test, 200, mu, 100) for mu in MUS], "o-", label=test)
    for test, rows in needed.items():
        print(f"{test}: {rows:.0f} rows, {rows / needed['bootstrap']:.2f} times the bootstrap's")
    for share in FRACTIONS:
        print(f"D0's share {share}: power {mixture_power(share, 130, 1.5, 300):.2f} at 130 rows")
    left.set(xlabel="μ", ylabel="rejection rate", title="One against two components")

    ratios = {}
    for nuisance in (2, 10, 30):
        effects = np.quantile(simulate(regression_run, 100, nuisance), 0.8, axis=0)
        ratios[f"{nuisance} nuisance\ncoefficients"] = effects / t_test_effect(nuisance)
    plug_in = [functools.partial(pu.split_lrt, estimator="map")]
    effect = np.quantile(simulate(regression_run, 40, 30, plug_in), 0.8) / t_test_effect(30)
    print(f"30 nuisance coefficients, with the MAP: split_lrt {effect:.2f}")
    law = stats.f(19, 180)
    classical = np.sqrt((law.ppf(0.95) / law.ppf(0.2) - 1) / 10)
    ratios["variance\ncomponent"] = np.quantile(simulate(groups_run, 100), 0.8, axis=0) / classical
    for name, (split, invariant) in ratios.items():
        print(f"{' '.join(name.split())}: split_lrt {split:.2f}, invariant_test {invariant:.2f}")
    for i, test in enumerate(("split_lrt", "invariant_test")):
        heights = [each[i] for each in ratios.values()]
        right.bar(np.arange(4) + 0.4 * i - 0.2, heights, 0.4, color=f"C{i + 2}", label=test)
    right.set_xticks(range(4), list(ratios))
    right.axhline(1, color="0.4", linestyle="--", label="t-test or F-test")
    right.set(ylabel="effect needed, over the classical test's", title="80% power with 200 rows")
    left.legend()
    right.legend()
    plt.savefig(sys.argv[1], dpi=90)


if __name__ == "__main__":
    main()
