"""Small nulls for each way of getting an exact tail, and their tests of any outcomes."""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from scipy import special

from pymc_universal._model.prepare import preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._universal.exact import ExactDesign
from pymc_universal._universal.request import Request
from pymc_universal._universal.universal_test import _member


def is_within_level(count, total, level=0.05):
    """Allow three standard errors of simulation."""
    return count <= total * level + 3 * np.sqrt(total * level * (1 - level))


class Tester:
    """Runs the exact test alone, which is far quicker than `universal_test` with its e-value."""

    __test__ = False

    def __init__(self, null, model, robust=False, groups=None):
        self.request = Request.of(
            model,
            method="auto",
            robust=robust,
            groups=groups,
            potentials=None,
            integrate="auto",
            alpha=0.05,
            random_seed=0,
            progressbar=False,
            cores=1,
        )
        self.comparison = Comparison.of(*preparation.read(null, model, self.request.options))

    def chosen(self, y, seed=0):
        comparison = self.comparison
        null = replace(comparison.null, likelihood=comparison.null.likelihood.with_values(y))
        comparison = replace(
            comparison, null=null, alternative=comparison.alternative.with_values(y)
        )
        return ExactDesign(comparison, replace(self.request, seed=seed), seed).of_null()

    def __call__(self, y, seed=0):
        return self.chosen(y, seed).run(0.0)

    def natural(self, point):
        return _member(self.comparison.null, point)


@dataclass(frozen=True)
class Null:
    """A model, and a draw of its outcomes at any of some hard members of the null `b = 0`."""

    model: pm.Model
    method: str
    members: list
    draw: callable


def meta_analysis():
    errors = np.array([0.2, 0.5, 0.6, 1, 2.5])
    with pm.Model() as model:
        effects = pm.HalfNormal("tau") * pm.Normal("z", shape=5)
        pm.Normal("y", pm.Normal("b") + effects, errors, observed=np.sin(np.arange(5)))

    def draw(rng, tau):
        return rng.normal(0, np.hypot(errors, tau))

    return Null(model, "REML", [{"tau": each} for each in (0.7, 30)], draw)


def unequal_groups():
    group = np.repeat(np.arange(6), [2, 11, 3, 9, 2, 6])
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=6)
        mean = pm.Normal("a") + pm.Normal("b") * (group % 2) + effects[group]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=np.sin(np.arange(33)))

    def draw(rng, a, tau, sigma):
        return rng.normal(a + rng.normal(0, tau, 6)[group], sigma)

    return Null(model, "REML", [{"a": 3, "tau": tau, "sigma": 50} for tau in (30, 2000)], draw)


def unequal_variances():
    arm = np.repeat([0, 1], [4, 20])
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * arm
        pm.Normal("y", mean, pm.HalfNormal("sigma", shape=2)[arm], observed=np.sin(np.arange(24)))

    def draw(rng, a, sigma):
        return rng.normal(a, np.array(sigma)[arm])

    return Null(model, "REML", [{"a": 0, "sigma": [each, 1]} for each in (0.8, 20)], draw)


X, Z = np.random.default_rng(0).normal(size=(2, 40))
X = np.exp(X / 2) + Z / 2


def predictor(has_covariate):
    eta = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * X
    return eta + pm.Normal("c", 0, 3) * Z if has_covariate else eta


def logistic(has_covariate=True):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=predictor(has_covariate), observed=np.arange(40) % 2)

    def draw(rng, a, c=0):
        return rng.binomial(1, special.expit(a + c * Z))

    members = [{"a": 0, "c": 0.3}, {"a": -1.5, "c": 1.5}] if has_covariate else [{"a": -1}]
    return Null(model, "convolution", members, draw)


def poisson(has_covariate=True):
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(predictor(has_covariate)), observed=np.arange(40) % 3)

    def draw(rng, a, c=0):
        return rng.poisson(np.exp(a + c * Z))

    members = [{"a": 4, "c": 0.5}, {"a": -0.5, "c": 0.8}] if has_covariate else [{"a": 0}]
    return Null(model, "convolution", members, draw)


def poisson_with_many_slopes():
    others = np.c_[Z, np.arange(40) % 2, np.arange(40) < 6]
    with pm.Model() as model:
        eta = predictor(False) + others @ pm.Normal("c", 0, 3, shape=3)
        pm.Poisson("y", pm.math.exp(eta), observed=np.arange(40) % 3)

    def draw(rng, a, c):
        return rng.poisson(np.exp(a + others @ c))

    members = [{"a": -1, "c": [0.8, 0.5, -1]}, {"a": 0, "c": [-0.7, 1, 1]}]
    return Null(model, "ratio, by simulation", members, draw)


def student():
    with pm.Model() as model:
        nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("sigma")
        pm.StudentT("y", nu=nu, mu=predictor(False), sigma=sigma, observed=np.sin(np.arange(40)))

    def draw(rng, a, nu, sigma):
        return a + sigma * rng.standard_t(nu, 40)

    return Null(model, "ratio, by simulation", [{"a": 1, "nu": 2, "sigma": 0.5}], draw)


def negative_binomial():
    with pm.Model() as model:
        mean, alpha = pm.math.exp(predictor(False)), pm.Exponential("alpha", 1)
        pm.NegativeBinomial("y", mu=mean, alpha=alpha, observed=np.arange(40) % 7)

    def draw(rng, a, alpha):
        return rng.poisson(rng.gamma(alpha, np.exp(a) / alpha, 40))

    return Null(model, "ratio, by simulation", [{"a": 1, "alpha": 0.7}], draw)


def tobit():
    with pm.Model() as model:
        latent = pm.Normal.dist(predictor(False), pm.HalfNormal("sigma"))
        pm.Censored("y", latent, 0, None, observed=np.maximum(np.sin(np.arange(40)), 0))

    def draw(rng, a, sigma):
        return np.maximum(rng.normal(a, sigma, 40), 0)

    return Null(model, "ratio, by simulation", [{"a": -1, "sigma": 2}], draw)


def fixed_follow_up():
    with pm.Model() as model:
        times = pm.Weibull.dist(pm.HalfNormal("shape", 3), pm.math.exp(predictor(False)))
        pm.Censored("y", times, None, 2, observed=np.minimum(np.arange(1, 41) / 10, 2))

    def draw(rng, a, shape):
        return np.minimum(np.exp(a) * rng.weibull(shape, 40), 2)

    return Null(model, "ratio, by simulation", [{"a": 1, "shape": 0.7}], draw)


def change_point():
    time = np.arange(30)
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * (time > pm.DiscreteUniform("last", 1, 27))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=np.sin(time))

    def draw(rng, a, last, sigma):
        return rng.normal(a, sigma, 30)

    return Null(model, "largest F", [{"a": 100, "last": 3, "sigma": 0.01}], draw)


NULLS = [
    meta_analysis,
    unequal_groups,
    unequal_variances,
    logistic,
    poisson,
    poisson_with_many_slopes,
    student,
    negative_binomial,
    tobit,
    fixed_follow_up,
    change_point,
]
