"""Split conformal prediction, with a score from the model's own fitted distribution."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_universal._core import arguments, columns, docstrings, parallel
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.seeds import ESTIMATE, SPLITS, seeded_rng
from pymc_universal._fit.estimators import posterior
from pymc_universal._likelihood.interface import Subset
from pymc_universal._model.prediction import new_groups, predictive
from pymc_universal._model.prediction.new_groups import NewGroups
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prediction.rows import NewData, Rows, Values
from pymc_universal._model.prepare import preparation
from pymc_universal._prediction import scores
from pymc_universal._prediction.axis import along
from pymc_universal._prediction.calibration import Holdout, conformal_threshold
from pymc_universal._prediction.levels import Levels
from pymc_universal._prediction.set_result import PredictionSet, Stratum
from pymc_universal._prediction.tolerances import TIE


@docstrings.shared
def prediction_set(
    new_data: pd.DataFrame | Mapping[str, Any] | None = None,
    *,
    model: pm.Model | None = None,
    by: str | None = None,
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
        that has an entry for each row. A model with no covariates needs none. A row may be from a
        new group of a hierarchy: give it a label or a code that no old row has.
    model : pymc.Model or bambi.Model, optional
        A model of one continuous, count or categorical outcome. By default, the model in context.
    by : str, optional
        A column or a `pm.Data`, which the model need not use. The coverage then holds within each
        of its levels. For a categorical outcome it may be the outcome itself.
    calibration : float, optional
        The share of the rows that is kept out of the fit, to calibrate the sets. By default it is
        a half; more if `alpha` needs that, and less above 4,000 rows. For a new group it is the
        share of the groups, by default three quarters if they have several rows.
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
        If there are too few rows or groups for `alpha`, or if `new_data` lacks a column, or holds
        a missing value or an unseen level that is no new group of a hierarchy.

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

    Lee, Barber and Willett (2023). "Distribution-free inference with hierarchical data".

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
    new_data = {} if new_data is None else new_data
    new, kinds = new_groups.read(regression, new_data)
    levels = Levels.read(by, regression, new_data, new.index)
    method = _Conformal(regression, levels, alpha, calibration, seed, progressbar)
    found = [method.sets(kind, new) for kind in kinds]

    order = np.argsort(np.concatenate([kind.places for kind in kinds]))
    sets = {key: np.concatenate([arrays[key] for arrays, _ in found])[order] for key in found[0][0]}
    strata = [stratum for _, some in found for stratum in some]
    (outcome,) = regression.likelihood.outcomes
    is_in_new_group = sets.pop("is_in_new_group")
    has_axis = not (regression.categories or any(kind.names for kind in kinds))
    return PredictionSet(
        outcome=outcome.name,
        index=tuple(map(columns.label, new.index)),
        threshold=max(stratum.threshold for stratum in strata),
        n_fitted=strata[0].n_fitted,
        n_calibration=len(outcome) - strata[0].n_fitted,
        alpha=alpha,
        random_seed=seed,
        categories=regression.categories or None,
        axis=along(regression, new, outcome.values.astype(float)) if has_axis else None,
        by=levels.name,
        strata=tuple(strata) if levels.name or is_in_new_group.any() else None,
        is_in_new_group=is_in_new_group if is_in_new_group.any() else None,
        **sets,
    )


@dataclass(frozen=True)
class _Conformal:
    """The method, for the new rows of known groups or for those of new ones."""

    regression: Regression
    levels: Levels
    alpha: float
    share: float | None
    seed: int
    progressbar: bool

    def sets(self, kind: NewGroups, new: NewData) -> tuple[dict[str, np.ndarray], list[Stratum]]:
        """Split, fit, score the held-out rows, and keep the outcomes that score no worse."""
        regression = self.regression
        (outcome,) = regression.likelihood.outcomes
        new = NewData({k: v[kind.places] for k, v in new.columns.items()}, new.index[kind.places])
        new_rows = regression.at(new)
        level = self.levels.new[kind.places]
        unit = kind.old_groups()
        is_held_out = self._split(kind, unit, np.unique(level))
        d0 = outcome.take(np.flatnonzero(is_held_out))
        d1 = regression.likelihood.on(outcome.rows[~is_held_out])
        draws = _fit(kind, d1, self.seed)
        old_rows, places = regression.old_rows, d0.columns[0]
        if kind.names:
            old_rows, places = kind.like_new(places), np.arange(len(d0))
        old_batches = self._batches(old_rows, draws, "Calibrating")
        new_batches = self._batches(new_rows, draws, "Predicting")

        if count := len(regression.categories):
            held_out = scores.of_categories(old_batches, count)[places, d0.values.astype(int)]
            miss_rates = None
            new_scores = scores.of_categories(new_batches, count)
            _check_defined(~np.isnan(new_scores).any(axis=1), new.index)
        else:
            is_discrete = predictive.is_discrete(new_rows.dist)
            old, fitted = (
                scores.Intervals.of(batches, d1.outcomes[0], self.alpha, is_discrete)
                for batches in (old_batches, new_batches)
            )
            held_out = old.scores(places, d0.values)
            miss_rates = old.miss_rates[places]
            _check_defined(fitted.is_defined, new.index)

        thresholds = np.full(len(self.levels.labels), np.inf)
        strata = []
        grouping = (" and ".join(kind.names) or "group") if kind.is_new else None
        for each in np.unique(level):
            own = self.levels.old[is_held_out] == each
            group = unit[is_held_out][own]
            rates = None if miss_rates is None else miss_rates[own]
            thresholds[each] = _threshold(held_out[own], group, rates, self.alpha)
            sizes = len(outcome) - len(d0), len(np.unique(group))
            strata.append(Stratum(grouping, self.levels.labels[each], *sizes, thresholds[each]))

        sets = {"is_in_new_group": np.full(len(level), kind.is_new)}
        if count:
            sets["centre"] = new_scores.argmin(axis=1)
            sets["included"] = new_scores <= thresholds[level] * (1 + TIE) + TIE
        else:
            sets["centre"] = fitted.median
            sets["lower"], sets["upper"] = fitted.ends(thresholds[level[:, 0]])
        return sets, strata

    def _split(self, kind: NewGroups, unit: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Mark the rows that are held out. There must be enough in each level that is `wanted`."""
        kind.check_alike()
        levels = self.levels
        holdout = Holdout(self.alpha, self.share, kind.is_new, unit.max() + 1 < len(unit))
        is_held_out = holdout.draw(unit, levels.old, seeded_rng(self.seed, SPLITS))
        try:
            for level in wanted:
                own = levels.old == level
                holdout.check(unit[own], is_held_out[own], levels.where(level))
        except ValueError as error:
            if not kind.is_new:
                raise
            cause = "Each row has an effect of its own"
            if kind.names:
                cause = f"{kind.example}, which is an unseen level"
            linked = " Rows that share any of those levels are one group." * (len(kind.names) > 1)
            raise ValueError(f"{cause}, so it is a new group.{linked} {error}") from None
        return is_held_out

    def _batches(
        self, rows: Rows, draws: list[Values], label: str
    ) -> Iterator[predictive.Predictive]:
        batches = predictive.predictives(rows, draws)
        done = itertools.count(1)
        return parallel.tracked(
            batches, lambda _: next(done), len(batches), self.progressbar, label
        )


def _threshold(
    held_out: np.ndarray, group: np.ndarray, miss_rates: np.ndarray | None, alpha: float
) -> float:
    """Return the conformal threshold, or one that is larger, and so covers too.

    A row that is almost surely 0 is covered more often than asked. To spend that surplus would
    shrink the sets of the other rows. So the model's own intervals, whose threshold is 1, shrink
    only as far as they miss less often than the model itself expects.
    """
    threshold = conformal_threshold(held_out, alpha, group)
    if miss_rates is None:
        return threshold
    expected = min(float(miss_rates.mean()), alpha)
    # Where there is a surplus, a shortfall that chance could explain is no reason to shrink.
    by_chance = min(2 * math.sqrt(max(expected, 0) / len(held_out)), alpha - expected)
    return max(threshold, min(conformal_threshold(held_out, expected - by_chance, group), 1.0))


@np.errstate(all="ignore")
def _fit(kind: NewGroups, d1: Subset, seed: int) -> list[Values]:
    """Find the posterior's mode given D1. Priors that were set from the outcomes read D1 alone."""
    compiled = kind.regression.prepared.alternative
    rng = seeded_rng(seed, ESTIMATE)
    mode = posterior.modes(d1, compiled.prior(), rng)[0]
    if not mode.value > -math.inf:
        raise UnsupportedModelError(
            "The model could not be fitted: no value of its parameters was found at which both "
            "the prior and the likelihood are positive. Check that the priors' arguments are "
            "finite, and that the distribution's support holds all the outcomes."
        )
    fit = posterior.unless_priors_conflict(d1, mode, rng)
    draws = kind.draws(d1.fix(fit.fixed), fit.peak.z)
    kind.regression.check_outcomes_by_row(draws[0])
    return draws


def _check_defined(is_defined: np.ndarray, index: pd.Index) -> None:
    if not is_defined.all():
        raise ValueError(
            f"The fitted model gives no distribution to row {index[is_defined.argmin()]} of "
            "`new_data`: its covariates put a parameter out of range, as a negative rate or the "
            "log of a negative number would. Check that row, or use a link that keeps it in range."
        )
