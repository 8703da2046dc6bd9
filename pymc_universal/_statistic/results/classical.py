"""The results of `invariant_test` and `monte_carlo_lrt`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from pymc_universal._numerics import evalues
from pymc_universal._statistic.results.base import Evidence, Facts, Result, decision, plural

EXACT = {
    "point": "Exact: the null is one distribution.",
    "pivot": "Exact: the statistic has the same law under every member of this "
    "Gaussian linear null.",
    "bootstrap": "None. This is the parametric bootstrap: it draws from the null's "
    "best fit, and its "
    "error rate may exceed α. `split_lrt` has a guarantee for this null.",
}


@dataclass(frozen=True, repr=False, eq=False)
class InvariantResult(Evidence):
    """The result of `invariant_test`.

    Attributes
    ----------
    e_value, log_e_value, p_value, reject
        As for `split_lrt`.
    log_e_values : numpy.ndarray
        One entry a split, or the closed form's one value.
    n_nuisance : int
        The null's coefficients, which were integrated out.
    n_added : int
        The columns that the alternative adds; 0 if it is not linear, and splits were used.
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

    @property
    def log_e_value(self) -> float:  # type: ignore[override]
        """The log of the e-value."""
        return evalues.log_mean(self.log_e_values)

    def summary(self) -> pd.DataFrame:
        """Return the e-value, the p-value and the decision as a table of one row."""
        return pd.DataFrame([self._figures()], index=[self.null])

    def _headline(self) -> str:
        return "Invariant test of a Gaussian linear null"

    def _facts(self) -> Facts:
        splits = plural(len(self.log_e_values), "equivariant split")
        method = (
            f"Closed form for {plural(self.n_added, 'added column')}, with no split."
            if self.n_added
            else f"{splits}; random_seed={self.random_seed}"
        )
        return [
            ("Null", self.null),
            ("Null space", f"{plural(self.n_nuisance, 'free coefficient')}, whatever the priors"),
            ("Alternative", self.alternative),
            *self._verdict(),
            ("Method", method),
        ]


@dataclass(frozen=True, repr=False, eq=False)
class MonteCarloResult(Result):
    """The result of `monte_carlo_lrt`.

    Attributes
    ----------
    p_value : float
        One more than the simulated statistics that reach the observed one, over one more than their
        number.
    reject : bool
        Whether that is at most `alpha`.
    exact : bool
        Whether the error rate is guaranteed. If not, this is the parametric bootstrap.
    statistic : float
        Twice the log of the likelihood ratio.
    simulated : numpy.ndarray
        The same for each data set drawn from the null.
    random_seed : int
        Pass this to get the same result again.
    """

    _axis: ClassVar[str] = "draw"

    statistic: float
    simulated: np.ndarray
    alpha: float
    null: str
    basis: str
    random_seed: int

    @property
    def exact(self) -> bool:
        """Whether the error rate is guaranteed."""
        return self.basis != "bootstrap"

    @property
    def p_value(self) -> float:
        """The Monte Carlo p-value. Ties within the optimiser's error count against rejecting."""
        return float(1 + (~(self.simulated < self.statistic - 1e-3)).sum()) / (
            1 + len(self.simulated)
        )

    @property
    def reject(self) -> bool:
        """Whether the p-value is at most `alpha`."""
        return self.p_value <= self.alpha

    def summary(self) -> pd.DataFrame:
        """Return the statistic, the p-value and the decision as a table of one row."""
        names = ("statistic", "p_value", "reject", "exact", "alpha")
        return pd.DataFrame([{name: getattr(self, name) for name in names}], index=[self.null])

    def _headline(self) -> str:
        kind = "Exact Monte Carlo" if self.exact else "Parametric bootstrap"
        return f"{kind} likelihood-ratio test" + ", with no guarantee" * (not self.exact)

    def _facts(self) -> Facts:
        return [
            ("Null", self.null),
            ("Statistic", f"{self.statistic:.4g}"),
            ("p-value", f"{self.p_value:.3g}"),
            decision(self.reject, self.alpha),
            ("Guarantee", EXACT[self.basis]),
            ("Draws", f"{len(self.simulated):,}; random_seed={self.random_seed}"),
        ]
