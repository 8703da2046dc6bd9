"""The slopes of the functions in censored densities, against SciPy's derivatives and fits."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import differentiate, special, stats

import pymc_universal as pu
from pymc_universal._model.graphs import graph, numpy_linker
from pymc_universal._model.graphs.functions import CompiledFunction


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("gammainc", [0.02, 0.3]),
        ("gammainc", [400, 380]),
        ("gammaincc", [2.5, 30]),
        ("betainc", [0.4, 3, 0.2]),
        ("betainc", [900, 900, 0.48]),
        ("hyp2f1", [2.2, 0, 3.2, 0.6]),
    ],
)
def test_a_gradient_needs_no_loop(name, point):
    at = pt.vector(dtype="float64")
    gradient = graph.gradient(getattr(pt, name)(*(at[i] for i in range(len(point)))), at)
    assert not numpy_linker.has_loops([gradient])
    point = np.array(point, float)
    steps = 0.01 * np.where(point, point, 1)
    function = getattr(special, name)
    expected = differentiate.jacobian(lambda x: function(*x), point, initial_step=steps).df
    (found,) = CompiledFunction([at], [gradient]).bind()(point)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-13)


def test_a_censored_gamma_has_scipys_maximum(rng):
    times = rng.gamma(2, 1.5, 80)
    with pm.Model() as model:
        law = pm.Gamma.dist(pm.HalfNormal("shape", 5), pm.HalfNormal("rate", 5))
        pm.Censored("y", law, None, 4, observed=np.minimum(times, 4))
    shape, _, scale = stats.gamma.fit(
        stats.CensoredData.right_censored(np.minimum(times, 4), times > 4), floc=0
    )
    point = pu.fit_mle(model=model).point
    assert [point["shape"], point["rate"]] == pytest.approx([shape, 1 / scale], rel=1e-3)
