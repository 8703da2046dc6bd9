"""Maximum likelihood on all the data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.canvas import Axes, canvas, name_rows
from pymc_universal._core.result import MAX_SHOWN, Facts
from pymc_universal._core.schema import Dims, Labelled, Schema
from pymc_universal._core.text import listed, plural, why_no_estimate
from pymc_universal._fit.denominator.prior_bounds import Fit
from pymc_universal._fit.denominator.supremum import Supremum, is_proved
from pymc_universal._fit.report import (
    REPORT,
    HasReport,
    ModelReport,
    _bounds_fact,
    resting_on_bounds,
)
from pymc_universal._likelihood.bounds import Layout
from pymc_universal._likelihood.parameters import Point
from pymc_universal._model.prepare import estimates, full_fits, preparation, rewriting
from pymc_universal._model.prepare.hypothesis import Null, degeneracy_note
from pymc_universal._model.prepare.user_data import dims_of


@dataclass(frozen=True, repr=False, eq=False)
class MLEResult(HasReport, kind="maximum_likelihood"):
    """The result of `fit_mle`.

    Attributes
    ----------
    log_likelihood : float
        The supremum of the log-likelihood of all the data.
    point : dict
        Where it is reached. An entry is NaN if the data do not identify it, and infinite if the
        likelihood keeps rising that way.
    null : str
        What was fitted, in words.
    null_space : tuple of str
        The range of each variable that was searched.
    at_bounds : tuple of str
        Bounds of priors on which the fit rests.
    n_starts, n_peaks : int
        The climbs that were made, and the distinct peaks that they reached.
    slack : float
        The nats added to the best value for what may be left to gain, and for rounding.
    """

    log_likelihood: float
    point: Point
    null: str
    null_space: tuple[str, ...]
    at_bounds: tuple[str, ...]
    n_starts: int
    n_peaks: int
    slack: float
    report: ModelReport
    dims: dict[str, Dims] = field(default_factory=dict)

    guarantee = "none"
    _FIGURES = ("log_likelihood",)
    _schema = Schema(
        "log_likelihood point null null_space at_bounds n_starts n_peaks slack dims", report=REPORT
    )

    def _variables(self) -> dict[str, Any]:
        estimate = self.summary()["estimate"]
        return {
            "estimate": Labelled(estimate, (("entry", estimate.index),)),
            **{f"point_{k}": Labelled(v, self.dims.get(k, ())) for k, v in self.point.items()},
        }

    def summary(self) -> pd.DataFrame:
        """Return the estimate, one row an entry."""
        entries: dict[str, float] = {}
        for name, values in self.point.items():
            shape = np.shape(values)
            axes = [labels for _, labels in self.dims.get(name, ())] or map(range, shape)
            labels = Layout(name, shape, (), tuple(axes)).entries()
            if len(set(labels)) < len(labels):
                labels = Layout(name, shape, (), tuple(map(range, shape))).entries()
            entries |= dict(zip(labels, np.ravel(values), strict=True))
        return pd.DataFrame({"estimate": entries})

    def _headline(self) -> str:
        return "Maximum-likelihood fit"

    def _facts(self) -> Facts:
        point = [f"{name} = {value:.6g}" for name, value in self.summary()["estimate"].items()]
        return [
            ("Estimate", listed(point)),
            ("No estimate", why_no_estimate(self.summary()["estimate"].to_dict())),
            ("Log-likelihood", f"{self.log_likelihood:.4f}"),
            ("Model", self.null),
            ("Space", listed(self.null_space) or "one distribution"),
            ("Search", f"{plural(self.n_starts, 'start')} reached {plural(self.n_peaks, 'peak')}"),
            *self.report.facts(),
            _bounds_fact(self.at_bounds),
        ]

    def _draw(self, ax: Axes) -> Axes:
        ax = canvas(ax, "Maximum-likelihood fit", "estimate")
        table = self.summary()["estimate"].head(MAX_SHOWN)
        ax.plot(table.to_numpy(), range(len(table)), "o", color="C0")
        labels = [name if np.isfinite(v) else f"{name} ({v})" for name, v in table.items()]
        name_rows(ax, labels or ["no parameters"])
        return ax


@docstrings.shared
def fit_mle(
    null: pm.Model | Mapping[Any, Any] | None = None,
    *,
    model: pm.Model | None = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    random_seed: arguments.Seed = None,
) -> MLEResult:
    """Maximise the likelihood of all the data, with no prior.

    This is the search that finds each split's denominator. The priors give only their supports,
    and unlike a test's, this fit keeps within them.

    Parameters
    ----------
    null : dict or pymc.Model, optional
        A second model of the same data, or a dict from a variable's name to a value or a
        `Between`. By default the whole model is fitted.
    model : pymc.Model, optional
        By default, the model in context.
    {potentials, integrate}
    random_seed : int or numpy.random.Generator, optional
        For the random starts. By default they are the same in every call.

    Returns
    -------
    MLEResult
        The maximum log-likelihood, and the point that reaches it.

    Raises
    ------
    UnsupportedModelError
        If the likelihood is unbounded, or is not one that can be maximised.
    NullFitError
        If the maximum cannot be established.

    Examples
    --------
    >>> import pymc as pm, pymc_universal as pu
    >>> with pm.Model():
    ...     _ = pm.Poisson("y", pm.Exponential("rate", 1), observed=[2, 3, 7])
    ...     fit = pu.fit_mle()
    >>> round(float(fit.point["rate"]), 6)
    4.0
    """
    seed = arguments.seed(0 if random_seed is None else random_seed)
    if rewriting.is_model(null):
        null, model = None, null
    options = preparation.Options(
        potentials=potentials, integrate=integrate, variant=rewriting.AS_WRITTEN
    )
    read, other, fitted = preparation.read(null, model, options)
    other.check_informative("its likelihood has no useful maximum")
    fitted = replace(fitted, region=fitted.region.as_written())
    fit = full_fits.fit_all_rows(fitted, seed)
    point = _point(fitted, fit)
    return MLEResult(
        log_likelihood=fit.log_likelihood,
        point=point,
        dims=dims_of(fitted.model, point),
        null=fitted.statement,
        null_space=fitted.space + degeneracy_note(fitted.model),
        at_bounds=tuple(resting_on_bounds(fitted.likelihood, fitted.region, fit)),
        n_starts=fit.n_starts,
        n_peaks=fit.n_peaks,
        slack=fit.slack,
        report=read.report(read, is_proved(fitted.likelihood, fitted.region)),
    )


def _point(fitted: Null, fit: Supremum) -> Point:
    """Return the values at a maximum, with NaN or an infinity for each that has no estimate."""
    data = fitted.likelihood.on()
    region = fitted.region.subregion_at(fit.z)
    point = fitted.likelihood.parameters.point(*fit.point(fitted.region))
    places = [(name, i) for name, values in point.items() for i in range(np.size(values))]
    limits = estimates.at_fit(data, region, Fit(fit.peaks[0], region.fixed), places, True)
    ends = np.cumsum([np.size(values) for values in point.values()], dtype=int)
    for name, own in zip(list(point), np.split(limits, ends), strict=False):
        if not np.isfinite(own).all():
            point[name] = own.reshape(np.shape(point[name]))[()]
    return point
