"""The change in the mean outcome when one covariate is varied, averaged over the rows."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_universal._core import arguments, columns, docstrings
from pymc_universal._core.text import listed, plural, shown
from pymc_universal._effects import precomputed, scenarios
from pymc_universal._effects.result import AverageEffect
from pymc_universal._effects.scenarios import Column, Scenarios
from pymc_universal._model.prediction import averages, means
from pymc_universal._model.prediction.averages import Averages, Columns, Scale
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prepare import other_data
from pymc_universal._sets.confidence_set import find_sets
from pymc_universal._sets.profile import EntrySet
from pymc_universal._sets.reading import Reading
from pymc_universal._sets.targets import MAX_ENTRIES
from pymc_universal._universal.request import Request

CONTRASTS = dict.fromkeys(("difference", "ratio", "odds_ratio"))


@docstrings.shared
def average_effect(
    variable: str,
    *,
    model: pm.Model | None = None,
    values: Sequence[Any] | None = None,
    contrast: str = "difference",
    by: Any = None,
    simultaneous: bool = True,
    method: str = "auto",
    robust: bool = True,
    groups: Any = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> AverageEffect:
    """Find how a covariate changes the mean outcome, on average over the model's own rows.

    Every row is given each value in turn, and keeps its other covariates. Interactions, splines
    and transforms follow. For a binary outcome this is the adjusted risk difference or ratio, and
    a categorical or ordinal outcome has one for each category. The intervals and p-values are
    those of `confidence_set`.

    Parameters
    ----------
    variable : str
        A Bambi model's column, a `pm.Data`, or one column of a `pm.Data`, such as "X[age]". With
        two values, the higher is compared with the lower. Each level of a factor is compared with
        the first. Any other number gets its average slope.
    model : pymc.Model or bambi.Model, optional
        A model of one outcome. By default, the model in context.
    values : list, optional
        Two or more values to compare instead, with the reference first.
    contrast : {"difference", "ratio", "odds_ratio"}, default "difference"
        How two averages are compared. The odds ratio is that of the average chances, so it is
        usually nearer to 1 than a logistic regression's own.
    by : str or array_like, optional
        A column, a `pm.Data` or a label for each row. The average is then taken within each level.
    simultaneous : bool, default True
        If False, each of several intervals and tests holds on its own, and is sharper.
    {method, robust, groups, potentials, integrate}
    alpha : float, default 0.05
        One minus the coverage.
    {random_seed, progressbar, cores}

    Returns
    -------
    AverageEffect
        `summary()` has each `estimate`, `lower`, `upper` and `p_value`, and `plot()` a forest.

    Raises
    ------
    UnsupportedModelError
        For a series, or several outcomes.
    ValueError
        For an unknown column or level, or a covariate that cannot be varied on its own.

    See Also
    --------
    confidence_band : The mean itself, along a covariate.
    randomization_test : A test of a randomised treatment that needs no right model.

    Notes
    -----
    Group effects are put at the mean of their population, so the result is for a typical group.
    Binomial rows are weighted by their trials, and a censored outcome's mean is that before
    censoring. The effect is causal only if the model adjusts for every common cause of the
    covariate and the outcome.

    References
    ----------
    Robins (1986). "A new approach to causal inference in mortality studies with a sustained
    exposure period". Mathematical Modelling.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> rng = np.random.default_rng(0)
    >>> age, treated = rng.normal(size=300), rng.integers(2, size=300)
    >>> died = rng.random(300) < 1 / (1 + np.exp(treated - age))
    >>> with pm.Model():
    ...     b = pm.Normal("b", 0, 2, shape=3)
    ...     log_odds = b[0] + b[1] * pm.Data("treated", treated) + b[2] * age
    ...     _ = pm.Bernoulli("died", logit_p=log_odds, observed=died)
    ...     table = pu.average_effect("treated", random_seed=1).summary()
    >>> bool((table["upper"] < 0).all())  # The treatment lowers the risk.
    True
    """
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
    arguments.choice("contrast", contrast, CONTRASTS)
    if not isinstance(name := getattr(variable, "name", variable), str):
        raise TypeError(f"`variable` must name a column or a `pm.Data`, not {shown(variable)}.")
    options = replace(request.options, any_units=False)
    regression = Regression.for_means(request.model, options, [name], "average_effect")
    every = scenarios.columns_of(regression)
    varied = scenarios.find(regression, every, name)
    (outcome,) = regression.likelihood.outcomes
    given = Scenarios.of(regression, varied, outcome.columns[0], values)
    weights, levels = _weights(regression, len(varied.values), by)
    curves = [""]
    if means.is_categorical(regression.old_rows.dist):
        curves = [f", {outcome.name} = {scenarios.written(each)}" for each in regression.categories]
    labels = tuple(map("".join, itertools.product(given.labels, curves, levels)))
    if len(labels) > MAX_ENTRIES:
        raise ValueError(
            f"That is {len(labels):,} effects, past the limit of {MAX_ENTRIES}. Name a few "
            "`values`, or give `by` a column with fewer levels."
        )
    covariates, followed = _covariates(regression, every, varied, given)
    found = Averages(regression, covariates, varied.array)
    examples = found.examples()[..., outcome.columns[0]]
    examples = examples[np.isfinite(examples).all(axis=(1, 2, 3))]
    if not len(examples):
        raise ValueError(f"The model's mean is not finite at those `values` of `{name}`.")
    if (examples == examples[:, :1]).all():
        raise ValueError(f"`{name}` cannot be varied, since the mean does not change with it.")
    scale = _scale(regression, contrast, given, bool((examples[-1] > 0).all()))
    if given.steps is not None:
        weights = weights / given.steps[:, None]

    request = replace(request, model=found.model_with(weights, scale))
    reading = Reading.of(averages.NAME, request.model, request.options)
    sets = find_sets(request, reading, simultaneous)
    entries = sets.variables[averages.NAME]
    if all(np.isnan(each.estimate) and np.isinf(each.pieces).any() for each in entries.sections):
        raise ValueError(
            f"`{name}` cannot be varied on its own: in these data it follows from the model's "
            "other columns, as a group's treatment does from a fixed effect for each group. Drop "
            "those columns, or make them group effects."
        )
    no_effect = 1 if scale == "ratio" else 0
    return AverageEffect(
        variable=varied.name,
        contrast="slope" if given.steps is not None else contrast,
        quantity=regression.curve_name,
        labels=labels,
        sets=tuple(_as_reported(each, scale) for each in entries.sections),
        p_values=np.array([sets.p_value({each: no_effect}) for each in entries.labels]),
        averaged=_averaged(regression, by is not None, followed),
        typical=tuple(found.typical),
        simultaneous=simultaneous,
        method=sets.method or "the split likelihood ratio",
        report=sets.report,
        alpha=request.alpha,
        random_seed=request.seed,
    )


def _trials(regression: Regression) -> np.ndarray | None:
    (outcome,) = regression.likelihood.outcomes
    if outcome.trials is None or not means.is_share(regression.old_rows.dist):
        return None
    return np.broadcast_to(outcome.columns[outcome.trials], len(outcome))


def _weights(regression: Regression, n_rows: int, by: Any) -> tuple[np.ndarray, list[str]]:
    """Return each row's weight in each average, as (n_rows, n_averages), and their labels."""
    trials, weights = _trials(regression), np.zeros(n_rows)
    weights[regression.likelihood.outcomes[0].columns[0]] = 1 if trials is None else trials
    if by is None:
        return weights[:, None] / weights.sum(), [""]
    name = by if isinstance(by, str) else getattr(by, "name", None) or "level"
    if isinstance(by, str) or hasattr(by, "get_value"):
        by = other_data.column(regression.model, "by", name)
    codes, levels = pd.factorize(columns.series("by", by, n_rows).where(weights > 0), sort=True)
    if len(levels) > MAX_ENTRIES:
        raise ValueError(f"`by` has {len(levels):,} levels. Cut it into a few, as `pd.qcut` does.")
    table = weights[:, None] * (codes[:, None] == np.arange(len(levels)))
    return table / table.sum(axis=0), [f", {name} = {scenarios.written(each)}" for each in levels]


def _covariates(
    regression: Regression, every: list[Column], varied: Column, given: Scenarios
) -> tuple[list[Columns], list[str]]:
    """Return all the covariates in each scenario, and the other columns that change."""
    others = [each for each in every if each is not varied and not each.is_factor]
    derived = precomputed.recomputed(varied, given, others, averages.plain_arrays(regression))
    changes = [(varied, np.array(given.values)), *((others[k], v) for k, v in derived.items())]
    found = []
    for number in range(len(given.values)):
        arrays = {name: regression.covariates.column(name) for name in regression.covariates.needed}
        for column, values in changes:
            old = arrays[column.array]
            table = np.array(old, old.dtype if column.is_factor else float).reshape(len(old), -1)
            table[:, column.position] = values[number]
            arrays[column.array] = table.reshape(old.shape)
        found.append(arrays)
    return found, [column.name for column, _ in changes[1:]]


def _scale(regression: Regression, contrast: str, given: Scenarios, is_above_0: bool) -> Scale:
    """Choose the scale of the search. A ratio of positive means is nearer to Normal as a log."""
    if contrast == "difference":
        return "difference"
    if given.steps is not None:
        raise ValueError(f'`contrast="{contrast}"` compares two values, so give those as `values`.')
    (outcome,) = regression.likelihood.outcomes
    if contrast == "ratio":
        return (
            "log_ratio" if is_above_0 and means.is_positive(regression.old_rows.dist) else "ratio"
        )
    if not means.is_chance(regression.old_rows.dist):
        raise ValueError(
            "An odds ratio needs a binary, binomial or categorical outcome, and "
            f'`{outcome.name}` is not one. Use `contrast="ratio"`.'
        )
    return "log_odds_ratio"


@np.errstate(over="ignore")
def _as_reported(found: EntrySet, scale: Scale) -> EntrySet:
    """Undo any log, and drop the evidence that was met on the way."""
    found = replace(found, curve=np.zeros((0, 2)))
    if not scale.startswith("log"):
        return found
    if found.large_sample:
        found = replace(found, large_sample=tuple(np.exp(found.large_sample).tolist()))
    return replace(found, pieces=np.exp(found.pieces), estimate=float(np.exp(found.estimate)))


def _averaged(regression: Regression, has_levels: bool, followed: list[str]) -> str:
    """Say what the average is over."""
    (outcome,) = regression.likelihood.outcomes
    rows = plural(len(outcome), "row")
    if (trials := _trials(regression)) is not None:
        rows = f"{plural(int(trials.sum()), 'trial')} of {rows}"
    within = ", within each level" if has_levels else ""
    again = f" {listed(followed)} followed, as it does in the data." if followed else ""
    return f"The {rows}{within}, each with its own values of the other covariates.{again}"
