"""Log-densities that keep their digits as a shape grows without limit.

A Student-t tends to a Normal, and a negative binomial to a Poisson. PyMC's formulas subtract two
huge log-gamma values on the way, and leave noise in which no peak can be verified.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.multivariate import DirichletMultinomialRV
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import NegBinomialRV, StudentTRV

from pymc_universal._model.graphs import compat, graph
from pymc_universal._model.graphs.dists import negative_binomial_mean
from pymc_universal._model.read import tolerances


def log_rising(a: Variable, b: Any) -> Variable:
    """Return log Γ(a + b) - log Γ(a), for a `b` that is not negative."""
    a = a.astype("float64")
    is_large = a > tolerances.LARGE_SHAPE
    small = pt.switch(is_large, tolerances.LARGE_SHAPE, a)
    large = pt.switch(is_large, a, tolerances.LARGE_SHAPE)
    stirling = (large - 0.5) * pt.log1p(b / large) + b * (pt.log(large + b) - 1)
    stirling -= b / (large + b) / large / 12
    return pt.switch(is_large, stirling, pt.gammaln(small + b) - pt.gammaln(small))


class StudentT(StudentTRV):
    """With any degrees of freedom."""


@compat.logprob.register(StudentT)
def _student_logp(op: Any, values: list[Variable], *inputs: Variable, **_: Any) -> Variable:
    nu, centre, scale = (each.astype("float64") for each in inputs[-3:])
    constant = log_rising(nu / 2, 0.5) - pt.log(nu * np.float64(np.pi)) / 2
    standardised = (values[0] - centre) / scale
    total = constant - pt.log(scale) - (nu + 1) / 2 * pt.log1p(standardised**2 / nu)
    return check_parameters(total, scale > 0, nu > 0)


class NegativeBinomial(NegBinomialRV):
    """With any shape, if it was given by its mean."""


@compat.logprob.register(NegativeBinomial)
def _negative_binomial_logp(
    op: Any, values: list[Variable], *inputs: Variable, **options: Any
) -> Variable:
    shape, chance = inputs[-2:]
    if (mean := negative_binomial_mean(shape, graph.unwrapped(chance))) is None:
        return compat.logprob.dispatch(NegBinomialRV)(op, values, *inputs, **options)
    count = values[0].astype("float64")
    shape = shape.astype("float64")
    odds = pt.log(shape) - pt.log(mean.astype("float64"))
    minus_log_chance = pt.softplus(-odds)
    total = log_rising(shape, count) - pt.gammaln(count + 1) - shape * minus_log_chance
    total -= pt.switch(pt.eq(count, 0), 0, count * (minus_log_chance + odds))
    total = pt.switch(values[0] < 0, -np.inf, total) + pt.zeros_like(chance)
    return check_parameters(total, mean >= 0, shape > 0)


class DirichletMultinomial(DirichletMultinomialRV):
    """With any concentration."""


@compat.logprob.register(DirichletMultinomial)
def _dirichlet_multinomial_logp(
    op: Any, values: list[Variable], *inputs: Variable, **_: Any
) -> Variable:
    (value,) = values
    trials, shapes = inputs[-2:]
    counts = value.astype("float64")
    total = trials.astype("float64")
    by_class = (log_rising(shapes, counts) - pt.gammaln(counts + 1)).sum(axis=-1)
    terms = pt.gammaln(total + 1) - log_rising(shapes.sum(axis=-1), total) + by_class
    is_outside = (value < 0).any(axis=-1) | pt.neq(value.sum(axis=-1), trials)
    return check_parameters(pt.switch(is_outside, -np.inf, terms), shapes > 0, trials >= 0)


def beta_binomial_logp(op: Any, values: list[Variable], *inputs: Variable, **_: Any) -> Variable:
    """Return a beta-binomial's, with any concentration."""
    (value,) = values
    trials, a, b = inputs[-3:]
    hits = value.astype("float64")
    total = trials.astype("float64")
    ways = pt.gammaln(total + 1) - pt.gammaln(hits + 1) - pt.gammaln(total - hits + 1)
    terms = ways + log_rising(a, hits) + log_rising(b, total - hits) - log_rising(a + b, total)
    terms = pt.switch((value < 0) | (value > trials), -np.inf, terms)
    return check_parameters(terms, trials >= 0, a > 0, b > 0)


DENSITIES = (StudentT, NegativeBinomial, DirichletMultinomial)
