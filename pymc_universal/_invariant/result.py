"""The result of `invariant_test`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_universal._core import evalues
from pymc_universal._core.canvas import Axes, canvas, plot_combination
from pymc_universal._core.result import Evidence, Facts
from pymc_universal._core.schema import Schema, array, by_split
from pymc_universal._core.text import estimate_fact, plural
from pymc_universal._fit.report import ASSUMES


@dataclass(frozen=True, repr=False, eq=False)
class InvariantResult(Evidence, kind="invariant_test"):
    """The result of `invariant_test`.

    Attributes
    ----------
    e_value, log_e_value, p_value : float
        The evidence against the null, its log, and ``min(1, 1 / e_value)``.
    reject : bool
        Whether the e-value reaches ``1 / alpha``.
    log_e_values : numpy.ndarray
        One entry a split, or the closed form's one value.
    estimate : dict
        The alternative's fit to all the data, for each entry that the null restricts.
    n_nuisance : int
        The null's coefficients, which were integrated out.
    n_added : int
        The columns, or the one scale, that the alternative adds; 0 if splits were used.
    random_seed : int
        Pass this to get the same splits again.
    """

    log_e_values: np.ndarray
    alpha: float
    null: str
    alternative: str
    n_nuisance: int
    n_added: int
    random_seed: int
    estimate: dict[str, float] | None = None

    guarantee = "proved"
    _schema = Schema(
        "alpha null alternative n_nuisance n_added random_seed estimate",
        log_e_values=array("split"),
    )

    def _variables(self) -> dict[str, Any]:
        return {"log_e_values": by_split(self.log_e_values)}

    @property
    def log_e_value(self) -> float:  # type: ignore[override]
        """The log of the e-value."""
        return evalues.log_mean(self.log_e_values)

    def _facts(self) -> Facts:
        splits = plural(len(self.log_e_values), "equivariant split")
        method = f"{splits}; random_seed={self.random_seed}"
        if self.n_added:
            method = f"Closed form for {plural(self.n_added, 'added parameter')}, with no split."
        return [
            *self._verdict(),
            estimate_fact(self.estimate),
            ("Null space", f"{plural(self.n_nuisance, 'free coefficient')}, whatever the priors"),
            ("Alternative", self.alternative),
            ("Method", f"Invariant test of a Gaussian linear null. {method}"),
            ASSUMES,
        ]

    def _draw(self, ax: Axes) -> Axes:
        x_label = "" if self.n_added else "split"
        ax = canvas(ax, f"Evidence against {self.null}", x_label, "log e-value")
        names = ("closed form", "") if self.n_added else ("one split", "mean e-value")
        return plot_combination(ax, self.log_e_values, self.log_e_value, self.alpha, names)
