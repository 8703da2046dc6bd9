"""From a model and a null to an experiment: the splits, the smoothing, and the first null fit."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_universal._entry.subject import Subject
from pymc_universal._errors import NullFitError, SamplingWarning, UnsupportedModelError
from pymc_universal._model import trials, units
from pymc_universal._model.hypothesis import Null
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.region import restrict
from pymc_universal._numerics import splits as schemes
from pymc_universal._numerics.arguments import stream
from pymc_universal._numerics.parallel import parallel_map
from pymc_universal._statistic import denominator, posterior
from pymc_universal._statistic.denominator import Supremum
from pymc_universal._statistic.densities import Density
from pymc_universal._statistic.estimators import Bayesian
from pymc_universal._statistic.linearised import is_crowded
from pymc_universal._statistic.results.handling import Handling
from pymc_universal._statistic.smoothing import Smoother, Smoothing
from pymc_universal._statistic.split import (
    SPLITS,
    SURVEY,
    TRIALS,
    Denominators,
    Design,
    Experiment,
    Relaxed,
)

COLLAPSE = (
    "The null's likelihood is unbounded: a mixture component with a scale of its own can shrink "
    "onto one outcome. Share one scale between the components, or bound the scales away from 0"
)
EXACT_FIT = (
    "The null's likelihood is unbounded: it can fit some outcomes exactly, with a scale that "
    "shrinks to 0. There are too few rows, or too few distinct values, for its parameters. Add "
    "data, or bound the scale away from 0"
)


class Unbounded(UnsupportedModelError):
    """The null's likelihood has no maximum."""


def screen(null: Null, seed: int) -> None:
    """Refuse a null that has no maximum on any data, without maximising it."""
    denominator.check_enumerable(null.region)
    if any(outcome.widths for outcome in null.likelihood.outcomes):
        return
    if denominator.collapses(null.likelihood.on(), null.region, stream(seed, SURVEY)):
        raise Unbounded(f"{COLLAPSE}.")
    _check_arguments(null)


def survey(null: Null, seed: int) -> Supremum:
    """Maximise a null on all the data, thoroughly, and refuse one that has no maximum."""
    screen(null, seed)
    data, rng = null.likelihood.on(), stream(seed, SURVEY)
    fit = denominator.supremum(data, null.region, rng)
    if fit.log_likelihood == math.inf:
        raise Unbounded(f"{EXACT_FIT}.")
    return fit


def outline(null: Null, seed: int) -> Supremum:
    """Survey a null only to start the splits' searches, for which part of long data is enough."""
    if (thinned := null.likelihood.on().thinned) is None:
        return survey(null, seed)
    part = replace(null.likelihood, outcomes=thinned.outcomes)
    try:
        return survey(replace(null, likelihood=part), seed)
    except (Unbounded, NullFitError):
        return survey(null, seed)


def _check_arguments(null: Null) -> None:
    """Refuse a fixed value at which the distribution does not exist, such as a scale of 0."""
    base, region = null.likelihood.parameters.base, null.region
    data = null.likelihood.on()
    fixed = data.pin(region.pinned)
    if fixed(region.box.clip(base))[0] > -math.inf or not data.is_distribution(base):
        return
    if not fixed.is_distribution(base) and not fixed.violation(base)[1][region.box.free].any():
        raise ValueError(
            f"The null ({null.statement}) is outside the distribution's range, as a scale of 0 "
            "is. Use a value inside it, or pass the limiting model as the null."
        )


@dataclass(frozen=True)
class Comparison:
    """The likelihoods on both sides of a ratio, smoothed if they have to be.

    Attributes
    ----------
    survey : Supremum or None
        The null's fit to all the data; None if that must wait for a bandwidth.
    """

    alternative: Likelihood
    null: Null
    smoother: Smoother | None
    survey: Supremum | None

    @classmethod
    def of(
        cls,
        subject: Subject,
        other: Subject,
        null: Null,
        smoothing: Any,
        seed: int,
        fit: Callable[[Null, int], Supremum | None] = outline,
    ) -> "Comparison":
        """Read the `smoothing` argument. `fit` raises `Unbounded` if the null needs smoothing."""
        automatic = isinstance(smoothing, str) and smoothing == "auto"
        if not (automatic or isinstance(smoothing, Smoothing | None)):
            raise TypeError(
                f'`smoothing` must be "auto", None or a `Smoothing`, not {smoothing!r}.'
            )
        plain = (
            null.likelihood
            if subject.alternative is null.model
            else subject.likelihood(subject.alternative)
        )
        if not isinstance(smoothing, Smoothing):
            try:
                return cls(plain, null, None, fit(null, seed))
            except Unbounded as error:
                varied = all(
                    np.ptp(each.values) > 0 for each in plain.outcomes if each.continuous.any()
                )
                if not (automatic and varied):
                    remedy = ', or pass `smoothing="auto"`.' if varied else "."
                    raise UnsupportedModelError(str(error)[:-1] + remedy) from None
            gaussian = subject.alternative.is_gaussian and null.model.is_gaussian
            smoothing = Smoothing(kernel="gaussian" if gaussian else "box")
        if plain.latent or null.likelihood.latent:
            raise UnsupportedModelError(
                "A likelihood with effects integrated out cannot be smoothed. Pass `smoothing=None`, "
                "and if it is unbounded, bound its scale away from 0."
            )
        alternative = subject.likelihood(subject.alternative, smoothing._edges)
        own = other.likelihood(null.model, smoothing._edges)
        own = replace(own, starts=null.likelihood.starts, order=null.likelihood.order)
        pairs = zip(alternative.outcomes, np.argsort(own.order), strict=True)
        counts = [(first.widths, own.outcomes[i].widths) for first, i in pairs]
        if not any(map(min, counts)) or any(max(pair) and not min(pair) for pair in counts):
            raise UnsupportedModelError(
                "Smoothing needs outcomes that are continuous, and these are discrete, censored or "
                "have a point mass. Pass `smoothing=None`: probabilities are bounded already, and "
                "a density can be bounded by keeping its scales away from 0."
            )
        prior = None if smoothing.bandwidth else subject.alternative.prior(subject.options.engine)
        smoother = Smoother(smoothing, tuple(map(min, counts)), prior)
        return cls(alternative, replace(null, likelihood=own), smoother, None)


@dataclass(frozen=True)
class Prepared:
    """Every split's numerator, and the means to find its denominator."""

    fits: Denominators
    handling: Handling

    @property
    def smoothing(self) -> Smoothing | None:
        """The smoothing in use."""
        smoother = self.fits.experiment.smoother
        return smoother.smoothing if smoother else None

    @property
    def bandwidths(self) -> np.ndarray:
        """Each split's smallest bandwidth."""
        chosen = [each.bandwidths for each in self.fits.numerators if each.bandwidths]
        return np.array([np.concatenate(each).min() for each in chosen])

    @property
    def log_numerators(self) -> np.ndarray:
        """Each split's numerator."""
        return np.array([numerator.log_density for numerator in self.fits.numerators])

    def maximised(
        self, cores: int, progressbar: bool, relaxation: Callable[[np.ndarray], float] | None = None
    ) -> list[Supremum]:
        """Find each split's denominator."""
        maximise = Relaxed(self.fits, relaxation) if relaxation else self.fits
        numbers = range(len(self.fits.numerators))
        fits = parallel_map(
            maximise, numbers, cores=cores, progressbar=progressbar, label="Fitting the null"
        )
        if all(fit.log_likelihood == math.inf for fit in fits) and not relaxation:
            raise ValueError(
                "Too few rows: the null can fit every split's D0 exactly, so its likelihood there "
                "is unbounded. Add data, or give D0 a larger share."
            )
        return fits


def design(
    subject: Subject,
    comparison: Comparison,
    scheme: schemes.Scheme,
    dimension: int,
    seed: int,
    by_row: bool = False,
    plug_in: bool = False,
) -> Design:
    """Draw the splits, and choose the estimator.

    With `by_row`, counts of trials are never divided. With `plug_in`, each estimate is a point.
    """
    options = subject.options
    both = [comparison.alternative, comparison.null.likelihood]
    size = restrict(both[0].parameters, {}, {}).dimension
    by_row |= options.groups is not None or isinstance(scheme, schemes.Explicit | schemes.AllSplits)
    by_row |= callable(options.estimator) or isinstance(options.estimator, Density)
    what = ""
    if not by_row and trials.are_aggregated(both, size):
        both = trials.dealt(both, stream(seed, TRIALS))
        what = (
            "Packets of each row's trials, dealt at random, since there are too few rows to split."
        )
    ordered = any(each.ordered for each in both)
    if ordered:
        what = "Rows in time order, since they depend on earlier ones: D1 is the past."
    estimator = subject.estimator(both[0])
    crowded = is_crowded(size, both[0].n_units) and not (comparison.smoother or plug_in)
    if (
        crowded
        and isinstance(estimator, Bayesian)
        and estimator.name == "auto"
        and subject.is_normal(both[0])
    ):
        estimator = replace(estimator, moments=subject.alternative.moments())
    if isinstance(scheme, schemes.Subsample) and scheme.fraction is None:
        predictive = isinstance(estimator, Bayesian) and estimator.moments is not None
        fraction = schemes.default_fraction(dimension, size, predictive)
        scheme = schemes.Cuts(scheme.n_splits) if ordered else replace(scheme, fraction=fraction)
    if isinstance(scheme, schemes.Explicit) and options.groups is None:
        layout = schemes.Units(np.arange(both[0].n_units), tuple(map(np.array, both[0].strata)))
    else:
        layout = units.units(subject.alternative, both, options.groups)
    drawn = schemes.Splits.draw(scheme, layout, stream(seed, SPLITS))
    if ordered:
        _check_past(drawn, both[0])
    elif layout.n_groups < both[0].n_units:
        what = f"Rows, in {layout.n_groups:,} groups that each stay on one side."
    elif any(each.latent or each.joint for each in both):
        what = "Rows, with D0's likelihood conditional on D1."
    experiment = Experiment(both[0], estimator, comparison.smoother, drawn, seed)
    return Design(experiment, both[1], comparison.null.region, comparison.survey, what)


def _check_past(splits: schemes.Splits, likelihood: Likelihood) -> None:
    for d0 in splits:
        for rows in likelihood.strata:
            own = d0[(d0 >= rows.start) & (d0 < rows.stop)]
            if len(own) and own[0] != rows.stop - len(own):
                raise UnsupportedModelError(
                    "The rows depend on earlier ones, so D1 must be the past, and these splits put "
                    "later rows in it. Leave `splits` and `groups` out, or pass `splits=Ordered()`."
                )


def prepare(
    subject: Subject,
    other: Subject,
    plan: Design,
    cores: int,
    progressbar: bool,
    surveyed: bool = True,
) -> Prepared:
    """Fit every D1."""
    numbers = range(len(plan.experiment.splits))
    numerators = parallel_map(
        plan.experiment.numerator, numbers, cores=cores, progressbar=progressbar, label="Fitting D1"
    )
    warn_of_poor_mixing(numerators)
    fits = plan.denominators(numerators, surveyed)
    if fits.survey and fits.survey.log_likelihood == math.inf:
        raise Unbounded(f"{EXACT_FIT}.")
    return Prepared(fits, subject.handling(other, plan.units))


def warn_of_poor_mixing(numerators: Sequence[Any], what: str = "splits") -> None:
    """Report chains that failed ArviZ's diagnostics."""
    poor = [n for n in numerators if n.r_hat > posterior.MAX_R_HAT or n.ess < posterior.MIN_ESS]
    if poor:
        warnings.warn(
            f"Posterior draws mixed poorly in {len(poor)} of {len(numerators)} {what} (R-hat up "
            f"to {max(n.r_hat for n in poor):.2f}, effective sample size down to "
            f"{min(n.ess for n in poor):.0f}). The result is valid, but may have less power than "
            'with `estimator="auto"`.',
            SamplingWarning,
            stacklevel=4,
        )
