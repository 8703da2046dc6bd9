"""Special functions whose slopes along their shapes are central differences.

PyTensor sums a series for each such slope, in a loop. That needs Numba, and makes a censored
Student-t or negative binomial regression take a minute. The values are SciPy's either way.
"""

from collections.abc import Sequence
from typing import Any

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import math as special
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.elemwise import Elemwise

from pymc_universal._model.graphs import compat

#: The step, over the distance in which a function changes: a small shape, or a large one's root.
#: It is long enough for a difference of differences to keep six digits.
DIFFERENCE = 1e-4


class _ByDifferences(ScalarOp):
    """A function of some shapes, and then of an argument whose slope has a closed form."""

    def _slope(self, *inputs: Variable) -> Variable:
        raise NotImplementedError

    def pullback(self, inputs: Sequence, outputs: Sequence, weights: Sequence) -> list[Variable]:
        """Return the gradient along each input."""
        point = [ps.cast(each, "float64") for each in inputs]
        slopes = []
        for place, shape in enumerate(point[:-1]):
            step = DIFFERENCE * ps.switch(ps.eq(shape, 0), 1, abs(shape) / ps.sqrt(1 + abs(shape)))
            before, after = point[:place], point[place + 1 :]
            ahead, behind = (self(*before, shape + each, *after) for each in (step, -step))
            slopes.append((ahead - behind) / (2 * step))
        return [weights[0] * each for each in (*slopes, self._slope(*point))]

    if not hasattr(ScalarOp, "pullback"):
        L_op = pullback  # as PyTensor 2 calls it


class _GammaInc(_ByDifferences, special.GammaInc):
    def _slope(self, *inputs: Variable) -> Variable:
        return _gamma_density(*inputs)


class _GammaIncC(_ByDifferences, special.GammaIncC):
    def _slope(self, *inputs: Variable) -> Variable:
        return -_gamma_density(*inputs)


def _gamma_density(shape: Variable, x: Variable) -> Variable:
    return ps.exp((shape - 1) * ps.log(x) - x - special.gammaln(shape))


class _BetaInc(_ByDifferences, special.BetaInc):
    def _slope(self, *inputs: Variable) -> Variable:
        a, b, x = inputs
        log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
        return ps.exp((a - 1) * ps.log(x) + (b - 1) * ps.log1p(-x) - log_beta)


class _Hyp2F1(_ByDifferences, special.Hyp2F1):
    def _slope(self, *inputs: Variable) -> Variable:
        a, b, c, x = inputs
        return a * b / c * self(a + 1, b + 1, c + 1, x)


_TWINS = {each.__bases__[1]: each for each in (_GammaInc, _GammaIncC, _BetaInc, _Hyp2F1)}


def without_series(op: Any) -> Any:
    """Return a scalar operation, or its twin above."""
    return compat.recast(op, _TWINS[type(op)]) if type(op) in _TWINS else op


def by_differences(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Put such a twin in a graph. This is a hook for `graph.rewrite`."""
    if not isinstance(node.op, Elemwise) or type(node.op.scalar_op) not in _TWINS:
        return None
    return [Elemwise(without_series(node.op.scalar_op))(*inputs).astype(node.outputs[0].dtype)]
