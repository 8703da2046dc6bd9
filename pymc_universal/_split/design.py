"""From a comparison to a split test: the units, the estimator and the splits."""

import itertools
from dataclasses import replace

import numpy as np

from pymc_universal._core import splits as schemes
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.seeds import SPLITS, TRIALS, seeded_rng
from pymc_universal._fit.estimators.bayesian import Auto
from pymc_universal._fit.estimators.estimate import Estimator
from pymc_universal._fit.estimators.linearised import is_crowded
from pymc_universal._likelihood import trials
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.data_checks import row_order
from pymc_universal._model.prepare import totals, units
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._split.method import SplitTest

MIN_ROWS, ROWS_PER_PARAMETER = 30, 10  # with fewer rows than either, totals are dealt into packets
MAX_POISSON_ROWS = 300  # with more, the packets would take too long


def default_test(
    comparison: Comparison, scheme: schemes.Scheme, dimension: int, seed: int
) -> SplitTest:
    """Design a test, making each choice for power. `dimension` is that of the null."""
    comparison = by_trial(comparison, scheme, seed)
    return split_test(comparison, best_estimator(comparison), scheme, dimension, seed)


def by_trial(comparison: Comparison, scheme: schemes.Scheme, seed: int) -> Comparison:
    """Divide a few totals into packets, unless some argument refers to their rows."""
    n_rows = sum(map(len, comparison.alternative.outcomes))
    if (
        comparison.model.options.refers_to_rows
        or schemes.names_units(scheme)
        or n_rows >= max(MIN_ROWS, ROWS_PER_PARAMETER * comparison.size)
        or not _can_be_dealt_apart(comparison.alternative)
        or totals.may_be_survival(comparison)
        or (opened := totals.divisible(comparison)) is None
        or not trials.are_divisible(opened.alternative)
    ):
        return comparison
    null = comparison.null
    both = [opened.alternative, opened.null.likelihood]
    alternative, own = trials.dealt(both, seeded_rng(seed, TRIALS))
    what = "exposure" if all(map(trials.is_poisson, own.outcomes)) else "trials"
    full_fit = comparison.full_fit
    return replace(
        comparison,
        alternative=alternative,
        null=replace(null, likelihood=own),
        full_fit=full_fit and replace(full_fit, n_rows=max(map(len, own.outcomes))),
        units=f"Packets of each row's {what}, dealt at random, as the rows are too few to split.",
    )


def _can_be_dealt_apart(likelihood: Likelihood) -> bool:
    """Tell whether counts with no trials are few enough, and none could be another's covariate."""
    outcomes = likelihood.outcomes
    # Validity: one variable may read another of its length as a plain array, which the graph hides.
    # Its packets in D1 would then show the other's total.
    if any(_may_read(*pair) for pair in itertools.permutations(outcomes, 2)):
        return False
    have_trials = all(each.trials is not None for each in outcomes)
    return have_trials or sum(map(len, outcomes)) <= MAX_POISSON_ROWS


def _may_read(reader: Outcome, source: Outcome) -> bool:
    """Tell whether a variable has a covariate that another of its length does not share."""
    if reader.length != source.length:
        return False
    shared = [source.column(i) for i in source.covariate_columns]
    return any(
        not any(np.array_equal(reader.column(i), column) for column in shared)
        for i in reader.covariate_columns
        if i != reader.trials
    )


def best_estimator(comparison: Comparison) -> Estimator:
    """Read the `estimator` argument. "auto" is a predictive for a crowded Normal model."""
    model, likelihood = comparison.model, comparison.alternative
    estimator = model.estimator(likelihood)
    crowded = is_crowded(comparison.size, likelihood.n_units) and not comparison.smoother
    if crowded and isinstance(estimator, Auto) and model.is_normal(likelihood):
        return replace(estimator, moments=model.alternative.moments())
    return estimator


def split_test(
    comparison: Comparison, estimator: Estimator, scheme: schemes.Scheme, dimension: int, seed: int
) -> SplitTest:
    """Draw the splits."""
    alternative, null = both = comparison.alternative, comparison.null.likelihood
    groups = comparison.model.options.groups
    ordered = alternative.ordered or null.ordered
    if isinstance(scheme, schemes.Subsample) and scheme.fraction is None:
        predictive = isinstance(estimator, Auto) and estimator.moments is not None
        fraction = schemes.default_fraction(dimension, comparison.size, predictive)
        scheme = schemes.Cuts(scheme.n_splits) if ordered else replace(scheme, fraction=fraction)
    if isinstance(scheme, schemes.Explicit) and groups is None:
        layout = units.ungrouped(alternative)
    else:
        layout = units.to_split(comparison.model.alternative, both, groups)
    drawn = schemes.Splits.draw(scheme, layout, seeded_rng(seed, SPLITS))

    if isinstance(scheme, schemes.Ordered) and not ordered:
        row_order.check_arrival_order(alternative, comparison.model.alternative.model_graph)
    if ordered:
        _check_past(drawn, alternative)
    return SplitTest(
        alternative=alternative,
        estimator=estimator,
        null=null,
        region=comparison.null.region,
        splits=drawn,
        smoother=comparison.smoother,
        seed=seed,
        full_fit=comparison.full_fit,
        units=describe_units(comparison, layout),
    )


def describe_units(comparison: Comparison, layout: schemes.Units) -> str:
    """Say what is divided, if it is not independent rows."""
    alternative, null = comparison.alternative, comparison.null.likelihood
    if alternative.ordered or null.ordered:
        return "Rows in time order, since they depend on earlier ones: D1 is the past."
    if layout.n_groups < alternative.n_units:
        return f"Rows, in {layout.n_groups:,} groups that each stay on one side."
    if not (alternative.is_product and null.is_product):
        return "Rows, with D0's likelihood conditional on D1."
    if comparison.model.is_by_cell:
        return "The cells of the table, since its rows have parameters of their own."
    return comparison.units


def _check_past(splits: schemes.Splits, likelihood: Likelihood) -> None:
    for d0 in splits:
        for rows in likelihood.strata:
            own = d0[(d0 >= rows.start) & (d0 < rows.stop)]
            if len(own) and own[0] != rows.stop - len(own):
                raise UnsupportedModelError(
                    "The rows depend on earlier ones, so D1 must be the past, and these splits put "
                    "later rows in it. Leave `splits` and `groups` out, or pass `splits=Ordered()`."
                )
