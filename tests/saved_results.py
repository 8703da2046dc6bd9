"""One result of each kind. `data/version_1` holds them as commit d118ed7 saved them, and
`data/version_2` as 071541e did.

Running this module adds to `data/version_3` the results that no folder has, and any that are named
on the command line. Never write one again.
"""

import json
import sys
from pathlib import Path

import bambi
import numpy as np
import pandas as pd
import pymc as pm
from helpers import mixture_model, normal_model

import pymc_universal as pu

Y = np.sin(np.arange(60.0)) + 0.5
_rng = np.random.default_rng(0)
X = _rng.normal(size=120)
LINE = _rng.normal(0.5 * X)
CLUSTERS = _rng.normal(_rng.choice([-2.0, 2.0], 120), 0.7)
GROUP = np.arange(120) // 4
GROUPED = _rng.normal(0.5 + _rng.normal(size=30)[GROUP])
ARM = _rng.choice(["<b>", "$é$"], 120)
SEED = {"random_seed": 1}


def awkward_names():
    with pm.Model(coords={"arm": ["a/b", "é $x$"]}) as model:
        pm.Normal("y", pm.Normal("μ|<b> x", dims="arm"), 1, observed=Y.reshape(-1, 2))
    return model


def line(n):
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * X[:n]
        pm.Normal("y", mean, pm.Uniform("sigma", 0, 10), observed=LINE[:n])
    return model


def hierarchy(n):
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=30)
        pm.Normal("y", u[GROUP[:n]], pm.HalfNormal("sigma"), observed=GROUPED[:n])
    return model


def formula(n):
    return bambi.Model("y ~ x", pd.DataFrame({"x": X[:n], "y": LINE[:n]}))


RESULTS = {
    "mean_test": lambda: pu.mean_test([0, 0.5, 1], 0, family=pu.Bounded(0, 1)),
    "mean_sequence": lambda: pu.mean_confidence_sequence(Y, family=pu.SubGaussian(1)),
    "closest_null": lambda: pu.closest_null(Y, 0, family=pu.MomentBound(2, 3)),
    "plan": lambda: pu.plan_mean_test(Y, 0, family=pu.Bounded(-1, 2), n_sims=5, **SEED),
    "split": lambda: pu.split_lrt(
        {"μ|<b> x": 0}, model=awkward_names(), splits=3, random_seed=2**70
    ),
    "smoothed_split": lambda: pu.split_lrt(
        {"mu": 0}, model=normal_model(Y), splits=2, smoothing=pu.Smoothing(0.1, [-1, 0, 1]), **SEED
    ),
    "hierarchy_split": lambda: pu.split_lrt({"tau": 0}, model=hierarchy(120), splits=2, **SEED),
    "mle": lambda: pu.fit_mle(awkward_names()),
    "set": lambda: pu.confidence_set("μ|<b> x", model=awkward_names(), splits=2, **SEED),
    "selection": lambda: pu.select_model(
        {1: normal_model(Y), (2, "b"): mixture_model(Y, 2)}, splits=2, **SEED
    ),
    "check": lambda: pu.check_model(
        awkward_names(), covariates={"$<b>_$": X[:30]}, splits=2, **SEED
    ),
    "invariant": lambda: pu.invariant_test({"μ|<b> x": 0}, model=awkward_names(), **SEED),
    "monte_carlo": lambda: pu.monte_carlo_lrt(
        {"μ|<b> x": 0}, model=awkward_names(), draws=9, **SEED
    ),
    "universal": lambda: pu.universal_test({"μ|<b> x": 0}, model=awkward_names(), **SEED),
    "merged": lambda: pu.merge_e_values([0, 3, np.inf]),
    "power": lambda: pu.simulate_power(
        {"μ|<b> x": 0},
        model=awkward_names(),
        truth={"μ|<b> x": 0},
        vary={"μ|<b> x": {"é $x$": [0, 1]}},
        n_sims=3,
        splits=2,
        **SEED,
    ),
    "prediction_set": lambda: pu.prediction_set({"x": [-1, 0, 2]}, model=formula(120), **SEED),
    "predicted_labels": lambda: pu.prediction_set(
        {"x": [-1, 9]},
        model=bambi.Model(
            "y ~ x", pd.DataFrame({"x": X, "y": np.where(LINE > 0, "<b>", "$é$")}), "bernoulli"
        ),
        **SEED,
    ),
    "band": lambda: pu.confidence_band("x", model=formula(120), points=6, **SEED),
    "summary": lambda: pu.summary(awkward_names(), **SEED),
    "comparison": lambda: pu.compare({"<b>": normal_model(LINE), "$é$": line(120)}, **SEED),
    "randomization": lambda: pu.randomization_test(
        "arm", model=bambi.Model("y ~ arm", pd.DataFrame({"arm": ARM, "y": LINE})), **SEED
    ),
    "average_effect": lambda: pu.average_effect(
        "arm", model=bambi.Model("y ~ arm", pd.DataFrame({"arm": ARM, "y": LINE})), **SEED
    ),
    "sample_size": lambda: pu.sample_size(
        {"b": 0}, model=line(40), truth={"a": 0, "b": 0.5, "sigma": 1}, n_sims=50, **SEED
    ),
    "arms": lambda: pu.compare_arms(
        LINE, ARM, control="<b>", propensity={"<b>": 0.5, "$é$": 0.5}, family=pu.SubGaussian(2)
    ),
    "quantile_sequence": lambda: pu.quantile_confidence_sequence(LINE, q=0.5),
    "array_sequence": lambda: pu.confidence_sequence(
        "μ|<b> x", model=awkward_names(), batch_size=10, **SEED
    ),
}

#: Runs on the first `n` rows. They were saved at 80, and are resumed to 120.
RUNS = {
    "sequential": lambda n, **more: pu.sequential_lrt({"b": 0}, model=line(n), **SEED, **more),
    "sequence": lambda n, **more: pu.confidence_sequence(
        "b", model=line(n), batch_size=20, **SEED, **more
    ),
    "wald": lambda n, **more: pu.sequential_lrt(
        {"a": 0, "b": 0, "sigma": 1},
        model=line(n),
        estimator={"a": 0, "b": 0.5, "sigma": 1},
        **SEED,
        **more,
    ),
    "smoothed_run": lambda n, **more: pu.sequential_lrt(
        normal_model(CLUSTERS[:n]),
        model=mixture_model(CLUSTERS[:n], 2, free_scales=True),
        smoothing=pu.Smoothing(),
        **SEED,
        **more,
    ),
    "sampled_run": lambda n, **more: pu.sequential_lrt(
        {"b": 0}, model=line(n), estimator="predictive", backend="numpy", **SEED, **more
    ),
    "hierarchy_run": lambda n, **more: pu.sequential_lrt(
        {"mu": 0}, model=hierarchy(n), **SEED, **more
    ),
    "bambi_run": lambda n, **more: pu.sequential_lrt({"x": 0}, model=formula(n), **SEED, **more),
}

#: What each of those is owed: a Normal mean or regression has one peak, and a hierarchy may have
#: several.
GUARANTEES = dict.fromkeys([*RESULTS, *RUNS], "proved")
GUARANTEES |= dict.fromkeys(["hierarchy_split", "hierarchy_run"], "searched")
GUARANTEES |= dict.fromkeys(
    ["closest_null", "plan", "mle", "merged", "power", "sample_size"], "none"
)


def layout(tree):
    return {name: list(variable.dims) for name, variable in tree.variables.items()}


if __name__ == "__main__":
    folder = Path(__file__).parent / "data" / "version_3"
    index = folder / "expected.json"
    expected = json.loads(index.read_text("utf-8")) if index.exists() else {}
    saved = {path.stem for path in folder.parent.glob("*/*.nc")} - set(sys.argv[1:])
    for name in [name for name in (*RESULTS, *RUNS) if name not in {*saved, *expected}]:
        result = RESULTS[name]() if name in RESULTS else RUNS[name](80)
        result.save(folder / f"{name}.nc")
        tree = result.to_datatree()
        expected[name] = {
            "type": type(result).__name__,
            "kind": tree.attrs["kind"],
            "summary": result.summary().to_csv(float_format="%.10g"),
            "variables": layout(tree),
        }
        if name in RUNS:
            later = RUNS[name](120, resume=result)
            expected[name]["resumed"] = later.upper[-1] if name == "sequence" else later.log_e_value
    index.write_text(json.dumps(expected, indent=1) + "\n", "utf-8")
