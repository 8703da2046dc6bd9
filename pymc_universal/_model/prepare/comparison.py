"""The likelihoods on both sides of a ratio, and whether they are smoothed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import shown
from pymc_universal._fit.denominator.supremum import Supremum, is_proved
from pymc_universal._fit.report import ModelReport
from pymc_universal._fit.smoothing import Smoother, Smoothing
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.region import restrict
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.data_checks.screening import typical_points
from pymc_universal._model.prepare.full_fits import Unbounded
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._model.prepare.preparation import PreparedModel

CHECKED_ROWS = 500  # on which a hand-written CDF is compared with its density


@dataclass(frozen=True)
class Comparison:
    """The likelihoods on both sides of a ratio.

    Attributes
    ----------
    model, null_model : PreparedModel
        The models that they come from, which may be one.
    full_fit : Supremum or None
        The null's fit to all the data, if that has been made.
    units : str
        What the units are, if they are not the user's rows.
    """

    model: PreparedModel
    null_model: PreparedModel
    alternative: Likelihood
    null: Null
    smoother: Smoother | None = None
    full_fit: Supremum | None = None
    units: str = ""

    @classmethod
    def of(cls, model: PreparedModel, null_model: PreparedModel, null: Null) -> "Comparison":
        """Compare the likelihoods as they are written."""
        if model.alternative is null.model:
            return cls(model, null_model, null.likelihood, null)
        return cls(model, null_model, model.likelihood(model.alternative), null)

    @property
    def size(self) -> int:
        """The number of the alternative's parameters."""
        return restrict(self.alternative.parameters, {}, {}).dimension

    @property
    def smoothing(self) -> Smoothing | None:
        """The smoothing in use."""
        return self.smoother.smoothing if self.smoother else None

    def bounded(
        self, smoothing: Any, fit: Callable[[Null, int], Supremum | None], seed: int
    ) -> "Comparison":
        """Read the `smoothing` argument. `fit` raises `Unbounded` if the null needs smoothing."""
        if isinstance(check_smoothing(smoothing), Smoothing):
            return self.smoothed(smoothing)
        try:
            return replace(self, full_fit=fit(self.null, seed))
        except Unbounded as error:
            outcomes = self.alternative.outcomes
            varied = all(np.ptp(each.values) > 0 for each in outcomes if each.continuous.any())
            if smoothing is None or not varied:
                remedy = ', or pass `smoothing="auto"`.' if varied else "."
                raise UnsupportedModelError(str(error)[:-1] + remedy) from None
        gaussian = self.model.alternative.is_gaussian and self.null.model.is_gaussian
        return self.smoothed(Smoothing(kernel="gaussian" if gaussian else "box"))

    def smoothed(self, smoothing: Smoothing) -> "Comparison":
        """Convolve both likelihoods with a kernel."""
        model = self.model
        null = self.null
        edges = smoothing._edges
        alternative = model.likelihood(model.alternative, edges)
        for each, compiled in ((model, model.alternative), (self.null_model, null.model)):
            if edges and each.likelihood(compiled).hand_written:
                _check_cdfs(compiled, each.likelihood(compiled))
        own = self.null_model.likelihood(null.model, edges)
        own = replace(own, first_units=null.likelihood.first_units, order=null.likelihood.order)
        pairs = zip(alternative.outcomes, np.argsort(own.order), strict=True)
        counts = [(first.n_bandwidths, own.outcomes[i].n_bandwidths) for first, i in pairs]
        if not any(map(min, counts)) or any(max(pair) and not min(pair) for pair in counts):
            raise UnsupportedModelError(
                "Smoothing needs outcomes that are continuous, and these are discrete, censored or "
                "have a point mass. Pass `smoothing=None`: probabilities are bounded already, and "
                "a density can be bounded by keeping its scales away from 0."
            )
        prior = None if smoothing.bandwidth else model.alternative.prior(model.options.engine)
        smoother = Smoother(smoothing, tuple(map(min, counts)), prior)
        return Comparison(
            model, self.null_model, alternative, replace(null, likelihood=own), smoother
        )

    def report(self, units: str = "", fits: Iterable[Supremum] = ()) -> ModelReport:
        """Say what was done to the models, and which priors' bounds these fits went past."""
        proved = is_proved(self.null.likelihood, self.null.region)
        passed = dict.fromkeys(str(bound) for fit in fits for bound in fit.passed)
        return replace(self.model.report(self.null_model, proved, units), lifted=tuple(passed))


def check_smoothing(smoothing: Any) -> Any:
    """Return the `smoothing` argument, if it is of a known kind."""
    automatic = isinstance(smoothing, str) and smoothing == "auto"
    if not (automatic or isinstance(smoothing, Smoothing | None)):
        raise TypeError(
            f'`smoothing` must be "auto", None or a `Smoothing`, not {shown(smoothing)}.'
        )
    return smoothing


def _check_cdfs(compiled: CompiledModel, likelihood: Likelihood) -> None:
    """Check the CDFs from which a smoothed density is made."""
    steps = [float(not outcome.continuous.any()) for outcome in likelihood.outcomes]
    rows = likelihood.on().sample(CHECKED_ROWS, np.random.default_rng(0))
    z = typical_points(likelihood)[0]
    compiled.predictions().bind([False] * len(steps)).check_cdfs(z, rows, np.zeros(0), steps)
