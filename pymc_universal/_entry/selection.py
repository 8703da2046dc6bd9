"""Choosing among nested models."""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import pymc as pm

from pymc_universal._entry.split_test import split_lrt
from pymc_universal._model import source
from pymc_universal._numerics import arguments
from pymc_universal._numerics.splits import SplitsLike, as_scheme
from pymc_universal._statistic.results.sets import Selection
from pymc_universal._statistic.smoothing import Smoothing


def select_model(
    models: Mapping[Hashable, pm.Model],
    *,
    estimator: str = "auto",
    splits: SplitsLike = 32,
    groups: Any = None,
    smoothing: Smoothing | str | None = "auto",
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
    backend: str = "auto",
) -> Selection:
    """Test each model against the next, and select the first that is not rejected.

    The chance of selecting a model that comes after a true one is at most `alpha`, with no
    correction for the number of tests: passing the first true model needs it to be rejected.

    Parameters
    ----------
    models : dict
        Models of the same data, from the smallest to the largest.
    estimator, splits, groups, smoothing, potentials, integrate
        As for `split_lrt`.
    alpha : float, default 0.05
        The bound on that chance.
    random_seed, progressbar, cores, backend
        As for `split_lrt`.

    Returns
    -------
    Selection
        The selected key, and the tests that led to it.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> x = np.linspace(-1, 1, 80)
    >>> y = np.random.default_rng(0).normal(3 * x)
    >>> models = {}
    >>> for degree in range(3):
    ...     with pm.Model() as models[degree]:
    ...         b = pm.Normal("b", 0, 5, shape=degree + 1)
    ...         _ = pm.Normal("y", np.vander(x, degree + 1) @ b, 1, observed=y)
    >>> pu.select_model(models, random_seed=1).selected
    1
    """
    if not isinstance(models, Mapping) or not all(map(source.is_model, models.values())):
        raise TypeError("`models` must be a dict from names to models, with the smallest first.")
    if len(models) < 2:
        raise ValueError("`models` needs at least two models to choose between.")
    alpha, seed, scheme = (
        arguments.proportion("alpha", alpha),
        arguments.seed(random_seed),
        as_scheme(splits),
    )
    tests = []
    for smaller, larger in itertools.pairwise(models.values()):
        read = [source.source(each, potentials) for each in (smaller, larger)]
        own = {k: v for k, v in (potentials or {}).items() if any(k in each.names for each in read)}
        chosen = (
            integrate
            if isinstance(integrate, str)
            else [n for n in integrate or () if n in read[1].names]
        )
        tests.append(
            split_lrt(
                smaller,
                model=larger,
                estimator=estimator,
                splits=scheme,
                groups=groups,
                smoothing=smoothing,
                potentials=own,
                integrate=chosen,
                alpha=alpha,
                random_seed=seed,
                progressbar=progressbar,
                cores=cores,
                backend=backend,
            )
        )
        if not tests[-1].reject:
            break
    return Selection(tuple(models), tuple(tests), alpha, seed)
