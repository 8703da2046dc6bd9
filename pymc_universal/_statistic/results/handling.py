"""What was done to a model so that it could be tested."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pymc_universal._model.null import listed
from pymc_universal._statistic.results.base import Facts
from pymc_universal._statistic.smoothing import Smoothing

MAXIMUM = {
    "proved": "proved: the likelihood has no other peak.",
    "searched": "searched for, from many starts: the likelihood may have several peaks.",
}


class HasHandling:
    """A result that came from maximising a model's likelihood."""

    if TYPE_CHECKING:
        handling: "Handling"

    @property
    def maximum(self) -> str:
        """Whether the maximum was "proved" to be the highest, or "searched" for."""
        return self.handling.maximum

    @property
    def integrated(self) -> tuple[str, ...]:
        """The group effects that were integrated out."""
        return self.handling.integrated


@dataclass(frozen=True)
class Handling:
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
    """

    integrated: tuple[str, ...] = ()
    summed: tuple[str, ...] = ()
    maximised: tuple[str, ...] = ()
    units: str = ""
    maximum: str = ""
    lifted: tuple[str, ...] = ()
    rounded: tuple[str, ...] = ()

    def facts(self) -> Facts:
        """Put it in words."""
        cost = f"{listed(self.maximised)}. That is valid, but costs power."
        lifted = (
            f"The data press against {listed(self.lifted)}, a bound set by a prior, so the fit "
            "went past it. Consider a wider prior."
        )
        return [
            ("Maximum", MAXIMUM.get(self.maximum, "")),
            ("Prior bounds", lifted if self.lifted else ""),
            ("Rounded", listed(self.rounded)),
            ("Units", self.units),
            ("Integrated out", listed(self.integrated)),
            ("Summed out", listed(self.summed)),
            ("Maximised over", cost if self.maximised else ""),
        ]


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
