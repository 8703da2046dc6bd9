"""The compiled likelihood of any rows equals PyMC's own terms, and compiles once."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from helpers import normal_maximum
from scipy import optimize, stats

import pymc_universal as pu
from pymc_universal._model.graphs import functions
from pymc_universal._model.prepare import preparation
from pymc_universal._model.prepare.rewriting import read_model

N = 24
rng = np.random.default_rng(0)
X, Y = rng.normal(size=N), rng.normal(size=N)
COUNTS, LABELS = rng.poisson(2, N), rng.integers(0, 3, N)


def line():
    return pm.Normal("a") + pm.Normal("b") * X


def positive(name, **options):
    return pm.HalfNormal(name, **options)


def weights(k):
    return pm.Dirichlet("w", np.ones(k))


def covariance():
    return pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]


def scores():
    return pm.math.softmax(X[:, None] * pm.Normal("b", shape=3), axis=1)


MODELS = {
    "listed mixture": lambda: pm.Mixture(
        "y", weights(2), [pm.Normal.dist(line()), pm.Laplace.dist(0, positive("s"))], observed=Y
    ),
    "count mixture": lambda: pm.Mixture(
        "y", weights(2), pm.Poisson.dist(positive("m", shape=2)), observed=COUNTS
    ),
    "categorical": lambda: pm.Categorical("y", scores(), observed=LABELS),
    "multinomial": lambda: pm.Multinomial("y", 1, scores(), observed=np.eye(3, dtype=int)[LABELS]),
    "ordered": lambda: pm.OrderedLogistic(
        "y",
        line(),
        pm.Normal("cut", [-1, 1], transform=pm.distributions.transforms.ordered),
        observed=LABELS,
    ),
    "multivariate": lambda: pm.MvNormal(
        "y", pm.Normal("m", shape=2), chol=covariance(), observed=np.c_[X, Y]
    ),
    "truncated": lambda: pm.Truncated(
        "y", pm.Logistic.dist(line(), positive("s")), lower=-4, observed=Y
    ),
    "hurdle": lambda: pm.HurdleLogNormal(
        "y", pm.Beta("p", 1, 1), line(), positive("s"), observed=np.maximum(Y, 0)
    ),
    "indexed": lambda: pm.Normal(
        "y", pm.Normal("m", shape=3)[LABELS], positive("s", shape=3)[LABELS], observed=Y
    ),
    "custom logp": lambda: pm.CustomDist(
        "y", line(), logp=lambda y, m: -pt.abs(y - m) - np.log(2), observed=Y
    ),
    "custom dist": lambda: pm.CustomDist(
        "y", line(), dist=lambda m, size: pt.exp(pm.Normal.dist(m, size=size)), observed=np.exp(Y)
    ),
    "float32": lambda: pm.Normal(
        "y", pm.Normal("b") * X.astype("float32"), observed=Y.astype("float32")
    ),
    "circular": lambda: pm.VonMises("y", pm.VonMises("m", 0, 1), positive("k"), observed=Y),
}


@pytest.mark.parametrize("name", MODELS)
def test_rows_match_pymc(name):
    with pm.Model() as model:
        observed = MODELS[name]()
    likelihood = read_model(model).compiled().likelihood().bind()
    parameters, rows = likelihood.parameters, np.array([1, 4, 5, 11, 20])
    z = parameters.base + np.linspace(0.1, 0.5, len(parameters.base))
    point = parameters.point(z, parameters.nothing_fixed())
    given = {rv: pt.as_tensor(point[rv.name]).astype(rv.dtype) for rv in model.free_RVs}
    terms = pm.logp(pytensor.graph.graph_replace(observed, given), model.rvs_to_values[observed])
    with pytensor.config.change_flags(cxx=""):
        expected = terms.eval(mode="FAST_COMPILE")
    subset = likelihood.on(rows)
    value, gradient = subset(z)
    assert value == pytest.approx(expected[rows].sum(), abs=1e-6)
    differences = optimize.approx_fprime(z, lambda at: subset(at)[0], 1e-7)
    np.testing.assert_allclose(gradient, differences, atol=1e-4, rtol=1e-4)
    fit = pu.fit_mle(model=model)
    assert fit.log_likelihood > expected.sum()


def test_more_splits_and_new_data_compile_nothing(normal, monkeypatch):
    pu.split_lrt({"mu": 0}, model=normal, splits=1)
    made = []
    real = functions.LinkedCode.__init__
    monkeypatch.setattr(functions.LinkedCode, "__init__", lambda *args: made.append(real(*args)))
    pu.split_lrt({"mu": 1}, model=normal, splits=20)
    pm.set_data({"y_data": Y}, model=normal)
    result = pu.split_lrt({"mu": 0}, model=normal, splits=2)
    assert not made
    assert result.log_denominators[0] == pytest.approx(normal_maximum(Y[result.splits[0]]))
    with pm.Model():
        pm.Gumbel("y", pm.Normal("mu"), 1, observed=Y)
        pu.fit_mle()
    assert made


def test_a_call_changes_nothing(normal):
    def state():
        graph = pytensor.dprint(list(normal.named_vars.values()), file="str")
        settings = [pytensor.config.cxx, pytensor.config.floatX, np.geterr()]
        return (
            graph,
            normal["y_data"].get_value().tolist(),
            settings,
            np.random.get_state()[1].tolist(),
        )

    before = state()
    pu.split_lrt({"mu": 0}, model=normal, splits=2)
    assert state() == before


def test_rounding_at_a_huge_shape_never_raises_a_value():
    def student(y, nu):
        constant = pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) - pt.log(nu * np.pi) / 2
        return constant - (nu + 1) / 2 * pt.log1p(y**2 / nu)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Exponential("nu", 0.1), logp=student, observed=Y)
    rows = preparation.read(None, model, preparation.Options())[2].likelihood.on()
    values = [rows(np.array([log_nu]))[0] for log_nu in np.linspace(22, 40, 5000)]
    assert max(values) <= stats.norm.logpdf(Y).sum() + 1e-4
