"""Every distribution has mass 1, a CDF that matches its density, and PyMC's own log-density."""

import itertools

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from bambi.defaults.families import BUILTIN_FAMILIES
from laws import CONTINUOUS, COV, DISCRETE, MULTIVARIATE, RING
from scipy import integrate, stats

import pymc_universal as pu
from pymc_universal._model.graphs import compat, dists
from pymc_universal._model.graphs.functions import evaluate
from pymc_universal._model.graphs.numpy_linker import inlined
from pymc_universal._model.prepare.rewriting import read_model
from pymc_universal._model.read import repairs
from pymc_universal._model.rewrites import series

#: Where PyMC's own log-density is not normalised, on some version.
REPAIRED = {
    "CAR",
    "Censored Wald",
    "Censored beside uncensored",
    "Normal with two atoms",
    "Truncated Wald",
    "Zero-inflated Exponential",
}
NO_CDF = {"AsymmetricLaplace", "HalfStudentT", "Interpolated", "Rice", "VonMises"}
SCALES = [pt.constant(np.float64(s)) for s in (0.6, 2.3)]


def density(law, values):
    return np.exp(evaluate(repairs.log_density("y", law, pt.as_tensor(values))))


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_laws(name):
    build, lower, upper, *atoms = CONTINUOUS[name]
    edges = np.unique(np.clip(np.sinh(np.linspace(-15, 15, 150_001)) / 2, lower, upper))
    for law in map(build, SCALES):
        cdf = np.cumsum(density(law, (edges[1:] + edges[:-1]) / 2) * np.diff(edges))
        for atom in atoms:
            cdf += (edges[1:] >= atom) * density(law, np.float64(atom))
        # The grid alone is this far off where a density jumps.
        assert cdf[-1] == pytest.approx(
            1, abs=3e-4 if name in ("Interpolated", "Uniform") else 2e-6
        )
        if name not in NO_CDF:
            points = pt.as_tensor(edges[1::500])
            below, above = (
                np.exp(evaluate(f(law, points))) for f in (repairs.log_cdf, repairs.log_survival)
            )
            # Thousands of scales out, PyMC's ExGaussian is NaN, which a check gives no evidence.
            known = (np.abs(edges[1::500]) < 1e3) | (name != "ExGaussian")
            np.testing.assert_allclose(below[known], cdf[::500][known], atol=3e-4)
            np.testing.assert_allclose(above[known], 1 - cdf[::500][known], atol=3e-4)


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_laws(name):
    counts = np.arange(-2, 200)
    for law in map(DISCRETE[name], SCALES):
        cdf = np.cumsum(density(law, counts))
        assert cdf[-1] == pytest.approx(1, abs=1e-6)
        found = np.exp(evaluate(repairs.log_cdf(law, pt.as_tensor(counts))))
        np.testing.assert_allclose(found, cdf, atol=1e-6)


@pytest.mark.parametrize("name", MULTIVARIATE)
def test_multivariate_laws(name):
    build, surface = MULTIVARIATE[name]
    law = build(SCALES[1])
    shape = tuple(evaluate(law.shape))
    if surface == "counts":
        points = np.array([p for p in itertools.product(range(6), repeat=3) if sum(p) == 5])
        weights = 1.0
    elif surface == "simplex":
        nodes, each = np.polynomial.legendre.leggauss(60)
        a, b = np.array(list(itertools.product((nodes + 1) / 2, repeat=2))).T
        points = np.c_[a, (1 - a) * b, (1 - a) * (1 - b)]
        weights = np.outer(each, each).ravel() * (1 - a) / 4
    else:
        size = np.prod(shape) - (surface == "plane")
        step = 0.4 if size == 3 else 0.5
        axis = np.arange(-5, 5, step) if size == 3 else np.arange(-40, 40, step)
        points, weights = np.array(list(itertools.product(axis, repeat=size))), step**size
        if surface == "plane":
            points, weights = np.c_[points, -points.sum(axis=1)], weights * np.sqrt(3)
    if name == "MatrixNormal":
        exact = stats.matrix_normal(np.zeros((2, 1)), 2.3 * COV, 2)
        assert density(law, np.array([[0.3], [-1]])) == pytest.approx(exact.pdf([[0.3], [-1]]))
    else:
        assert (density(law, points) * weights).sum() == pytest.approx(1, abs=1e-5)


def test_wishart_and_the_series_against_scipy(rng):
    matrix, y = np.array([[2, 0.3], [0.3, 1]]), rng.normal(size=6)
    assert density(pm.Wishart.dist(4, COV), matrix) == pytest.approx(
        stats.wishart(4, COV).pdf(matrix)
    )
    start = pm.Normal.dist()
    for law, rho in (
        (pm.AR.dist([0.6], init_dist=start, steps=5), 0.6),
        (pm.GaussianRandomWalk.dist(init_dist=start, steps=5), 1),
    ):
        steps = np.r_[y[0], y[1:] - rho * y[:-1]]
        assert density(law, y) == pytest.approx(stats.norm.pdf(steps).prod())


def test_every_trusted_law_is_tested():
    builds = [each[0] for each in (*CONTINUOUS.values(), *MULTIVARIATE.values())]
    tested = {
        dists.dist_name(law)
        for build in (*builds, *DISCRETE.values())
        for law in dists.nested(build(SCALES[0]))
    }
    trusted = {
        name.removesuffix("RV").lstrip("_")
        for names in compat.NORMALISED.values()
        for name in names.split()
    }
    # PyMC turns an MvNormal into the last of these itself, as it forms the density.
    assert trusted - tested - set(series.GIVEN_THE_PAST) == {"Wishart", "PrecisionMvNormal"}


def draw(law, size):
    """Draw without compiling: PyTensor's generators run as plain operations."""
    sized = pm.distributions.shape_utils.change_dist_size(law, (size,))
    return pm.draw(inlined([sized])[0], random_seed=0, mode=pytensor.Mode("py", None))


ALL = {
    **{name: each[0] for name, each in (CONTINUOUS | MULTIVARIATE).items()},
    **DISCRETE,
}


@pytest.mark.parametrize(
    "name", [name for name in ALL if name not in ("MatrixNormal", "Interpolated")]
)
def test_compiled_likelihood_is_pymcs(name):
    law = ALL[name](SCALES[1])
    y = draw(law, 12)
    with pm.Model() as model:
        sized = pm.distributions.shape_utils.change_dist_size(ALL[name](pm.HalfNormal("s")), (12,))
        model.register_rv(sized, "y", observed=y)
    likelihood = read_model(model).compiled().likelihood().bind()
    found = likelihood.on().terms(np.log([2.3]))[0]
    expected = np.log(density(law, y)) if name in REPAIRED else evaluate(pm.logp(law, y))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_car_has_its_constant(rng):
    y = rng.normal(size=(40, 3))
    with pm.Model():
        alpha, tau = pm.Beta("alpha", 1, 1), pm.HalfNormal("tau", 5)
        pm.CAR("y", mu=np.zeros(3), W=RING, alpha=alpha, tau=tau, observed=y)
        fit = pu.fit_mle({"alpha": 0.4})
    covariance = np.linalg.inv(fit.point["tau"] * (2 * np.eye(3) - 0.4 * RING))
    assert fit.log_likelihood == pytest.approx(
        stats.multivariate_normal(cov=covariance).logpdf(y).sum()
    )


@pytest.mark.parametrize("amount", ["Exponential", "Gamma", "LogNormal"])
def test_a_zero_inflated_amount(rng, amount):
    y = np.where(rng.random(200) < 0.3, 0.0, rng.exponential(0.05, 200))
    with pm.Model():
        p, s = pm.Beta("p", 1, 1), pm.HalfNormal("s", 50)
        law = {
            "Exponential": lambda: pm.Exponential.dist(s),
            "Gamma": lambda: pm.Gamma.dist(0.8, s),
            "LogNormal": lambda: pm.LogNormal.dist(-3.5, s),
        }[amount]()
        pm.Mixture("y", [1 - p, p], [law, pm.DiracDelta.dist(0.0)], observed=y)
        assert pu.fit_mle().point["p"] == pytest.approx((y == 0).mean(), abs=1e-6)
        assert not pu.split_lrt({"p": 0.3}, splits=4, random_seed=0).reject


@pytest.mark.parametrize("shape", [20.0, 0.1])
def test_a_right_wald_model_passes_its_check(rng, shape):
    with pm.Model():
        mu, lam = pm.HalfNormal("mu", 5), pm.HalfNormal("lam", 30)
        pm.Wald("y", mu, lam, observed=rng.wald(2, shape, 200))
        assert pu.check_model(splits=2, random_seed=0).log_e_value < 1


def test_a_hand_written_cdf_is_checked(rng):
    def model(power):
        with pm.Model() as built:
            pm.CustomDist(
                "y",
                pm.HalfNormal("s"),
                logp=lambda y, s: pm.logp(pm.Exponential.dist(s), y),
                logcdf=lambda y, s: pm.logcdf(pm.Exponential.dist(s**power), y),
                observed=rng.exponential(4, 100),
            )
        return built

    assert not pu.check_model(model(1), splits=2, random_seed=0).reject
    with pytest.raises(pu.UnsupportedModelError, match="does not match its density"):
        pu.check_model(model(-1), splits=2)
    with pytest.raises(pu.UnsupportedModelError, match="does not match its density"):
        pu.split_lrt({"s": 1}, model=model(-1), smoothing=pu.Smoothing(0.1, "box"))


def bambi_outcome(family, rng, n):
    counts = rng.integers(0, 5, n)
    if "multinomial" in family:
        table = rng.multinomial(4, [0.3, 0.3, 0.4], n)
        stack = "counts" if hasattr(bambi.transformations, "counts") else "c"  # in older Bambi
        return f"{stack}(a, b, c)", dict(zip("abc", table.T, strict=True)), None
    if family.endswith("binomial") and "negative" not in family:
        return "p(y, n)", {"y": counts, "n": np.full(n, 4)}, np.arange(5)
    if family in ("categorical", "cumulative", "sratio"):
        return "y", {"y": pd.Categorical(counts % 3, ordered=True)}, np.arange(3)
    if family == "bernoulli":
        return "y", {"y": counts % 2}, np.arange(2)
    if "poisson" in family or "negativebinomial" in family:
        return "y", {"y": counts}, np.arange(400)
    ends = {"beta": (0, 1), "vonmises": (-np.pi, np.pi)}.get(family, (-np.inf, np.inf))
    return "y", {"y": rng.uniform(0.1, 0.9, n) * (counts > 0 if "hurdle" in family else 1)}, ends


@pytest.mark.parametrize("family", BUILTIN_FAMILIES)
def test_bambi_families(rng, family):
    response, columns, support = bambi_outcome(family, rng, 30)
    table = pd.DataFrame({"x": rng.uniform(-0.5, 0.5, 30), **columns})
    link = "log" if family in ("gamma", "wald") else None
    model = bambi.Model(f"{response} ~ x", table, family=family, link=link, center_predictors=False)
    likelihood = read_model(model).compiled().likelihood().bind()
    parameters, data = likelihood.parameters, likelihood.on()
    z = parameters.base + np.linspace(0.2, 0.5, len(parameters.base))

    model.build()
    built, point = model.backend.model, parameters.point(z, data.fixed)
    (observed,) = built.observed_RVs
    given = {rv: pt.as_tensor(point[rv.name]).astype(rv.dtype) for rv in built.free_RVs}
    law = pytensor.graph.graph_replace(observed, given)
    expected = evaluate(pm.logp(law, built.rvs_to_values[observed]))
    np.testing.assert_allclose(data.terms(z)[0], expected, rtol=1e-6)

    def first_row(values):
        copies = data.outcomes[0].take(np.zeros(len(values), dtype=int))
        outcomes = (copies.with_column(copies.own, values),)
        return np.exp(type(data)(likelihood, outcomes, data.fixed).terms(z)[0])

    if support is None:
        mass = first_row(
            np.array([p for p in itertools.product(range(5), repeat=3) if sum(p) == 4])
        ).sum()
    elif isinstance(support, tuple):
        pieces = [(support[0], 0), (0, support[1])][support[0] == 0 :]
        mass = sum(
            integrate.quad(lambda y: first_row(np.array([y]))[0], *ends)[0] for ends in pieces
        )
        mass += first_row(np.zeros(1))[0] if "hurdle" in family else 0
    else:
        mass = first_row(support).sum()
    assert mass == pytest.approx(1, abs=1e-5)
