"""Tests with the power of classical ones, for the nulls that allow it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.parallel import parallel_map
from pymc_universal._core.splits import SplitsLike, Subsample, as_scheme
from pymc_universal._core.text import listed
from pymc_universal._invariant import linear_nulls
from pymc_universal._invariant.method import EquivariantSplits, needs_positive
from pymc_universal._invariant.result import InvariantResult
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._likelihood.region import restrict
from pymc_universal._model import preparation
from pymc_universal._model.comparison import Comparison
from pymc_universal._split import design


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

    The guarantee is that of `split_lrt`. Against added columns or group effects, the e-value has a
    closed form and nothing is split. Against any other alternative, each split is standardised by
    the null's fit to D1.

    Parameters
    ----------
    {null}
        Under it, the outcomes must be Normal, with a mean that is linear in the free parameters
        and at most one unknown scale. Bounds set by priors are ignored.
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
    alpha, cores = arguments.proportion("alpha", alpha), arguments.count("cores", cores)
    seed, scheme = arguments.seed(random_seed), as_scheme(splits)
    if null is None:
        raise preparation.not_a_null(null)
    read, _, tested = preparation.read(null, model, preparation.Options(potentials=potentials))
    linear_null, likelihood = linear_nulls.read(tested), read.likelihood(read.alternative)
    if likelihood.ordered or read.rewritten.model_graph.reads_outcomes:
        raise UnsupportedModelError(
            "The alternative has outcomes among its covariates, so it cannot be shifted and "
            "stretched as this test needs. Use `split_lrt`."
        )
    # Read with nothing in question, so that the form has every coefficient and effect.
    whole = preparation.PreparedModel(read.model, read.options)
    added = linear_nulls.added_columns(
        whole.alternative, whole.likelihood(whole.alternative), linear_null
    )
    if added is not None:
        logs = [linear_null.log_e_value(flat_values(likelihood.outcomes), added)]
    else:
        if isinstance(scheme, Subsample) and scheme.fraction is None:
            # Nothing is fitted on D0, so D1 needs only enough rows for the alternative.
            size = restrict(likelihood.parameters, {}, {}).dimension
            scheme = replace(
                scheme, fraction=float(np.clip(1 - 4 * size / likelihood.n_units, 0.4, 0.7))
            )
        comparison = Comparison(read, read, likelihood, tested)
        test = design.default_test(comparison, scheme, 0, seed)
        logs = parallel_map(
            EquivariantSplits(test, linear_null, needs_positive(likelihood)),
            range(len(test.splits)),
            cores=cores,
            progressbar=progressbar,
            label="Fitting D1",
        )
    return InvariantResult(
        np.array(logs),
        alpha,
        tested.statement,
        listed(read.alternative.dist_names),
        linear_null.columns.shape[1],
        0 if added is None else added.shape[1],
        seed,
    )
