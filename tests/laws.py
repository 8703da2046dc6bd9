"""Every distribution that a PyMC model can observe, as a function of one positive parameter."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

INF = np.inf
RING = np.roll(np.eye(3), 1, 0) + np.roll(np.eye(3), -1, 0)
COV = np.array([[1.0, 0.4], [0.4, 2.0]])


def share(s):
    return s / (1 + s)


def shares(s):
    return pt.stack([s, 1.0, 2.0]) / (3 + s)


#: The law, the ends of its support, and any points of positive probability.
CONTINUOUS = {
    "AsymmetricLaplace": (lambda s: pm.AsymmetricLaplace.dist(kappa=s, mu=1, b=2), -INF, INF),
    "Beta": (lambda s: pm.Beta.dist(1 + s, 2), 0, 1),
    "Cauchy": (lambda s: pm.Cauchy.dist(1, s), -INF, INF),
    "ChiSquared": (lambda s: pm.ChiSquared.dist(2 + s), 0, INF),
    "ExGaussian": (lambda s: pm.ExGaussian.dist(1, 0.7, nu=s), -INF, INF),
    "Exponential": (lambda s: pm.Exponential.dist(s), 0, INF),
    "Gamma": (lambda s: pm.Gamma.dist(1 + s, 1.5), 0, INF),
    "Gumbel": (lambda s: pm.Gumbel.dist(1, s), -INF, INF),
    "HalfCauchy": (lambda s: pm.HalfCauchy.dist(s), 0, INF),
    "HalfNormal": (lambda s: pm.HalfNormal.dist(s), 0, INF),
    "HalfStudentT": (lambda s: pm.HalfStudentT.dist(3, s), 0, INF),
    "InverseGamma": (lambda s: pm.InverseGamma.dist(3, s), 0, INF),
    "Kumaraswamy": (lambda s: pm.Kumaraswamy.dist(1 + s, 2), 0, 1),
    "Laplace": (lambda s: pm.Laplace.dist(1, s), -INF, INF),
    "LogNormal": (lambda s: pm.LogNormal.dist(0.5, s), 0, INF),
    "Logistic": (lambda s: pm.Logistic.dist(1, s), -INF, INF),
    "LogitNormal": (lambda s: pm.LogitNormal.dist(0.5, share(s)), 0, 1),
    "Moyal": (lambda s: pm.Moyal.dist(1, s), -INF, INF),
    "Normal": (lambda s: pm.Normal.dist(1, s), -INF, INF),
    "NormalMixture": (lambda s: pm.NormalMixture.dist([0.3, 0.7], [-1, 2], s), -INF, INF),
    "Pareto": (lambda s: pm.Pareto.dist(1 + s, 1.5), 1.5, INF),
    "Rice": (lambda s: pm.Rice.dist(nu=1.5, sigma=s), 0, INF),
    "SkewNormal": (lambda s: pm.SkewNormal.dist(mu=1, sigma=s, alpha=2), -INF, INF),
    "SkewStudentT": (lambda s: pm.SkewStudentT.dist(2, 3, mu=1, sigma=s), -INF, INF),
    "StudentT": (lambda s: pm.StudentT.dist(3, mu=1, sigma=s), -INF, INF),
    "Triangular": (lambda s: pm.Triangular.dist(-1, 2, share(s)), -1, 2),
    "TruncatedNormal": (lambda s: pm.TruncatedNormal.dist(1, s, lower=0, upper=3), 0, 3),
    "Uniform": (lambda s: pm.Uniform.dist(-1, s), -1, INF),
    "VonMises": (lambda s: pm.VonMises.dist(0.5, s), -np.pi, np.pi),
    "Wald": (lambda s: pm.Wald.dist(2, s), 0, INF),
    "Weibull": (lambda s: pm.Weibull.dist(1.5, s), 0, INF),
    "Interpolated": (
        lambda s: pm.Mixture.dist(
            pt.stack([share(s), 1 - share(s)]),
            [
                pm.Interpolated.dist(np.array([0.0, 1, 3]), np.array([1.0, 4, 2])),
                pm.Exponential.dist(1),
            ],
        ),
        0,
        INF,
    ),
    "Truncated Gamma": (lambda s: pm.Truncated.dist(pm.Gamma.dist(2, s), 0.5, 4), 0.5, 4),
    "Truncated Wald": (lambda s: pm.Truncated.dist(pm.Wald.dist(2, s), 1, None), 1, INF),
    "Censored Normal": (lambda s: pm.Censored.dist(pm.Normal.dist(1, s), 0, 2), 0, 2, 0, 2),
    "Censored Wald": (lambda s: pm.Censored.dist(pm.Wald.dist(2, s), None, 3), 0, 3, 3),
    "HurdleGamma": (lambda s: pm.HurdleGamma.dist(0.7, alpha=2, beta=s), 0, INF, 0),
    "HurdleLogNormal": (lambda s: pm.HurdleLogNormal.dist(0.7, 0.5, s), 0, INF, 0),
    "Zero-inflated Exponential": (
        lambda s: pm.Mixture.dist([0.3, 0.7], [pm.DiracDelta.dist(0.0), pm.Exponential.dist(s)]),
        0,
        INF,
        0,
    ),
    "Normal with two atoms": (
        lambda s: pm.Mixture.dist(
            [0.6, 0.3, 0.1],
            [pm.Normal.dist(1, s), pm.DiracDelta.dist(0.0), pm.DiracDelta.dist(1.0)],
        ),
        -INF,
        INF,
        0,
        1,
    ),
    "Censored beside uncensored": (
        lambda s: pm.Mixture.dist(
            [0.4, 0.6], [pm.Censored.dist(pm.Normal.dist(1, s), 0, None), pm.Normal.dist(0, 1)]
        ),
        -INF,
        INF,
        0,
    ),
}

DISCRETE = {
    "Bernoulli": lambda s: pm.Bernoulli.dist(share(s)),
    "BetaBinomial": lambda s: pm.BetaBinomial.dist(n=9, alpha=s, beta=2),
    "Binomial": lambda s: pm.Binomial.dist(9, share(s)),
    "Categorical": lambda s: pm.Categorical.dist(shares(s)),
    "DiscreteUniform": lambda s: pm.Mixture.dist(
        pt.stack([share(s), 1 - share(s)]), [pm.DiscreteUniform.dist(1, 6), pm.Poisson.dist(2)]
    ),
    "DiscreteWeibull": lambda s: pm.DiscreteWeibull.dist(share(s), 1.2),
    "Geometric": lambda s: pm.Geometric.dist(share(s)),
    "HyperGeometric": lambda s: pm.Mixture.dist(
        pt.stack([share(s), 1 - share(s)]), [pm.HyperGeometric.dist(20, 8, 6), pm.Poisson.dist(2)]
    ),
    "NegativeBinomial": lambda s: pm.NegativeBinomial.dist(mu=3, alpha=s),
    "OrderedLogistic": lambda s: pm.OrderedLogistic.dist(s, np.array([0.0, 1.5])),
    "OrderedProbit": lambda s: pm.OrderedProbit.dist(s, np.array([0.0, 1.5])),
    "Poisson": lambda s: pm.Poisson.dist(s),
    "HurdleNegativeBinomial": lambda s: pm.HurdleNegativeBinomial.dist(0.7, mu=s, alpha=2),
    "HurdlePoisson": lambda s: pm.HurdlePoisson.dist(0.7, s),
    "ZeroInflatedBinomial": lambda s: pm.ZeroInflatedBinomial.dist(0.7, 9, share(s)),
    "ZeroInflatedNegativeBinomial": lambda s: pm.ZeroInflatedNegativeBinomial.dist(0.7, s, 2),
    "ZeroInflatedPoisson": lambda s: pm.ZeroInflatedPoisson.dist(0.7, s),
    "Truncated Poisson": lambda s: pm.Truncated.dist(pm.Poisson.dist(s), 1, 6),
    "Censored Poisson": lambda s: pm.Censored.dist(pm.Poisson.dist(s), 1, 4),
}

#: The law, and the surface on which it lies.
MULTIVARIATE = {
    "CAR": (lambda s: pm.CAR.dist(np.zeros(3), RING, alpha=0.6, tau=s), "space"),
    "Dirichlet": (lambda s: pm.Dirichlet.dist(pt.stack([2 + s, 3, 2])), "simplex"),
    "DirichletMultinomial": (lambda s: pm.DirichletMultinomial.dist(5, 3 * shares(s)), "counts"),
    "KroneckerNormal": (
        lambda s: pm.KroneckerNormal.dist(np.zeros(2), covs=[s * COV, np.eye(1)], sigma=0.5),
        "space",
    ),
    "MatrixNormal": (
        lambda s: pm.MatrixNormal.dist(np.zeros((2, 1)), rowcov=s * COV, colcov=2 * np.eye(1)),
        "space",
    ),
    "Multinomial": (lambda s: pm.Multinomial.dist(5, shares(s)), "counts"),
    "MvNormal": (lambda s: pm.MvNormal.dist(np.zeros(2), s * COV), "space"),
    "MvNormal by precision": (lambda s: pm.MvNormal.dist(np.zeros(2), tau=s * COV), "space"),
    "MvStudentT": (lambda s: pm.MvStudentT.dist(12, mu=np.zeros(2), scale=s * COV), "space"),
    "OrderedMultinomial": (
        lambda s: pm.OrderedMultinomial.dist(s, np.array([0.0, 1.5]), 5),
        "counts",
    ),
    "StickBreakingWeights": (lambda s: pm.StickBreakingWeights.dist(3 + s, 2), "simplex"),
    "ZeroSumNormal": (lambda s: pm.ZeroSumNormal.dist(s, shape=3), "plane"),
}
