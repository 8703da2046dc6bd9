"""A truncated Normal's log-density, which keeps its digits as the mean or the scale runs off.

The distribution then tends to a uniform or an exponential one, and a null that fits poorly often
has its supremum there. PyMC subtracts two nearly equal CDFs on the way, and is wrong by whole nats.
"""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Variable

from pymc_universal._model.graphs import compat
from pymc_universal._model.read import tolerances

UNBOUNDED = np.float64(1e100)  # stands for an infinite end, which would have no gradient


class TruncatedNormal(TruncatedNormalRV):
    """With any mean and scale."""


@compat.logprob.register(TruncatedNormal)
def _logp(op: Any, values: list[Variable], *inputs: Variable, **_: Any) -> Variable:
    (y,) = values
    mu, sigma, lower, upper = (each.astype("float64") for each in inputs[-4:])
    low = pt.switch(pt.isinf(lower), -UNBOUNDED, lower)
    high = pt.switch(pt.isinf(upper), UNBOUNDED, upper)
    # Reflect the range, if need be, so that its middle is above the mean. These are standardised.
    is_above = low - mu > mu - high
    near = pt.switch(is_above, low - mu, mu - high) / sigma
    far = pt.switch(is_above, high - mu, mu - low) / sigma
    inside = pt.switch(is_above, y - low, high - y) / sigma
    width = (high - low) / sigma
    is_narrow = width * (1 + far) < tolerances.NARROW_RANGE
    is_far = near > tolerances.FAR_TAIL

    # Each formula is given harmless arguments where it is not used, to keep its gradient finite.
    def where(used: Variable, *arguments: tuple[Variable, float]) -> list[Variable]:
        return [pt.switch(used, value, np.float64(other)) for value, other in arguments]

    usual = _usual(*where(~(is_narrow | is_far), (near, 0), (far, 1), ((y - mu) / sigma, 0)))
    narrow = _narrow(*where(is_narrow, (near, 0), (width, 1), (inside, 0)))
    in_tail = _in_tail(
        *where(is_far & ~is_narrow, (near, tolerances.FAR_TAIL), (width, 1), (inside, 0))
    )
    total = pt.switch(is_narrow, narrow, pt.switch(is_far, in_tail, usual)) - pt.log(sigma)
    total = pt.switch((y < lower) | (y > upper), np.float64(-np.inf), total)
    return check_parameters(total, sigma > 0, lower <= upper)


def _usual(near: Variable, far: Variable, standardised: Variable) -> Variable:
    root = np.sqrt(np.float64(2))
    twice_mass = pt.erfc(near / root) - pt.erfc(far / root)
    return -(standardised**2) / 2 - pt.log(twice_mass) - np.float64(math.log(math.pi / 2) / 2)


def _narrow(near: Variable, width: Variable, inside: Variable) -> Variable:
    """Expand the mass about the middle of the range."""
    middle = near + width / 2
    offset = inside - width / 2
    correction = pt.log1p(((width * middle) ** 2 - width**2) / 24)
    return -offset * (offset / 2 + middle) - pt.log(width) - correction


def _in_tail(near: Variable, width: Variable, inside: Variable) -> Variable:
    """Divide both the density and the mass by the density at the near end."""
    mass = _mills(near) - pt.exp(-width * (width / 2 + near)) * _mills(near + width)
    return -inside * (inside / 2 + near) - pt.log(mass)


def _mills(x: Variable) -> Variable:
    """Return Mills' ratio, the Normal tail over the density, by its asymptotic series."""
    u = x**-2
    return (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))) / x
