"""What was done to a model so that it could be tested."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.result import Facts, Result
from pymc_universal._core.schema import (
    Schema,
    array,
)
from pymc_universal._core.splits import Splits
from pymc_universal._core.text import listed
from pymc_universal._fit.denominator.prior_bounds import matters
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.region import Region

AT_BOUND = 1e-6  # the relative distance within which a fit rests on a bound
MAXIMUM = {
    "proved": "proved: the likelihood has no other peak.",
    "searched": "searched for, from many starts: there may be several peaks.",
}
OF_TAILS = {
    "proved": "Proved, at every sample size.",
    "searched": "At every sample size, if the search found the least favourable parameters.",
}


class HasReport(Result):
    """A result that came from maximising a model's likelihood."""

    if TYPE_CHECKING:
        report: "ModelReport"

    @property
    def guarantee(self) -> Guarantee:
        """Whether the error rate is "proved", or rests on a maximum that was "searched" for."""
        return self.report.guarantee

    @property
    def maximum(self) -> str:
        """Whether the maximum was "proved" to be the highest, or "searched" for."""
        return self.report.maximum

    @property
    def integrated(self) -> tuple[str, ...]:
        """The group effects that were integrated out."""
        return self.report.integrated


@dataclass(frozen=True)
class ModelReport:
    """How a model's latent variables and dependence were dealt with.

    Attributes
    ----------
    integrated, summed : tuple of str
        The group effects that were integrated out, and the classes that were summed out.
    maximised : tuple of str
        The group effects that were maximised over, each with the reason.
    units : str
        What was split, if not independent rows.
    maximum : {"proved", "searched", ""}
        How the null's maximum is known to be the highest. Empty if that was not recorded.
    lifted : tuple of str
        The priors' bounds beyond which the null was maximised.
    rounded : tuple of str
        The outcomes that were taken as rounded, each with its step.
    rescaled : tuple of str, or None
        What the model divides its outcomes and its covariates by, if it divides its outcomes.
    """

    integrated: tuple[str, ...] = ()
    summed: tuple[str, ...] = ()
    maximised: tuple[str, ...] = ()
    units: str = ""
    maximum: str = ""
    lifted: tuple[str, ...] = ()
    rounded: tuple[str, ...] = ()
    rescaled: tuple[str, ...] | None = None

    @property
    def guarantee(self) -> Guarantee:
        """That of a test with this maximum. One that was not recorded was at least searched for."""
        return "proved" if self.maximum == "proved" else "searched"

    def scale_fact(self) -> tuple[str, str]:
        """Say which units the results are in, if they are not the data's own."""
        text = f"The parameters are in the model's own units: {'; '.join(self.rescaled or ())}."
        return "Scale", text if self.rescaled else ""

    def facts(self, is_exact: bool = False) -> Facts:
        """Put it in words, for a test by an e-value or by an exact tail."""
        cost = f"{listed(self.maximised)}. That is valid, but the power is low."
        lifted = (
            f"The data press against {listed(self.lifted)}, a bound set by a prior, so the fit "
            "went past it. Consider a wider prior."
        )
        return [
            ("Guarantee", OF_TAILS[self.guarantee])
            if is_exact
            else ("Maximum", MAXIMUM.get(self.maximum, "")),
            ("Prior bounds", lifted if self.lifted else ""),
            self.scale_fact(),
            ("Rounded", listed(self.rounded)),
            ("Units", self.units),
            ("Integrated out", listed(self.integrated)),
            ("Summed out", listed(self.summed)),
            ("Maximised over", cost if self.maximised and not is_exact else ""),
        ]


ASSUMES = ("Assumes", "That the model is right in every other way. `check_model` tests that.")
#: The parts that several kinds of result save.
REPORT = Schema("integrated summed maximised units maximum lifted rounded rescaled").of(ModelReport)
SMOOTHING = Schema("bandwidth kernel").of(Smoothing)
SPLITS = Schema("n_units", bits=array("split", "byte")).of(Splits)
BY_SPLITS: dict[str, Any] = {
    "splits": SPLITS,
    "smoothing": SMOOTHING,
    "bandwidths": array("split"),
    "report": REPORT,
}


def smoothing_fact(
    smoothing: Smoothing | None, bandwidths: np.ndarray, source: str = "each D1"
) -> tuple[str, str]:
    """Put the smoothing in words."""
    if smoothing is None:
        return "Smoothing", ""
    kernel = smoothing.kernel if isinstance(smoothing.kernel, str) else "user's"
    origin = "as given" if smoothing.bandwidth else f"chosen from {source}"
    return "Smoothing", (
        f"The likelihood was smoothed to keep it bounded: {kernel} kernel, median bandwidth "
        f"{np.median(bandwidths):.3g} ({origin})."
    )


def _bounds_fact(at_bounds: tuple[str, ...]) -> tuple[str, str]:
    text = (
        f"The fit rests on {listed(at_bounds)}, a bound set by a prior. Widen the prior if "
        "you did not mean it."
    )
    return "Prior bounds", text if at_bounds else ""


def resting_on_bounds(likelihood: Likelihood, region: Region, fit: Supremum) -> list[str]:
    """Name the variables that a fit presses against a bound chosen in their prior.

    One that has no bearing on the likelihood there, as under a weight of 0, is left out.
    """
    parameters = likelihood.parameters
    if not math.isfinite(fit.log_likelihood):
        return []
    lower, upper = parameters.support
    # Zero and one are where a scale or a probability must end, whatever its prior.
    chosen = [np.isfinite(end) & (end != 0) & ((end != 1) | (lower != 0)) for end in (lower, upper)]
    found = [str(bound) for bound in fit.passed]
    if found or not np.any(chosen):
        return found
    natural = parameters.natural(fit.z, region.fixed)
    width = np.minimum(upper - lower, np.abs(natural))
    for name, variable in parameters.variables.items():
        for end, marked in zip((lower, upper), chosen, strict=True):
            resting = marked & np.isnan(region.fixed) & (np.abs(natural - end) < AT_BOUND * width)
            places = np.arange(len(natural))[variable.natural][resting[variable.natural]]
            ends = [end[i] for i in places if matters(likelihood.on(), fit.z, region.fixed, i)]
            found += [f"{name} = {v:g}" for v in np.unique(ends)]
    return found
