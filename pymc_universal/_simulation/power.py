"""The size and power of a test, by simulation from the user's own model."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.splits import SplitsLike
from pymc_universal._core.text import listed
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood import entries
from pymc_universal._likelihood.bounds import variable_names
from pymc_universal._simulation.results import Power
from pymc_universal._simulation.simulator import Simulator, Truth
from pymc_universal._simulation.study import Study
from pymc_universal._universal.plan import TAILS
from pymc_universal._universal.request import Request


@docstrings.shared
def simulate_power(
    null: pm.Model | Mapping[Any, Any],
    *,
    truth: Mapping[Any, Any],
    model: pm.Model | None = None,
    n_sims: int = 200,
    vary: Mapping[Any, Any] | None = None,
    sample_sizes: Iterable[int] | None = None,
    method: str = "auto",
    robust: bool = True,
    estimator: estimate.EstimatorLike = "auto",
    splits: SplitsLike | None = None,
    groups: Any = None,
    smoothing: Smoothing | str | None = "auto",
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
    backend: str = "auto",
) -> Power:
    """Find how often a test rejects on data drawn from the model at a given truth.

    That is the test's size if the truth meets the null, and otherwise its power. The model's
    covariates are used as they are. Its outcomes give only their shape, so placeholders will do.

    Parameters
    ----------
    {null}
    truth : dict
        A value for each of the model's parameters. Group effects that are left out are drawn
        afresh for each data set.
    {model}
    n_sims : int, default 200
        The data sets to draw for each truth and sample size.
    vary : dict, optional
        For a curve over effect size: one variable, with the values that it takes in turn, such as
        ``{"slope": [0, 0.2, 0.4]}`` or ``{"beta": {"age": [0, 0.2, 0.4]}}``.
    sample_sizes : list of int, optional
        For a curve over the number of rows, which keep the mix of covariates that the model's have.
        The rows must be independent.
    {method, robust, estimator}
        A function of indices cannot see the simulated data.
    {splits}
        To give any, even 32, asks for the split test.
    {groups, smoothing, potentials, integrate}
    {alpha, random_seed, progressbar, cores, backend}

    Returns
    -------
    Power
        The rejection rate with its interval, and every simulated p-value and log e-value.

    See Also
    --------
    sample_size : The rows or groups that give a stated power.
    plan_mean_test : The sample size for a test of a mean.

    References
    ----------
    {universal_inference}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(100))
    ...     power = pu.simulate_power({"mu": 0}, truth={"mu": 0.8}, n_sims=20, random_seed=1)
    >>> power.rejection_rate
    1.0
    """
    request = Request.of(
        model,
        method=method,
        robust=robust,
        estimator=estimator,
        splits=splits,
        groups=groups,
        smoothing=smoothing,
        potentials=potentials,
        integrate=integrate,
        alpha=alpha,
        random_seed=random_seed,
        progressbar=progressbar,
        cores=cores,
        backend=backend,
    )
    n_sims = arguments.count("n_sims", n_sims)
    if callable(estimator):
        raise ValueError("An `estimator` that is a function of indices cannot see simulated data.")
    study = Study(null, request, resamples=sample_sizes is not None)
    label, values, truths = _truths(study.simulator, truth, vary)
    sizes = _sizes(study, sample_sizes)
    cells = itertools.product(truths, sizes or [0], range(n_sims))
    shape = [length for length in (len(values), len(sizes), n_sims) if length]
    found = study.run(itertools.starmap(study.test, cells), math.prod(shape))
    log_e_values, p_values = found.reshape(2, *shape)
    return Power(
        log_e_values,
        request.alpha,
        study.simulator.null.statement,
        study.describe(truths[0], without=label),
        label,
        values,
        np.array(sizes, dtype=int),
        request.seed,
        None if request.scheme else listed(list(study.methods)),
        p_values if set(study.methods) & set(TAILS) else None,
    )


def _truths(simulator: Simulator, truth: Any, vary: Any) -> tuple[str, np.ndarray, list[Truth]]:
    """Return the name of what varies, its values, and the whole truth at each."""
    read = simulator.alternative
    if vary is None or not isinstance(truth, Mapping):
        return "", np.zeros(0), [simulator.truth(read, truth)]
    path = []
    while isinstance(vary, Mapping) and len(vary) == 1:
        ((key, vary),) = vary.items()
        path.append(key)
    if not path or isinstance(vary, Mapping) or np.ndim(vary) == 0 or not len(vary):
        raise ValueError('`vary` must give one variable a list of values: `{"slope": [0, 0.5]}`.')
    values, (name,) = arguments.floats("`vary`", vary), variable_names(path[:1])
    truth, compiled = read.rewritten.by_variable(truth), read.rewritten.compiled()
    if entry := entries.find(name, compiled.testable, compiled.layout):
        name, labels = entry[0].name, entry[0].labels
        path = [name, *(axis[i] for axis, i in zip(labels, entry[1], strict=True))]
    layout = simulator.layout(read, name)
    # A Deterministic in the truth, as in a fitted point, would be stale at every other value.
    kept = {
        k: v
        for k, v in truth.items()
        if k not in compiled.model_graph.deterministics or name not in compiled.parents(k)
    }
    truths = []
    for value in values:
        lower, upper = layout.bounds({tuple(path[1:]): value} if path[1:] else value)
        if (lower != upper).any() and name not in truth:
            raise ValueError(f"`truth` lacks the other entries of `{name}`.")
        whole = np.where(lower == upper, lower, layout.bounds(truth.get(name, 0))[0])
        truths.append(simulator.truth(read, kept | {name: whole}))
    label = f"{name}[{', '.join(map(str, path[1:]))}]" if path[1:] else name
    return label, values, truths


def _sizes(study: Study, given: Any) -> list[int]:
    if given is None:
        return []
    sizes = [arguments.count("sample_sizes", size, minimum=4) for size in np.ravel(given).tolist()]
    if not study.has_independent_rows:
        raise UnsupportedModelError(
            "`sample_sizes` resamples rows, and these are tied together by groups, time or given "
            "splits. Set covariates of each size on the model, and call this once for each. "
            "`sample_size` resamples groups."
        )
    return sizes
