"""Looking inside a call: at every supremum that it finds, at its work, and at what it raises."""

import linecache
import math
import sys
import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

import pymc_universal as pu
from pymc_universal._fit.denominator import supremum as denominator
from pymc_universal._likelihood.interface import Subset
from pymc_universal._split import method

#: Nats by which a supremum may be below a member's value, for the rounding of both.
TOLERANCE = 2e-3
#: Multiples of a true scale, at which other members of the null are tried.
SCALE_FACTORS = (0.01, 0.3, 0.6, 1.6, 3, 8)


class OverBudget(BaseException):
    """A call has used up its evaluations. No handler in the package can catch this."""


@contextmanager
def watched(truth, budget):
    """Compare every supremum with members of its null, and count the likelihood's evaluations."""
    find, evaluate, used = denominator.supremum, Subset.__call__, [0]
    is_nested = [False]

    def counted(data, z):
        # An e-value counts once, since whether its batches are separate calls goes by PyTensor.
        if is_nested[0]:
            return evaluate(data, z)
        used[0] += 1
        if used[0] > budget:
            raise OverBudget(f"over {budget:,} evaluations of the likelihood")
        is_nested[0] = True
        try:
            return evaluate(data, z)
        finally:
            is_nested[0] = False

    def checked(data, region, *arguments, **options):
        found = find(data, region, *arguments, **options)
        if found.log_likelihood < math.inf:
            before, used[0] = used[0], -math.inf
            check_supremum(found, data, region, truth)
            used[0] = before
        return found

    def each_checked(subsets, region, *arguments):
        fits = denominator.suprema(subsets, region, *arguments)
        for found, data in zip(fits, subsets, strict=True):
            if found is not None:
                check_supremum(found, data, region, truth)
        return fits

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(method, "suprema", each_checked))
        stack.enter_context(mock.patch.object(Subset, "__call__", counted))
        for name, module in list(sys.modules.items()):
            if name.startswith("pymc_universal") and vars(module).get("supremum") is find:
                stack.enter_context(mock.patch.object(module, "supremum", checked))
        yield used


@np.errstate(all="ignore")
def check_supremum(found, data, region, truth):
    """An infimum of e-values is found as the supremum of minus their log, so this covers both."""
    for label, z, fixed in members(found, data.likelihood.parameters, region, truth):
        value = data.fix(fixed)(z)[0]
        kind = "an infimum" if hasattr(data, "rows") else "a denominator"
        assert not value > found.log_likelihood + TOLERANCE, (
            f"{kind} on {data.size} rows misses {label} by {value - found.log_likelihood:.3g} nats"
        )


def members(found, parameters, region, truth):
    """Yield the truth with the null's values put in, and the best point with each scale moved."""
    natural = parameters.centre.copy()
    for name, variable in parameters.variables.items():
        if name in truth:
            natural[variable.natural] = np.ravel(truth[name])
    z, fixed = parameters.unconstrained(natural), region.fixed.copy()
    z = region.box.clip(np.where(np.isfinite(z), z, parameters.base))
    inside = z.copy()
    for bound in region.prior_bounds:
        if bound.side * (natural[bound.place] - bound.value) > 0:
            fixed[bound.place] = np.inf
            z[bound.coordinate] = np.clip(natural[bound.place], *bound.wider)
    if _is_allowed(region, z):
        yield "the truth", z, fixed
    best, fixed = found.point(region)
    best, fixed = best.copy(), fixed.copy()
    is_scale = region.box.is_log_scale & region.box.free & (region.box.lower < z) & (z == inside)
    for bound in found.passed:
        best[bound.coordinate], fixed[bound.place] = fixed[bound.place], np.inf
        is_scale[bound.coordinate] = False
    for j in np.flatnonzero(is_scale)[:3]:
        for factor in SCALE_FACTORS:
            moved = best.copy()
            moved[j] = np.clip(z[j] + math.log(factor), region.box.lower[j], region.box.upper[j])
            if _is_allowed(region, moved):
                yield "another member", moved, fixed


def _is_allowed(region, z):
    constraints = region.constraints
    return constraints is None or np.abs(constraints.excess(constraints.values(z))).max() < 1e-7


def is_refusal(error):
    """Tell whether the package raised an error on purpose, as opposed to letting one through."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(pu.__file__).parent in Path(last.filename).parents
    is_raised = linecache.getline(last.filename, last.lineno).lstrip().startswith("raise")
    return is_ours and is_raised and isinstance(error, ValueError | TypeError | pu.NullFitError)
