"""The laws of rows, the tail of their sum, and the gradients that the search follows."""

import itertools

import numpy as np
import pymc as pm
import pytest
from exact_nulls import Tester, logistic, negative_binomial, poisson, student
from numpy.testing import assert_allclose
from scipy import stats

from pymc_universal._exact.regression.convolution import Sum
from pymc_universal._exact.regression.search import Point


@pytest.mark.parametrize("counts", [[1] * 14, [5, 1, 2, 6]], ids=["distinct", "repeated"])
@pytest.mark.parametrize("on_lattice", [False, True])
def test_the_tail_bounds_that_of_enumeration_closely(on_lattice, counts, rng):
    size, counts = len(counts), np.array(counts)
    chances = rng.uniform(0.05, 0.6, size)
    steps = rng.permutation(1 + np.arange(size) % 3) if on_lattice else rng.normal(size=size)
    steps = steps / np.sqrt(counts * steps**2 @ (chances * (1 - chances)))
    values = steps[:, None] * np.c_[-chances, 1 - chances]
    logs = np.log(np.c_[1 - chances, chances])
    law = Sum(values.ravel(), logs.ravel(), 2 * np.arange(size), counts)
    chances, steps = chances.repeat(counts), steps.repeat(counts)
    outcomes = np.array(list(itertools.product([0, 1], repeat=14)))
    sums, weights = (
        (outcomes - chances) @ steps,
        stats.bernoulli.pmf(outcomes, chances).prod(axis=1),
    )
    for t in np.quantile(sums, [0.05, 0.5, 0.9, 0.99, 0.9999, 1], method="nearest"):
        slack = 1e-9 if on_lattice else 0.06
        assert weights @ (sums >= t - 1e-9) <= law.tail(t) * (1 + 1e-9)
        assert law.tail(t) <= 1.02 * weights @ (sums >= t - slack)


LAWS = {
    "Poisson": (lambda m: pm.Poisson.dist(m), stats.poisson),
    "NegativeBinomial": (
        lambda m: pm.NegativeBinomial.dist(mu=m, alpha=0.8),
        lambda m: stats.nbinom(0.8, 0.8 / (0.8 + m)),
    ),
    "Gamma": (lambda m: pm.Gamma.dist(0.6, 0.6 / m), lambda m: stats.gamma(0.6, scale=m / 0.6)),
    "StudentT": (lambda m: pm.StudentT.dist(5, mu=m, sigma=0.3), lambda m: stats.t(5, m, 0.3)),
    "Beta": (lambda m: pm.Beta.dist(m / (1 + m) + 1, 3), lambda m: stats.beta(m / (1 + m) + 1, 3)),
}


@pytest.mark.parametrize("name", LAWS)
def test_each_rows_law_has_scipys_moments(name, rng):
    ours, scipys = LAWS[name]
    x = np.linspace(-3, 9, 400)
    y = scipys(np.exp(x)).rvs(random_state=rng)
    with pm.Model() as model:
        model.register_rv(ours(pm.math.exp(pm.Normal("b", 1, 0.01) * x)), "y", observed=y)
    centre = Tester({"b": 1}, model).chosen(y).test.entry.tails.centre
    (law,) = centre.member(np.array([1.02])).laws
    expected, nodes = scipys(np.exp(1.02 * x)), law.nodes.outcomes[0]
    assert law.errors.sum() < 1e-3
    assert_allclose(law.mean(nodes), expected.mean(), rtol=1e-4)
    deviations = nodes - expected.mean().repeat(law.nodes.sizes)
    assert_allclose(law.mean(deviations**2), expected.var(), rtol=1e-3)


@pytest.mark.parametrize("name", LAWS)
def test_weighted_draws_have_scipys_law(name, rng):
    ours, scipys = LAWS[name]
    x = np.linspace(-1, 8, 30)
    expected = scipys(np.exp(x))
    y = expected.rvs(random_state=rng)
    with pm.Model() as model:
        model.register_rv(ours(pm.math.exp(pm.Normal("b", 1, 0.01) * x)), "y", observed=y)
    (law,) = Tester({"b": 1}, model).chosen(y).test.entry.tails.centre.member(np.ones(1)).laws
    # Half of the draws are tilted toward high outcomes.
    chances = np.exp([law.log_chances, law.log_chances + 0.1 * (law.scores[0] > 0)])
    chosen, uniforms = np.arange(20_000) % 2, rng.random((20_000, 30))
    drawn, logs = law.nodes.draw(chances, chosen, uniforms, law.quadrature.rows.sources)
    log_densities = np.logaddexp(*logs) - np.log(2)
    log_density = expected.logpdf if hasattr(expected.dist, "pdf") else expected.logpmf
    weights = np.exp(log_density(drawn).sum(axis=1) - log_densities)
    assert weights.mean() == pytest.approx(1, abs=0.01)
    quantiles = expected.ppf(0.9)
    assert_allclose(weights @ (drawn > quantiles) / 20_000, expected.sf(quantiles), atol=0.01)


@pytest.mark.parametrize("name", ["Poisson", "NegativeBinomial", "StudentT"])
def test_rows_that_share_a_law_give_what_nearly_equal_rows_do(name, rng):
    ours, scipys = LAWS[name]
    levels = rng.choice([-0.2, 0.3, 1.1], 90)
    y = scipys(np.exp(0.5 * levels)).rvs(random_state=rng)
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("a") + pm.Normal("b") * pm.Data("x", levels))
        model.register_rv(ours(mean), "y", observed=y)
    found = []
    for x, n_laws in ((levels, 3), (levels + 1e-7 * rng.random(90), 90)):
        pm.set_data({"x": x}, model)
        tails = Tester({"b": 0}, model).chosen(y).test.entry.tails
        point = Point(tails, 1, np.array([0.2, 0.1]))
        assert len(point.member.laws[0].errors) == n_laws
        sandwich = tails.centre.linearised[0].residuals
        found.append([point.score.tail(False), point.log_e_value, *point.z_gradient, *sandwich])
    assert_allclose(*found, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("build", [logistic, poisson, negative_binomial, student])
@pytest.mark.parametrize("name", ["b", "b * exp(a)"])
def test_the_gradients_are_those_of_differences(build, name, rng):
    null = build()
    y = null.draw(rng, **null.members[-1])
    tails = Tester({name: 0.1}, null.model).chosen(y).test.entry.tails
    centre = tails.centre
    x = centre.x + centre.root @ rng.normal(size=len(centre.x))
    x[1] -= 3 * np.linalg.norm(centre.root[1])
    points = [[Point(tails, 1, x + h * step) for step in centre.root.T] for h in (1e-3, -1e-3)]
    changes = np.subtract(*[[[p.score.z, p.log_e_value] for p in each] for each in points]) / 2e-3
    point = Point(tails, 1, x)
    gradients = np.array([point.z_gradient, point.log_e_gradient]) @ point.jacobian @ centre.root
    assert_allclose(gradients, changes.T, rtol=0.01, atol=0.005)
