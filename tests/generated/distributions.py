"""Each distribution of outcomes, once in SciPy for the truth and once in PyMC for the model."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

#: The inverse of each link, in NumPy and in PyTensor.
LINKS = {
    "identity": (lambda eta: eta, lambda eta: eta),
    "log": (np.exp, pt.exp),
    "logit": (special.expit, pm.math.sigmoid),
    "probit": (special.ndtr, pm.math.invprobit),
    "cloglog": (lambda eta: -np.expm1(-np.exp(eta)), lambda eta: 1 - pt.exp(-pt.exp(eta))),
}
TRIALS, LIMIT = 12, 2.5


@dataclass(frozen=True)
class Family:
    """A distribution given its mean and its other parameters, whose true values are `others`."""

    scipy: Callable
    pymc: Callable
    links: tuple[str, ...]
    others: dict[str, float] = field(default_factory=dict)
    bambi: str | None = None
    can_be_censored: bool = False
    #: Whether it is a mixture, which is crossed only with the structures that have no effects.
    is_mixture: bool = False


@dataclass(frozen=True)
class Mixed:
    """A mixture of two SciPy distributions."""

    weight: float
    first: object
    second: object

    def rvs(self, random_state):
        first, second = (each.rvs(random_state=random_state) for each in (self.first, self.second))
        return np.where(random_state.random(np.shape(first)) < self.weight, first, second)

    def logpdf(self, y):
        logs = [log_density(each, y) for each in (self.first, self.second)]
        return np.logaddexp(np.log(self.weight) + logs[0], np.log1p(-self.weight) + logs[1])


def log_density(law, y):
    return law.logpmf(y) if hasattr(getattr(law, "dist", None), "pmf") else law.logpdf(y)


def two_normals(mu, sigma, gap, psi):
    means = pt.stack([mu, mu + gap], axis=-1)
    weights = pt.stack([psi, 1 - psi]).ravel()
    return pm.NormalMixture, dict(w=weights, mu=means, sigma=sigma)


FAMILIES = {
    "Normal": Family(
        lambda mu, sigma: stats.norm(mu, sigma),
        lambda mu, sigma: (pm.Normal, dict(mu=mu, sigma=sigma)),
        ("identity",),
        {"sigma": 1.0},
        "gaussian",
        can_be_censored=True,
    ),
    "StudentT": Family(
        lambda mu, sigma: stats.t(4, mu, sigma),
        lambda mu, sigma: (pm.StudentT, dict(nu=4, mu=mu, sigma=sigma)),
        ("identity",),
        {"sigma": 0.7},
    ),
    "StudentT with a free shape": Family(
        lambda mu, sigma, nu: stats.t(nu, mu, sigma),
        lambda mu, sigma, nu: (pm.StudentT, dict(nu=nu, mu=mu, sigma=sigma)),
        ("identity",),
        {"sigma": 0.7, "nu": 5.0},
        "t",
    ),
    "Logistic": Family(
        lambda mu, sigma: stats.logistic(mu, sigma),
        lambda mu, sigma: (pm.Logistic, dict(mu=mu, s=sigma)),
        ("identity",),
        {"sigma": 0.6},
    ),
    "TruncatedNormal": Family(
        lambda mu, sigma: stats.truncnorm((-LIMIT - mu) / sigma, (LIMIT - mu) / sigma, mu, sigma),
        lambda mu, sigma: (pm.TruncatedNormal, dict(mu=mu, sigma=sigma, lower=-LIMIT, upper=LIMIT)),
        ("identity",),
        {"sigma": 0.8},
    ),
    "LogNormal": Family(
        lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
        lambda mu, sigma: (pm.LogNormal, dict(mu=mu, sigma=sigma)),
        ("identity",),
        {"sigma": 0.6},
        can_be_censored=True,
    ),
    "Gamma": Family(
        lambda mu, alpha: stats.gamma(alpha, scale=mu / alpha),
        lambda mu, alpha: (pm.Gamma, dict(alpha=alpha, beta=alpha / mu)),
        ("log",),
        {"alpha": 3.0},
        "gamma",
    ),
    "Weibull": Family(
        lambda mu, alpha: stats.weibull_min(alpha, scale=mu),
        lambda mu, alpha: (pm.Weibull, dict(alpha=alpha, beta=mu)),
        ("log",),
        {"alpha": 1.5},
        can_be_censored=True,
    ),
    "Beta": Family(
        lambda mu, kappa: stats.beta(mu * kappa, (1 - mu) * kappa),
        lambda mu, kappa: (pm.Beta, dict(alpha=mu * kappa, beta=(1 - mu) * kappa)),
        ("logit",),
        {"kappa": 25.0},
        "beta",
    ),
    "Poisson": Family(
        lambda mu: stats.poisson(mu), lambda mu: (pm.Poisson, dict(mu=mu)), ("log",), {}, "poisson"
    ),
    "NegativeBinomial": Family(
        lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu)),
        lambda mu, alpha: (pm.NegativeBinomial, dict(mu=mu, alpha=alpha)),
        ("log",),
        {"alpha": 3.0},
        "negativebinomial",
    ),
    "Bernoulli": Family(
        lambda mu: stats.bernoulli(mu),
        lambda mu: (pm.Bernoulli, dict(p=mu)),
        ("logit", "probit", "cloglog"),
        {},
        "bernoulli",
    ),
    "Binomial": Family(
        lambda mu: stats.binom(TRIALS, mu),
        lambda mu: (pm.Binomial, dict(n=TRIALS, p=mu)),
        ("logit", "probit"),
    ),
    "ZeroInflatedPoisson": Family(
        lambda mu, psi: Mixed(psi, stats.poisson(mu), stats.poisson(0 * mu)),
        lambda mu, psi: (pm.ZeroInflatedPoisson, dict(psi=psi, mu=mu)),
        ("log",),
        {"psi": 0.7},
        "zero_inflated_poisson",
        is_mixture=True,
    ),
    "NormalMixture": Family(
        lambda mu, sigma, gap, psi: Mixed(psi, stats.norm(mu, sigma), stats.norm(mu + gap, sigma)),
        two_normals,
        ("identity",),
        {"sigma": 0.7, "gap": 3.0, "psi": 0.6},
        is_mixture=True,
    ),
}
