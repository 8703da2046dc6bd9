"""Showing that an effect is small."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, docstrings
from pymc_universal._likelihood.bounds import Between
from pymc_universal._sets import targets
from pymc_universal._universal import universal_test
from pymc_universal._universal.request import Request
from pymc_universal._universal.result import UniversalResult


@docstrings.shared
def equivalence_test(
    var_name: str,
    lower: float,
    upper: float,
    *,
    model: pm.Model | None = None,
    method: str = "auto",
    robust: bool = True,
    groups: Any = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> UniversalResult:
    """Test the null that an effect lies outside a range. To reject it shows that it lies inside.

    Each side of the range gets a one-sided `universal_test`. The larger of their p-values, and the
    smaller of their e-values, hold against the effect lying on either side.

    Parameters
    ----------
    var_name : str
        A variable, one entry such as "dose[mid]", or arithmetic such as "dose[mid] - dose[lo]".
        For a variable with several entries, the null is that some entry lies outside.
    lower, upper : float
        The ends of the range, chosen before seeing the data. One may be infinite, which gives a
        test of non-inferiority.
    {model, method, robust, groups, potentials, integrate}
    {alpha, random_seed, progressbar, cores}

    Returns
    -------
    UniversalResult
        `reject` is true if the effect is shown to lie inside the range.

    See Also
    --------
    confidence_set : Every value that the data do not rule out.

    References
    ----------
    Schuirmann (1987). "A comparison of the two one-sided tests procedure and the power approach for
    assessing the equivalence of average bioavailability". J. Pharmacokinetics and Biopharmaceutics.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> x, y = np.random.default_rng(0).normal(size=(2, 400))
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Normal("slope") * x, pm.HalfNormal("sigma"), observed=y)
    ...     result = pu.equivalence_test("slope", -0.25, 0.25)
    >>> result.reject
    True
    """
    ends = arguments.floats("`lower` and `upper`", [lower, upper])
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(
            f"`lower` must be a number below `upper`, but they are {lower} and {upper}."
        )
    name, *others = targets.read_names(var_name)
    if others:
        raise ValueError("`var_name` must be one variable. Call this once for each.")
    request = Request.of(
        model,
        method=method,
        robust=robust,
        groups=groups,
        potentials=potentials,
        integrate=integrate,
        alpha=alpha,
        random_seed=random_seed,
        progressbar=progressbar,
        cores=cores,
    )
    prepared, whole, wanted = targets.read([name], request.model, request.options)
    lowest, highest = prepared.value_range(wanted[name].layout.name)
    nulls = []
    for entry in wanted[name].entries(whole, None):
        # Validity: a side is left out only where the likelihood is undefined, as below a scale's
        # 0. A prior's bound is no reason, since the truth may lie beyond it.
        if ends[0] > lowest[entry.position]:
            nulls.append(entry.between(-np.inf, ends[0]))
        if ends[1] < highest[entry.position]:
            nulls.append(entry.between(ends[1], np.inf))
    if not nulls:
        raise ValueError(f"`{name}` cannot lie outside that range, so there is nothing to test.")
    tests = [
        universal_test.run({owner: Between(*bounds) for owner, bounds in null.items()}, request)
        for null in nulls
    ]
    outside = f"some entry of {name} is outside the range {ends[0]:g} to {ends[1]:g}"
    least = max(tests, key=lambda test: (test.p_value, -test.log_e_value))
    is_exact = any(test.exact_p_value is not None for test in tests)
    is_proved = all(test.guarantee == "proved" for test in tests)
    return replace(
        least,
        log_e_value=min(test.log_e_value for test in tests),
        exact_p_value=least.p_value if is_exact else None,
        report=replace(least.report, maximum="proved" if is_proved else "searched"),
        null=" or ".join(test.null for test in tests) if len(tests) <= 2 else outside,
        claim=f"{name} is between {ends[0]:g} and {ends[1]:g}",
        estimate={label: value for test in tests for label, value in test.estimate.items()},
        _at=partial(_at, [test.log_e_value_at for test in tests]),
        _p_value_at=partial(_at, [test.p_value_at for test in tests]),
    )


def _at(sides: list[Callable[[Mapping[Any, Any]], float]], point: Mapping[Any, Any]) -> float:
    """Return the evidence against a point, from the test of a side that it lies on."""
    for at in sides[:-1]:
        with suppress(ValueError):
            return at(point)
    return sides[-1](point)
