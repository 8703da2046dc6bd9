"""Split conformal prediction, with a score from the model's own fitted distribution."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_universal._core import arguments, columns, docstrings, parallel
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.seeds import ESTIMATE, SPLITS, seeded_rng
from pymc_universal._core.text import plural
from pymc_universal._fit.estimators import posterior
from pymc_universal._likelihood.interface import Subset
from pymc_universal._model.prediction import predictive
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prediction.rows import Values
from pymc_universal._model.prepare import preparation
from pymc_universal._prediction import scores
from pymc_universal._prediction.axis import along
from pymc_universal._prediction.set_result import PredictionSet
from pymc_universal._prediction.tolerances import TIE, WHOLE_NUMBER

#: By default half of the rows calibrate. Past this many, more would gain next to nothing, and the
#: share falls towards `SHARE_OF_MANY`.
ENOUGH_TO_CALIBRATE, SHARE_OF_MANY = 2_000, 0.2
#: The rows that are always left for the fit: at least this many, and by default this share.
FEWEST_TO_FIT, LEAST_SHARE_TO_FIT = 3, 0.25


@docstrings.shared
def prediction_set(
    new_data: pd.DataFrame | Mapping[str, Any] | None = None,
    *,
    model: pm.Model | None = None,
    calibration: float | None = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
) -> PredictionSet:
    """Predict the outcomes of new rows, with sets that cover whether or not the model is right.

    The model is fitted to a random part of its rows. The other rows show how far outcomes really
    fall from such a fit, and the model's own predictive sets are widened or narrowed to match. If a
    new row is drawn as the old ones were, its set holds its outcome with probability at least
    ``1 - alpha``, at every sample size.

    Parameters
    ----------
    new_data : pandas.DataFrame or dict, optional
        The covariates of the new rows: a Bambi model's columns, or new values for each `pm.Data`
        that has an entry for each row. A model with no covariates needs none.
    model : pymc.Model or bambi.Model, optional
        A model of one continuous, count or categorical outcome. By default, the model in context.
    calibration : float, optional
        The share of the rows that is kept out of the fit, to calibrate the sets. By default it is
        a half; more if `alpha` needs that, and less above 4,000 rows.
    {potentials, integrate}
    alpha : float, default 0.05
        One minus the coverage.
    random_seed : int or numpy.random.Generator, optional
        Reproduces the split. Choose it once: trying seeds for narrow sets voids the guarantee.
    {progressbar}

    Returns
    -------
    PredictionSet
        It has `lower` and `upper`, or `labels` for a categorical outcome, and `contains(y)`.

    Raises
    ------
    UnsupportedModelError
        For a series, a censored outcome, or several outcomes.
    ValueError
        If there are too few rows for `alpha`, or if `new_data` lacks a column, or holds a missing
        value or an unseen level.

    See Also
    --------
    confidence_band : A band for the mean of the outcome, not for the outcome itself.

    Notes
    -----
    The coverage is an average over the old rows and the new one, covariates included. It is not
    promised for each value of the covariates, nor for rows unlike the old ones.

    This is split conformal prediction. For a number, the score is its distance from the fitted
    median, in units of the fitted central interval's reach on that side. For a category, it is the
    log-odds of the likeliest category against it.

    References
    ----------
    Vovk, Gammerman and Shafer (2005). "Algorithmic Learning in a Random World".

    Examples
    --------
    These counts vary far more than a Poisson law allows. The set allows for that.

    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> rng = np.random.default_rng(0)
    >>> with pm.Model():
    ...     _ = pm.Poisson("days", pm.Exponential("rate", 0.1), observed=rng.geometric(0.1, 1000))
    ...     days = pu.prediction_set(random_seed=1)
    >>> bool(days.upper[0] > 25)
    True
    """
    alpha = arguments.proportion("alpha", alpha)
    seed = arguments.seed(random_seed)
    if calibration is not None:
        calibration = arguments.proportion("calibration", calibration)
    options = preparation.Options("auto", None, potentials, integrate, predicts_rows=True)
    regression = Regression.for_outcomes(model, options)
    new = regression.read({} if new_data is None else new_data)
    new_rows = regression.at(new)
    likelihood = regression.likelihood

    (outcome,) = likelihood.outcomes
    order = seeded_rng(seed, SPLITS).permutation(len(outcome))
    n_held_out = _calibration_size(len(outcome), alpha, calibration)
    d0 = outcome.take(order[:n_held_out])
    d1 = likelihood.on(outcome.rows[order[n_held_out:]])
    values = _fit(regression, d1, seed)
    batches = [
        _tracked(predictive.predictives(rows, values), progressbar, label)
        for rows, label in ((regression.old_rows, "Calibrating"), (new_rows, "Predicting"))
    ]

    sets: dict[str, Any]
    if categories := regression.categories:
        old_scores, new_scores = (scores.of_categories(each, len(categories)) for each in batches)
        _check_defined(~np.isnan(new_scores).any(axis=1), new.index)
        threshold = conformal_threshold(old_scores[d0.columns[0], d0.values.astype(int)], alpha)
        included = new_scores <= threshold * (1 + TIE) + TIE
        sets = dict(centre=new_scores.argmin(axis=1), included=included, categories=categories)
    else:
        is_discrete = predictive.is_discrete(new_rows.dist)
        old, fitted = (scores.Quantiles.of(b, d1.outcomes[0], alpha, is_discrete) for b in batches)
        _check_defined(fitted.is_defined, new.index)
        old_scores = old.scores(d0.columns[0], d0.values)
        threshold = conformal_threshold(old_scores, alpha)
        lower, upper = fitted.ends(threshold)
        sets = dict(centre=fitted.prediction, lower=lower, upper=upper)
        sets["axis"] = along(regression, new, outcome.values.astype(float))
    return PredictionSet(
        outcome=outcome.name,
        index=tuple(map(columns.label, new.index)),
        threshold=threshold,
        n_fitted=len(outcome) - n_held_out,
        n_calibration=n_held_out,
        alpha=alpha,
        random_seed=seed,
        **sets,
    )


def _tracked(
    batches: list[predictive.Predictive], progressbar: bool, label: str
) -> Iterator[predictive.Predictive]:
    done = itertools.count(1)
    return parallel.tracked(batches, lambda _: next(done), len(batches), progressbar, label)


def conformal_threshold(held_out: np.ndarray, alpha: float) -> float:
    """Return the score that an exchangeable row exceeds with probability at most `alpha`.

    `held_out` has the calibration rows' scores. Shape (n_rows,).
    """
    ordered = np.sort(np.where(np.isnan(held_out), np.inf, held_out))
    n_above = math.floor(alpha * (len(ordered) + 1) + WHOLE_NUMBER)
    return float(ordered[-n_above]) if n_above else math.inf


def _calibration_size(n_rows: int, alpha: float, share: float | None) -> int:
    needed = math.ceil(1 / alpha - WHOLE_NUMBER) - 1
    if share is None:
        usual = min(n_rows // 2, max(ENOUGH_TO_CALIBRATE, round(SHARE_OF_MANY * n_rows)))
        size = min(max(usual, needed), int((1 - LEAST_SHARE_TO_FIT) * n_rows))
    else:
        size = round(share * n_rows)
    size = max(min(size, n_rows - FEWEST_TO_FIT), 0)
    if size < max(needed, 1):
        remedy = "Add rows"
        if size:
            remedy += f", or pass `alpha={math.ceil(1000 / (size + 1)) / 1000:g}` or more"
        if n_rows - FEWEST_TO_FIT >= needed:
            remedy += ", or a larger `calibration`"
        raise ValueError(
            f"Too few rows: with alpha={alpha:g}, a set leaves nothing out unless at least "
            f"{needed:,} are held out of the fit, and of {plural(n_rows, 'row')} only {size:,} can "
            f"be. {remedy}."
        )
    return size


@np.errstate(all="ignore")
def _fit(regression: Regression, d1: Subset, seed: int) -> Values:
    """Find the posterior's mode given D1. Priors that were set from the outcomes read D1 alone."""
    compiled = regression.prepared.alternative
    rng = seeded_rng(seed, ESTIMATE)
    mode = posterior.modes(d1, compiled.prior(), rng)[0]
    if not mode.value > -math.inf:
        raise UnsupportedModelError(
            "The model could not be fitted: no value of its parameters was found at which both "
            "the prior and the likelihood are positive. Check that the priors' arguments are "
            "finite, and that the distribution's support holds all the outcomes."
        )
    fit = posterior.unless_priors_conflict(d1, mode, rng)
    values = predictive.fitted_values(compiled, d1.fix(fit.fixed), fit.peak.z)
    regression.check_outcomes_by_row(values)
    return values


def _check_defined(is_defined: np.ndarray, index: pd.Index) -> None:
    if not is_defined.all():
        raise ValueError(
            f"The fitted model gives no distribution to row {index[is_defined.argmin()]} of "
            "`new_data`: its covariates put a parameter out of range, as a negative rate or the "
            "log of a negative number would. Check that row, or use a link that keeps it in range."
        )
