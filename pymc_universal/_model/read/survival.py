"""Log survival functions that keep their digits far into the tail.

PyMC takes these from a CDF that has been rounded to 1. So a time in days would have no chance of
being censored, at a scale near 1.
"""

from typing import Any

import pytensor.tensor as pt
from pymc.distributions.continuous import WeibullBetaRV
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import ExponentialRV, GammaRV, PoissonRV

from pymc_universal._model.graphs import compat


class _Exponential(ExponentialRV):
    pass


@compat.logccdf.register(_Exponential)
def _exponential(op: Any, value: Variable, *inputs: Variable, **_: Any) -> Variable:
    scale = inputs[-1]
    return check_parameters(pt.switch(value > 0, -value / scale, 0), scale > 0)


class _Weibull(WeibullBetaRV):
    pass


@compat.logccdf.register(_Weibull)
def _weibull(op: Any, value: Variable, *inputs: Variable, **_: Any) -> Variable:
    shape, scale = inputs[-2:]
    hazard = (pt.switch(value > 0, value, 1) / scale) ** shape
    return check_parameters(pt.switch(value > 0, -hazard, 0), shape > 0, scale > 0)


class _Gamma(GammaRV):
    pass


@compat.logccdf.register(_Gamma)
def _gamma(op: Any, value: Variable, *inputs: Variable, **_: Any) -> Variable:
    shape, scale = inputs[-2:]
    chance = pt.gammaincc(shape, pt.switch(value > 0, value, 1) / scale)
    return check_parameters(pt.switch(value > 0, pt.log(chance), 0), shape > 0, scale > 0)


class _Poisson(PoissonRV):
    pass


@compat.logccdf.register(_Poisson)
def _poisson(op: Any, value: Variable, *inputs: Variable, **_: Any) -> Variable:
    rate = inputs[-1]
    count = pt.floor(pt.maximum(value, 0))
    total = pt.switch(value < 0, 0, pt.log(pt.gammainc(count + 1, rate)))
    return check_parameters(total, rate >= 0)


REPAIRED = (_Exponential, _Weibull, _Gamma, _Poisson)
