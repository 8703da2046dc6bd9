"""A band for a model's mean curve, which holds at all its points at once."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_universal._core import arguments, columns, docstrings
from pymc_universal._core.seeds import NULL_FIT, seeded_rng
from pymc_universal._core.text import listed
from pymc_universal._model.prediction import curve as curves
from pymc_universal._model.prediction.regression import Regression
from pymc_universal._model.prediction.rows import NewData, as_columns
from pymc_universal._model.prepare import preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.full_fits import Unbounded
from pymc_universal._prediction import bands, envelope, joint_set
from pymc_universal._prediction.axis import along
from pymc_universal._prediction.band_result import ConfidenceBand
from pymc_universal._prediction.bands import Band
from pymc_universal._sets.confidence_set import confidence_set
from pymc_universal._sets.targets import MAX_ENTRIES
from pymc_universal._universal.plan import wants_split

#: The default number of points, and the default where each takes a search of its own.
POINTS, SEARCHED_POINTS = 25, 8


@docstrings.shared
def confidence_band(
    new_data: str | pd.DataFrame | Mapping[str, Any],
    *,
    model: pm.Model | None = None,
    points: int | None = None,
    method: str = "auto",
    robust: bool = True,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> ConfidenceBand:
    """Bound the mean of the outcome along a covariate, at all points at once.

    If the model is right, the band holds the true mean at every one of its points with probability
    at least ``1 - alpha``, at every sample size. So any curve that leaves the band is ruled out.

    Parameters
    ----------
    new_data : str, pandas.DataFrame or dict
        The name of a covariate: a Bambi model's column, or a `pm.Data`. The others are then held
        at their medians or their commonest levels. Or the covariates of each point, as for
        `prediction_set`. Bambi's group effects are 0 unless their grouping column is given.
    model : pymc.Model or bambi.Model, optional
        A model of one outcome. By default, the model in context.
    points : int, optional
        With the name of a numeric covariate, how many points to spread evenly over its range. By
        default 25; or 8 if each point takes a search of its own (see the notes).
    {method, robust, potentials, integrate}
    alpha : float, default 0.05
        One minus the coverage.
    {random_seed, progressbar, cores}

    Returns
    -------
    ConfidenceBand
        It has `estimate`, `lower` and `upper`, and its `plot` draws them over the data. For a
        binomial outcome they are the chance of success.

    Raises
    ------
    UnsupportedModelError
        For a series, a categorical outcome, or several outcomes.
    ValueError
        If `new_data` lacks a column, or holds a missing value or an unseen level.

    See Also
    --------
    prediction_set : Sets for new outcomes, which hold even if the model is wrong.
    check_model : Whether the model is right, as this band assumes.

    Notes
    -----
    A Normal linear model, splines included, gets Scheffé's band, or Bonferroni's if that is
    narrower. A curve that is linear on the scale of a link gets the simultaneous intervals of
    `confidence_set` at a few points, which imply those of all the rest. A nonlinear curve gets its
    range over a joint confidence set, if the model has independent rows and at most 7 parameters,
    and no mixture, switchpoint or frequency. Any other gets an interval at each point, up to 200.

    References
    ----------
    Scheffé (1959). "The Analysis of Variance".

    {universal_inference}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> dose = np.linspace(0, 4, 80)
    >>> y = np.random.default_rng(0).normal(1 + 0.5 * dose)
    >>> with pm.Model():
    ...     mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * pm.Data("dose", dose)
    ...     _ = pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)
    ...     band = pu.confidence_band("dose")
    >>> bool(band.upper[0] < band.lower[-1])  # No level line fits in the band.
    True
    """
    alpha = arguments.proportion("alpha", alpha)
    seed = arguments.seed(random_seed)
    cores = arguments.count("cores", cores)
    count = POINTS if points is None else arguments.count("points", points, 2)
    options = preparation.Options("auto", None, potentials, integrate)
    name = new_data if isinstance(new_data, str) else None
    if hasattr(new_data, "get_value"):
        name = new_data.name  # type: ignore[union-attr]
    supplied = list(as_columns(new_data)[0]) if name is None else [name]
    regression = Regression.for_means(model, options, supplied)
    new = regression.read(new_data) if name is None else _along(regression, name, count)
    curve = curves.Curve(regression, new)
    is_split, robust = wants_split(method, "auto"), arguments.flag("robust", robust)
    exact = None if is_split else _closed_form(curve, alpha, robust and method == "auto")
    search = _Search(options, method, robust, alpha, seed, progressbar, cores)
    if exact is not None:
        band = exact
    elif curve.affine is not None:
        is_costly = not regression.likelihood.is_product
        band = bands.from_anchors(curve.affine, partial(search.at_each, curve), is_costly)
    else:
        if name is not None and points is None and not joint_set.applies(regression.likelihood):
            new = _along(regression, name, SEARCHED_POINTS)
            curve = curves.Curve(regression, new)
        band = search.nonlinear(curve)
    ends = band.ends
    lower, upper = curve.mean_between(ends[1], ends[2])
    return ConfidenceBand(
        outcome=regression.name,
        quantity=regression.curve_name,
        index=tuple(map(columns.label, new.index)),
        estimate=curve.mean(ends[0]),
        lower=lower,
        upper=upper,
        held=_held(regression, new),
        method=band.method,
        alpha=alpha,
        random_seed=seed,
        axis=along(regression, new, regression.on_scale_of_curve()),
        guarantee=band.guarantee,
    )


@dataclass(frozen=True)
class _Search:
    """The ways to bound a curve that has no closed form."""

    options: preparation.Options
    method: str
    robust: bool
    alpha: float
    seed: int
    progressbar: bool
    cores: int

    def nonlinear(self, curve: curves.Curve) -> Band:
        """Use a joint set for the parameters, unless the points are no more than those."""
        examples = curve.examples()
        # A point that no parameter moves, as where a curve starts from 0, needs no interval.
        moving = np.flatnonzero((examples != examples[0]).any(axis=0) | (examples[0] != 0))
        ends = np.zeros((3, examples.shape[1]))
        if not len(moving):
            return Band(ends, bands.NOTHING_MOVES)
        band = None
        if len(moving) > curve.n_parameters and joint_set.applies(curve.regression.likelihood):
            # With too few rows for a fit, a confidence set smooths the likelihood.
            with contextlib.suppress(Unbounded):
                band = self.jointly(curve, moving)
        band = band or self.at_each(curve, moving)
        ends[:, moving] = band.ends
        return replace(band, ends=ends)

    def jointly(self, curve: curves.Curve, places: np.ndarray) -> Band:
        """Bound some points by their range over a joint confidence set for the parameters."""
        options = replace(self.options, any_units=True)
        model = curve.model_with(places)
        comparison = Comparison.of(*preparation.read(None, model, options, [curves.NAME]))
        joint = joint_set.JointSet.of(comparison, self.alpha, self.seed)
        function = comparison.null.model.function(curves.NAME)
        ends = envelope.ends(joint, function, seeded_rng(self.seed, NULL_FIT))
        return Band(ends, "the curves of a joint confidence set for the parameters", "searched")

    def at_each(self, curve: curves.Curve, places: np.ndarray) -> Band:
        """Bound some points by a confidence set for each."""
        if len(places) > MAX_ENTRIES:
            raise ValueError(
                f"This curve needs an interval at each of {len(places):,} points, past the limit "
                f"of {MAX_ENTRIES}. Ask for fewer points."
            )
        found = confidence_set(
            curves.NAME,
            model=curve.model_with(places),
            simultaneous=True,
            method=self.method,
            robust=self.robust,
            potentials=self.options.potentials,
            integrate=self.options.integrate,
            alpha=self.alpha,
            random_seed=self.seed,
            progressbar=self.progressbar,
            cores=self.cores,
        )
        estimates = [each.estimate for each in found.variables[curves.NAME].sections]
        method = f"confidence sets at {len(places)} of the points, which hold together"
        if found.widened:
            method += f", widened since {next(iter(found.widened.values()))}"
        return Band(np.array([estimates, *found.interval(curves.NAME)]), method, found.guarantee)


def _closed_form(curve: curves.Curve, alpha: float, robust: bool) -> Band | None:
    linear_model = curve.linear_model()
    found = None if linear_model is None else bands.of_linear_model(linear_model, alpha, robust)
    # Where effects count as coefficients, the data may not tell them from their population's mean.
    if found and curve.regression.prepared.rewritten.effects and np.isinf(found.ends).any():
        return None
    return found


def _along(regression: Regression, name: str, points: int) -> NewData:
    """Make rows in which one covariate spans its range, and the others are typical."""
    covariates = regression.covariates
    if name not in covariates.needed:
        raise ValueError(
            f"The mean does not read `{name}`. Its covariates are: "
            f"{listed(covariates.needed) or 'none, so wrap each in `pm.Data`'}. If one was "
            f"made from `{name}` outside the model, as a spline's basis is, pass its new values."
        )
    rows = regression.likelihood.outcomes[0].columns[0]
    old = covariates.column(name)[rows]
    if old.size != len(old):
        raise ValueError(
            f"`{name}` has several columns, so it is no axis. Pass a dict with its new values."
        )
    if name in covariates.levels:
        grid = regression.levels(name)
    elif len(distinct := np.unique(old)) <= 2:
        grid = distinct
    else:
        grid = np.linspace(old.min(), old.max(), points)
    typical = {
        other: np.repeat(
            _typical(covariates.column(other)[rows], other in covariates.levels), len(grid), 0
        )
        for other in covariates.needed
    }
    return NewData(typical | {name: grid.reshape(-1, *old.shape[1:])}, pd.RangeIndex(len(grid)))


def _typical(values: np.ndarray, is_factor: bool) -> np.ndarray:
    """Return one row that holds the commonest level, or else a median that occurs."""
    if is_factor and values.ndim == 1:
        codes = pd.factorize(values)[0]
        return values[codes == np.bincount(codes).argmax()][:1]
    return np.quantile(values.astype(float), [0.5], axis=0, method="lower").astype(values.dtype)


def _held(regression: Regression, new: NewData) -> tuple[str, ...]:
    """Say what is the same at every point."""
    held = []
    for name, values in new.columns.items():
        if (values == values[:1]).all():
            shown = [
                f"{each:.5g}" if isinstance(each, float) else each
                for each in values[:1].ravel().tolist()
            ]
            held.append(f"{name} = {listed(shown, 5)}")
    return (*held, *(f"the effects of {name} = 0" for name in regression.left_out))
