"""Constants that bear on validity are set apart, and the others can move without harm."""

import ast
import importlib
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from generated.watching import watched

import pymc_universal as pu

ROOT = Path(pu.__file__).parent
FITTING = ("_optimize", "_likelihood", "_fit", "_split", "_universal", "_sets")
TRUTH = {"b": [0.5, 0.4, 0.0], "alpha": 2.0}


def tuning_constants():
    """Yield the module and the name of each float that is defined outside a `tolerances.py`."""
    for path in (path for package in FITTING for path in (ROOT / package).rglob("*.py")):
        name = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        if path.stem in ("tolerances", "__init__"):
            continue
        module = importlib.import_module(name)
        for line in ast.parse(path.read_text("utf-8")).body:
            targets = ast.walk(line.targets[0]) if isinstance(line, ast.Assign) else ()
            for target in targets:
                if isinstance(target, ast.Name) and type(getattr(module, target.id)) is float:
                    yield module, target.id


def test_no_constant_outside_the_tolerances_is_marked_as_bearing_on_validity():
    marked = [path for path in ROOT.rglob("*.py") if "#: Validity" in path.read_text("utf-8")]
    assert not marked


@pytest.mark.parametrize("seed", range(3))
def test_suprema_are_reached_and_the_truth_is_covered_under_other_tuning(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x = np.c_[np.ones(120), rng.normal(size=(120, 2))]
    y = rng.negative_binomial(2, 2 / (2 + np.exp(x @ TRUTH["b"])))
    constants = list(tuning_constants())
    assert len(constants) > 50
    for module, name in constants:
        monkeypatch.setattr(module, name, getattr(module, name) * rng.uniform(0.6, 1.6))
    with pm.Model(), watched(TRUTH, np.inf):
        mean = pm.math.exp(x @ pm.Normal("b", shape=3))
        pm.NegativeBinomial("y", mean, pm.Exponential("alpha", 0.3), observed=y)
        pu.split_lrt({"b[2]": 0}, random_seed=seed)
        test = pu.universal_test({"b[2]": 0}, random_seed=seed)
        sets = pu.confidence_set("b[2]", random_seed=seed)
    assert test.log_e_value <= test.log_e_value_at(TRUTH) + 1e-6
    assert sets.contains({"b[2]": 0}) == (not test.reject)
