"""Any continuous distribution as a function of a standard Normal variable."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.polynomial import chebyshev
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from scipy import special

from pymc_universal._model.graphs import compat
from pymc_universal._model.graphs.dists import arguments, dist_name
from pymc_universal._model.rewrites.tolerances import (
    FARTHEST,
    LARGE_SHAPE,
    N_NODES,
    PANEL_WIDTH,
    TINY_QUANTILE,
)

NODES = chebyshev.chebpts2(N_NODES)
TO_POWERS = np.linalg.inv(np.vander(NODES, increasing=True)).T
DIFFERENCE = 1e-5  # the relative step of the central differences that give the slopes


def _inverse(lower: Callable, upper: Callable, x: np.ndarray, *shapes: np.ndarray) -> np.ndarray:
    """Invert the smaller tail. With `where=`, some versions of SciPy corrupt memory."""
    found = np.empty(x.shape)
    for function, side in ((lower, x < 0), (upper, ~(x < 0))):
        found[side] = function(*(each[side] for each in shapes), special.ndtr(-np.abs(x[side])))
    return found


def _log_gamma(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    exact = _inverse(special.gammaincinv, special.gammainccinv, x, np.minimum(shape, LARGE_SHAPE))
    tiny = (special.log_ndtr(x) + special.gammaln(shape + 1)) / shape
    cubic = np.log(shape) + 3 * np.log1p(x / (3 * np.sqrt(shape)) - 1 / (9 * shape))
    return np.where(
        shape > LARGE_SHAPE, cubic, np.where(exact > TINY_QUANTILE, np.log(exact), tiny)
    )


def _logit_beta(x: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    variance = 1 / a + 1 / b
    is_large = np.minimum(a, b) > LARGE_SHAPE
    skew = (1 / b**2 - 1 / a**2) / variance / 6 * (x**2 - 1)
    normal = special.digamma(a) - special.digamma(b) + x * np.sqrt(variance) + skew
    # The quantile is found from the end that it is nearer to, where floats are fine enough.
    a = np.where(is_large, 1, a)
    b = np.where(is_large, 1, b)
    flip = special.ndtr(x) > special.betainc(a, b, 0.5)
    a, b, x = np.where(flip, b, a), np.where(flip, a, b), np.where(flip, -x, x)
    near = _inverse(special.betaincinv, special.betainccinv, x, a, b)
    tiny = (special.log_ndtr(x) + np.log(a) + special.betaln(a, b)) / a
    exact = np.where(near > TINY_QUANTILE, special.logit(near), tiny)
    return np.where(is_large, normal, np.where(flip, -exact, exact))


def _arcsinh_student(x: np.ndarray, nu: np.ndarray) -> np.ndarray:
    return np.sign(x) * np.arcsinh(-special.stdtrit(nu, special.ndtr(-np.abs(x))))


#: The quantile functions with no closed form, each on a scale where it is smooth and unbounded.
WITH_SHAPES: dict[str, Callable[..., np.ndarray]] = {
    "gamma": _log_gamma,
    "beta": _logit_beta,
    "student": _arcsinh_student,
}


def _with_slopes(family: str, x: np.ndarray, shapes: Sequence[np.ndarray]) -> np.ndarray:
    """Return the quantile, and its slopes along `x` and each shape. Shape (2 + n_shapes, n)."""
    point = np.array(np.broadcast_arrays(x, *shapes))
    steps = DIFFERENCE * np.vstack([np.ones_like(point[:1]), point[1:]])
    moves = np.eye(len(point))[:, :, None] * steps[:, None]
    points = point[:, None] + np.concatenate([0 * point[:, None], moves, -moves], axis=1)
    here, up, down = np.split(WITH_SHAPES[family](*points), [1, 1 + len(point)])
    return np.vstack([here, (up - down) / (2 * steps)])


@functools.lru_cache(maxsize=8)
def _panels(family: str, shapes: tuple[float, ...]) -> np.ndarray:
    """Return polynomials for `_interpolated` to fill in. Shape (n_panels, n_outputs, N_NODES)."""
    return np.full((int(2 * FARTHEST / PANEL_WIDTH) + 1, len(shapes) + 2, N_NODES), np.nan)


def _interpolated(family: str, x: np.ndarray, shapes: tuple[float, ...]) -> np.ndarray:
    position = (x + FARTHEST) / PANEL_WIDTH
    panel = np.nan_to_num(position + 0.5).astype(int)
    table = _panels(family, shapes)
    new = np.flatnonzero(np.isnan(table[:, 0, 0]) & (np.bincount(panel, minlength=len(table)) > 0))
    if len(new):
        nodes = (new[:, None] + NODES / 2) * PANEL_WIDTH - FARTHEST
        values = _with_slopes(family, nodes.ravel(), list(np.array(shapes)))
        table[new] = values.reshape(-1, len(new), N_NODES).swapaxes(0, 1) @ TO_POWERS
    powers = np.vander(2 * (position - panel), N_NODES, increasing=True)
    return np.einsum("nlk,nk->ln", table[panel], powers)


class Quantile(compat.Differentiable):
    """One of `WITH_SHAPES`, entry by entry, followed by its slopes."""

    __props__ = ("family",)

    def __init__(self, family: str) -> None:
        self.family = family

    def make_node(self, *inputs: Variable) -> Apply:
        """Apply it to a standard Normal variable, and shapes that broadcast against it."""
        arrays = [pt.as_tensor(each).astype("float64") for each in inputs]
        return Apply(self, arrays, [pt.add(*arrays).type() for _ in range(len(arrays) + 1)])

    @np.errstate(all="ignore")
    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list) -> None:
        """Compute the quantiles. If all the entries have the same shapes, interpolate."""
        x, *shapes = np.broadcast_arrays(*inputs)
        flat = x.ravel().clip(-FARTHEST, FARTHEST)
        if all((each == each.flat[0]).all() for each in inputs[1:]):
            values = _interpolated(self.family, flat, tuple(float(each.flat[0]) for each in shapes))
        else:
            values = _with_slopes(self.family, flat, [each.ravel() for each in shapes])
        for slot, value in zip(outputs, values, strict=True):
            slot[0] = value.reshape(x.shape)

    def pullback(self, inputs: Sequence, outputs: Sequence, weights: Sequence) -> list[Variable]:
        """Return the gradient along each input, from the slopes among the outputs."""
        gradients = []
        for each, slope in zip(inputs, outputs[1:], strict=True):
            extra = slope.ndim - each.ndim
            total = weights[0] * slope
            total = total.sum(axis=list(range(extra))) if extra else total
            ones = [axis for axis, is_one in enumerate(each.broadcastable) if is_one]
            gradients.append(total.sum(axis=ones, keepdims=True) if ones else total)
        return gradients


@compat.vectorize.register(Quantile)
def _batched(op: Op, node: Apply, *inputs: Variable) -> Apply:
    return op.make_node(*inputs)


def is_log_concave(var: Variable) -> bool:
    """Tell whether a variable is the log of a Gamma effect, or the logit of a Beta effect."""
    return var.owner is not None and var.owner.op in (Quantile("gamma"), Quantile("beta"))


def _quantile(family: str, x: Variable, *shapes: Variable) -> Variable:
    return Quantile(family)(x, *(pt.atleast_Nd(each, n=x.ndim) for each in shapes))[0]


def _exponential(x: Variable) -> Variable:
    """Return minus the log of the chance of exceeding `x`, with both tails accurate."""
    # `abs` has no slope at 0, where the search for an effect's mode starts and would then stay.
    tail = pt.erfc(pt.switch(x > 0, x, -x) / np.sqrt(2)) / 2
    return pt.switch(x > 0, -pt.log(tail), -pt.log1p(-tail))


def _folded(x: Variable) -> Variable:
    """Return the half-Normal variable with the same rank."""
    lower, upper = (pt.erfc(side * pt.clip(x, -30, 30) / np.sqrt(2)) / 2 for side in (-1, 1))
    near_zero = pt.erfinv(pt.minimum(lower, 0.5))
    return np.sqrt(2) * pt.switch(x > 0, pt.erfcinv(pt.minimum(upper, 0.5)), near_zero)


def _student(x: Variable, nu: Any) -> Variable:
    return pt.sinh(_quantile("student", x, pt.as_tensor(nu)))


def _uniform(x: Variable) -> Variable:
    return pt.erfc(-x / np.sqrt(2)) / 2


#: From a standard Normal variable and a distribution's own arguments, to a draw from it.
FROM_NORMAL: dict[str, Callable[..., Variable]] = {
    "Beta": lambda x, a, b: pt.sigmoid(_quantile("beta", x, a, b)),
    "Cauchy": lambda x, centre, scale: centre + scale * _student(x, 1.0),
    "Exponential": lambda x, scale: scale * _exponential(x),
    "Gamma": lambda x, shape, scale: scale * pt.exp(_quantile("gamma", x, shape)),
    "Gumbel": lambda x, centre, scale: centre - scale * pt.log(_exponential(-x)),
    "HalfCauchy": lambda x, *given: given[-1] * _student(_folded(x), 1.0),
    "HalfNormal": lambda x, start, scale: start + scale * _folded(x),
    "HalfStudentT": lambda x, nu, scale: scale * _student(_folded(x), nu),
    "InvGamma": lambda x, shape, scale: scale * pt.exp(-_quantile("gamma", -x, shape)),
    "Kumaraswamy": lambda x, a, b: (-pt.expm1(-_exponential(x) / b)) ** (1 / a),
    "Laplace": lambda x, centre, scale: (
        centre + scale * pt.switch(x > 0, _exponential(x) - np.log(2), np.log(2) - _exponential(-x))
    ),
    "LogNormal": lambda x, centre, scale: pt.exp(centre + scale * x),
    "Logistic": lambda x, centre, scale: centre + scale * (_exponential(x) - _exponential(-x)),
    "Pareto": lambda x, shape, least: least * pt.exp(_exponential(x) / shape),
    "StudentT": lambda x, nu, centre, scale: centre + scale * _student(x, nu),
    "Uniform": lambda x, lower, upper: lower + (upper - lower) * _uniform(x),
    "WeibullBeta": lambda x, shape, scale: scale * _exponential(x) ** (1 / shape),
}


def from_normal(dist: Variable, standard: Variable) -> Variable:
    """Turn a standard Normal variable into one with a distribution that `FROM_NORMAL` lists."""
    given = [each.astype("float64") for each in arguments(dist)]
    return FROM_NORMAL[dist_name(dist)](standard, *given)
