"""Many subsets in one call give what each gives alone."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest

from pymc_universal._likelihood.stack import Stack
from pymc_universal._model.prepare import preparation


def by_formula(family):
    def write(x, y):
        frame = pd.DataFrame({"x": x, "y": pd.Categorical(y, ordered=family != "categorical")})
        return bambi.Model("y ~ x", frame, family=family)

    return write


def ordered_logistic(x, y):
    with pm.Model() as model:
        cuts = pm.Normal("cuts", [-1, 0, 1], transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", pm.Normal("b") * x, cuts, observed=y)
    return model


@pytest.mark.filterwarnings("ignore:The intercept is omitted")
@pytest.mark.parametrize(
    "write", [by_formula("cumulative"), by_formula("categorical"), ordered_logistic]
)
def test_categories_are_picked_from_each_subset_s_own_rows(write, rng):
    model = write(rng.normal(size=60), rng.integers(4, size=60))
    likelihood = preparation.read(None, model, preparation.Options())[2].likelihood
    subsets = [likelihood.on(rng.permutation(60)[:20]) for _ in range(4)]
    points = likelihood.parameters.base + rng.normal(size=(4, len(likelihood.parameters.base)))
    assert subsets[0].is_stacked or pm.__version__.startswith(
        "5"
    )  # PyTensor 2 loops over a softmax.
    values, gradients = Stack(subsets)(points)
    for subset, z, value, gradient in zip(subsets, points, values, gradients, strict=True):
        assert value == pytest.approx(subset(z)[0], abs=1e-9)
        np.testing.assert_allclose(gradient, subset(z)[1], atol=1e-9)
