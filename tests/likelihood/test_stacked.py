"""Many subsets in one call give what each gives alone."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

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


def test_multivariate_rows_are_evaluated_together(rng):
    y = rng.normal(size=(60, 3))
    with pm.Model() as model:
        root = pm.LKJCholeskyCov("cov", n=3, eta=2, sd_dist=pm.Exponential.dist(1, shape=3))[0]
        pm.MvNormal("y", pm.Normal("mu", shape=3), chol=root, observed=y)
    likelihood = preparation.read(None, model, preparation.Options())[2].likelihood
    rows = [rng.permutation(60)[:20] for _ in range(4)]
    subsets = [likelihood.on(each) for each in rows]
    points = rng.normal(0, 0.5, (4, 9))
    assert subsets[0].is_stacked or pm.__version__.startswith("5")
    values, gradients = Stack(subsets)(points)
    for at, subset, z, value, gradient in zip(
        rows, subsets, points, values, gradients, strict=True
    ):
        point = likelihood.parameters.point(z, subset.fixed)
        factor = np.zeros((3, 3))
        factor[np.tril_indices(3)] = point["cov"]
        law = stats.multivariate_normal(point["mu"], factor @ factor.T)
        assert value == pytest.approx(law.logpdf(y[at]).sum())
        np.testing.assert_allclose(gradient, subset(z)[1], atol=1e-8)
