"""Tests with the power of classical ones, for the nulls that allow it."""

from collections.abc import Mapping
from typing import Any

import pymc as pm

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.splits import SplitsLike, as_scheme
from pymc_universal._core.text import listed
from pymc_universal._invariant.coefficient import RangeTest
from pymc_universal._invariant.design import closed_form, equivariant, linear_null_of
from pymc_universal._invariant.method import ClosedForm, EquivariantSplits
from pymc_universal._invariant.result import InvariantResult
from pymc_universal._model.prepare import estimates, preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._split.running import on_cores


@docstrings.shared
def invariant_test(
    null: pm.Model | Mapping[Any, Any],
    *,
    model: pm.Model | None = None,
    splits: SplitsLike = 64,
    potentials: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> InvariantResult:
    """Test a Gaussian linear null, with no loss of power for its coefficients or its scale.

    The guarantee is that of `split_lrt`. Against added columns, group effects or another scale, the
    e-value has a closed form and nothing is split. Against any other alternative, each split is
    standardised by the null's fit to D1.

    Parameters
    ----------
    {null}
        Under it, the outcomes must be Normal, with a mean that is linear in the free parameters
        and at most one unknown scale. Bounds set by priors are ignored. A range is taken for one
        coefficient or contrast, or for the scale, if the null says nothing else.
    {model}
    splits : int, scheme or list of arrays, default 64
        Used if the alternative is not linear: a number of random splits, a scheme such as
        `KFold`, or the D0 indices of each split.
    {potentials, alpha, random_seed, progressbar, cores}

    Returns
    -------
    InvariantResult
        The e-value, the p-value and the decision.

    Raises
    ------
    UnsupportedModelError
        If the null is not a Gaussian linear model.

    See Also
    --------
    split_lrt : A test of any null.

    References
    ----------
    {group_invariance}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> x = np.linspace(-1, 1, 50)
    >>> with pm.Model():
    ...     mean = pm.Normal("a") + pm.Normal("b") * x
    ...     y = np.random.default_rng(0).normal(x)
    ...     _ = pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    ...     result = pu.invariant_test({"b": 0})
    >>> result.reject
    True
    """
    alpha = arguments.proportion("alpha", alpha)
    cores = arguments.count("cores", cores)
    seed = arguments.seed(random_seed)
    scheme = as_scheme(splits)
    if null is None:
        raise preparation.not_a_null(null)
    comparison = Comparison.of(
        *preparation.read(null, model, preparation.Options(potentials=potentials))
    )
    test: RangeTest | ClosedForm | EquivariantSplits | None = RangeTest.of(comparison)
    if test is None:
        linear_null = linear_null_of(comparison)
        test = closed_form(comparison, linear_null) or equivariant(
            comparison, linear_null, scheme, seed
        )
    return InvariantResult(
        test.log_e_values(on_cores(cores, progressbar)),
        alpha,
        comparison.null.statement,
        listed(comparison.model.alternative.dist_names),
        test.n_nuisance,
        test.n_added,
        seed,
        estimates.from_all_rows(comparison),
    )
