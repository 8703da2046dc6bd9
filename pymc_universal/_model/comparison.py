"""The likelihoods on both sides of a ratio, and whether they are smoothed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import shown
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._fit.smoothing import Smoother, Smoothing
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.data_checks.screening import typical_points
from pymc_universal._model.full_fits import Unbounded, fit_subsample
from pymc_universal._model.hypothesis import Null
from pymc_universal._model.preparation import PreparedModel


@dataclass(frozen=True)
class Comparison:
    """The likelihoods on both sides of a ratio, smoothed if they have to be.

    Attributes
    ----------
    full_fit : Supremum or None
        The null's fit to all the data; None if that must wait for a bandwidth.
    """

    alternative: Likelihood
    null: Null
    smoother: Smoother | None
    full_fit: Supremum | None

    @classmethod
    def of(
        cls,
        prepared: PreparedModel,
        other: PreparedModel,
        null: Null,
        smoothing: Any,
        seed: int,
        fit: Callable[[Null, int], Supremum | None] = fit_subsample,
    ) -> "Comparison":
        """Read the `smoothing` argument. `fit` raises `Unbounded` if the null needs smoothing."""
        automatic = isinstance(smoothing, str) and smoothing == "auto"
        if not (automatic or isinstance(smoothing, Smoothing | None)):
            raise TypeError(
                f'`smoothing` must be "auto", None or a `Smoothing`, not {shown(smoothing)}.'
            )
        plain = (
            null.likelihood
            if prepared.alternative is null.model
            else prepared.likelihood(prepared.alternative)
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
            gaussian = prepared.alternative.is_gaussian and null.model.is_gaussian
            smoothing = Smoothing(kernel="gaussian" if gaussian else "box")
        if plain.latent or null.likelihood.latent:
            raise UnsupportedModelError(
                "A likelihood with effects integrated out cannot be smoothed. Pass "
                "`smoothing=None`, "
                "and if it is unbounded, bound its scale away from 0."
            )
        alternative = prepared.likelihood(prepared.alternative, smoothing._edges)
        for each, compiled in ((prepared, prepared.alternative), (other, null.model)):
            if smoothing._edges and each.likelihood(compiled).hand_written:
                _check_cdfs(compiled, each.likelihood(compiled))
        own = other.likelihood(null.model, smoothing._edges)
        own = replace(own, first_units=null.likelihood.first_units, order=null.likelihood.order)
        pairs = zip(alternative.outcomes, np.argsort(own.order), strict=True)
        counts = [(first.n_bandwidths, own.outcomes[i].n_bandwidths) for first, i in pairs]
        if not any(map(min, counts)) or any(max(pair) and not min(pair) for pair in counts):
            raise UnsupportedModelError(
                "Smoothing needs outcomes that are continuous, and these are discrete, censored or "
                "have a point mass. Pass `smoothing=None`: probabilities are bounded already, and "
                "a density can be bounded by keeping its scales away from 0."
            )
        prior = None if smoothing.bandwidth else prepared.alternative.prior(prepared.options.engine)
        smoother = Smoother(smoothing, tuple(map(min, counts)), prior)
        return cls(alternative, replace(null, likelihood=own), smoother, None)


def _check_cdfs(compiled: CompiledModel, likelihood: Likelihood) -> None:
    """Check the CDFs from which a smoothed density is made."""
    steps = [float(not outcome.continuous.any()) for outcome in likelihood.outcomes]
    rows, z = likelihood.on().sample(500, np.random.default_rng(0)), typical_points(likelihood)[0]
    compiled.predictions().bind([False] * len(steps)).check_cdfs(z, rows, np.zeros(0), steps)
