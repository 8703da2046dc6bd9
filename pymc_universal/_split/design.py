"""From a comparison to a split test: the units, the estimator and the splits."""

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
from pymc_universal._model.data_checks import row_order
from pymc_universal._model.prepare import units
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._split.method import SplitTest


def default_test(
    comparison: Comparison, scheme: schemes.Scheme, dimension: int, seed: int
) -> SplitTest:
    """Design a test, making each choice for power. `dimension` is that of the null."""
    comparison = by_trial(comparison, scheme, seed)
    return split_test(comparison, best_estimator(comparison), scheme, dimension, seed)


def by_trial(comparison: Comparison, scheme: schemes.Scheme, seed: int) -> Comparison:
    """Divide a few totals into packets of trials, unless some argument refers to their rows."""
    options, null = comparison.model.options, comparison.null
    both = [comparison.alternative, null.likelihood]
    if (
        options.refers_to_rows
        or schemes.names_units(scheme)
        or not trials.are_aggregated(both, comparison.size)
    ):
        return comparison
    alternative, own = trials.dealt(both, seeded_rng(seed, TRIALS))
    full_fit = comparison.full_fit
    return replace(
        comparison,
        alternative=alternative,
        null=replace(null, likelihood=own),
        full_fit=full_fit and replace(full_fit, n_rows=max(map(len, own.outcomes))),
        units="Packets of each row's trials, dealt at random, since the rows are too few to split.",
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
        strata = tuple(map(np.array, alternative.strata))
        layout = schemes.Units(np.arange(alternative.n_units), strata)
    else:
        layout = units.units(comparison.model.alternative, both, groups)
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
