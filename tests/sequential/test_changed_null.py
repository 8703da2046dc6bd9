"""A run that release 0.2.0 saved is refused if the same call now tests another null.

That release integrated out these arrays, which made their priors part of the null. Its files are in
`data/changed_null`, as `run(name, 40).save(...)` wrote them at commit 071541e.
"""

from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import pymc_universal as pu

FILES = Path(__file__).parents[1] / "data" / "changed_null"
NOISE = np.random.default_rng(0).normal(size=(2, 100))


def amplitudes(n):
    group, time = np.divmod(np.arange(n), 5)
    mean = pm.Normal("a", shape=20)[group] * pm.Uniform("r", 0, 1) ** time
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=5 * 0.8**time + NOISE[0, :n])
    return {"r": 0.8}


def walk(n):
    level = pm.GaussianRandomWalk("a", sigma=0.1, init_dist=pm.Normal.dist(), shape=n)
    mean = level + pm.Normal("b") * NOISE[0, :n]
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=NOISE[1, :n])
    return {"b": 0}


MODELS = {"amplitudes": amplitudes, "walk": walk}


def run(name, n, resume=None):
    with pm.Model():
        return pu.sequential_lrt(MODELS[name](n), batch_size=20, resume=resume, random_seed=1)


@pytest.mark.parametrize("name", MODELS)
def test_it_opens_and_is_not_resumed(name):
    earlier = pu.load(FILES / f"{name}.nc")
    assert earlier.checkpoint.report.integrated == ("a",)
    with pytest.raises(
        ValueError, match=r"Cannot resume: `a` is now among the parameters, and was not"
    ):
        run(name, 60, resume=earlier)
