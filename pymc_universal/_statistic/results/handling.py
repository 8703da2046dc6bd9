"""What was done to a model so that it could be tested."""

from dataclasses import dataclass

import numpy as np

from pymc_universal._model.null import listed
from pymc_universal._statistic.results.base import Facts
from pymc_universal._statistic.smoothing import Smoothing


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
    """

    integrated: tuple[str, ...] = ()
    summed: tuple[str, ...] = ()
    maximised: tuple[str, ...] = ()
    units: str = ""

    def facts(self) -> Facts:
        """Put it in words."""
        cost = f"{listed(self.maximised)}. That is valid, but costs power."
        return [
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
