"""From a comparison to an experiment: the splits, the estimator, and the fits to each D1."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_universal._core import splits as schemes
from pymc_universal._core.errors import SamplingWarning, UnsupportedModelError
from pymc_universal._core.parallel import parallel_map
from pymc_universal._core.seeds import SPLITS, TRIALS, seeded_rng
from pymc_universal._fit.denominator.supremum import Supremum, is_proved
from pymc_universal._fit.estimators import posterior
from pymc_universal._fit.estimators.densities import Density
from pymc_universal._fit.estimators.estimate import Bayesian
from pymc_universal._fit.estimators.linearised import is_crowded
from pymc_universal._fit.report import ModelReport
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood import trials
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.region import restrict
from pymc_universal._model import units
from pymc_universal._model.comparison import Comparison
from pymc_universal._model.data_checks import screening
from pymc_universal._model.full_fits import EXACT_FIT, Unbounded
from pymc_universal._model.preparation import PreparedModel
from pymc_universal._split.method import Denominators, Design, Experiment, Relaxed, check_failures


@dataclass(frozen=True)
class Prepared:
    """Every split's numerator, and the means to find its denominator."""

    fits: Denominators
    report: ModelReport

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
        check_failures(fits)
        if all(fit.log_likelihood == math.inf for fit in fits) and not relaxation:
            raise ValueError(
                "Too few rows: the null can fit every split's D0 exactly, so its likelihood there "
                "is unbounded. Add data, or give D0 a larger share."
            )
        return fits


def with_lifted(report: ModelReport, fits: Iterable[Supremum]) -> ModelReport:
    """Record the priors' bounds that any of these fits went past."""
    passed = (str(bound) for fit in fits for bound in fit.passed)
    return replace(report, lifted=tuple(dict.fromkeys([*report.lifted, *passed])))


def design(
    prepared: PreparedModel,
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
    options = prepared.options
    both = [comparison.alternative, comparison.null.likelihood]
    size = restrict(both[0].parameters, {}, {}).dimension
    by_row |= options.groups is not None or isinstance(scheme, schemes.Explicit | schemes.AllSplits)
    by_row |= callable(options.estimator) or isinstance(options.estimator, Density)
    what = ""
    if not by_row and trials.are_aggregated(both, size):
        both = trials.dealt(both, seeded_rng(seed, TRIALS))
        what = (
            "Packets of each row's trials, dealt at random, since there are too few rows to split."
        )
    ordered = any(each.ordered for each in both)
    if ordered:
        what = "Rows in time order, since they depend on earlier ones: D1 is the past."
    estimator = prepared.estimator(both[0])
    crowded = is_crowded(size, both[0].n_units) and not (comparison.smoother or plug_in)
    if (
        crowded
        and isinstance(estimator, Bayesian)
        and estimator.name == "auto"
        and prepared.is_normal(both[0])
    ):
        estimator = replace(estimator, moments=prepared.alternative.moments())
    if isinstance(scheme, schemes.Subsample) and scheme.fraction is None:
        predictive = isinstance(estimator, Bayesian) and estimator.moments is not None
        fraction = schemes.default_fraction(dimension, size, predictive)
        scheme = schemes.Cuts(scheme.n_splits) if ordered else replace(scheme, fraction=fraction)
    if isinstance(scheme, schemes.Explicit) and options.groups is None:
        layout = schemes.Units(np.arange(both[0].n_units), tuple(map(np.array, both[0].strata)))
    else:
        layout = units.units(prepared.alternative, both, options.groups)
    drawn = schemes.Splits.draw(scheme, layout, seeded_rng(seed, SPLITS))
    if isinstance(scheme, schemes.Ordered) and not ordered:
        screening.check_arrival_order(both[0])
    if ordered:
        _check_past(drawn, both[0])
    elif layout.n_groups < both[0].n_units:
        what = f"Rows, in {layout.n_groups:,} groups that each stay on one side."
    elif any(each.latent or each.joint for each in both):
        what = "Rows, with D0's likelihood conditional on D1."
    experiment = Experiment(both[0], estimator, comparison.smoother, drawn, seed)
    return Design(experiment, both[1], comparison.null.region, comparison.full_fit, what)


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
    prepared: PreparedModel,
    other: PreparedModel,
    plan: Design,
    cores: int,
    progressbar: bool,
    fitted_afresh: bool = True,
) -> Prepared:
    """Fit every D1."""
    numbers = range(len(plan.experiment.splits))
    numerators = parallel_map(
        plan.experiment.numerator, numbers, cores=cores, progressbar=progressbar, label="Fitting D1"
    )
    warn_of_poor_mixing(numerators)
    fits = plan.denominators(numerators, fitted_afresh)
    if fits.full_fit and fits.full_fit.log_likelihood == math.inf:
        raise Unbounded(f"{EXACT_FIT}.")
    return Prepared(fits, prepared.report(other, is_proved(plan.null, plan.region), plan.units))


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
