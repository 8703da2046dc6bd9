"""Which rows are held out of the fit, and the threshold that their scores set."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_universal._core.text import coverage
from pymc_universal._prediction.tolerances import WHOLE_NUMBER

#: By default half of the rows calibrate. Past this many, more would gain next to nothing, and the
#: share falls towards `SHARE_OF_MANY`.
ENOUGH_TO_CALIBRATE, SHARE_OF_MANY = 2_000, 0.2
#: The rows or groups that are always left for the fit.
FEWEST_TO_FIT = 3
#: The largest default share of rows, and the usual share of groups with several rows: each such
#: group narrows the sets by more if it is held out than if it is fitted.
MOST_HELD_OUT = 0.75


def conformal_threshold(
    held_out: np.ndarray, alpha: float, group: np.ndarray | None = None
) -> float:
    """Return the score that an exchangeable row exceeds with probability at most `alpha`.

    `held_out` has the calibration rows' scores, of shape (n_rows,). If each row's `group` is given,
    the new row is from a new group. Each group then has a weight of 1, which its rows share.
    """
    scores = np.where(np.isnan(held_out), np.inf, held_out)
    weights = np.ones(len(scores)) if group is None else 1 / np.bincount(group)[group]
    order = np.argsort(-scores)
    # Validity: the new row, or its whole group, is counted as lying above every score.
    weight_above = 1 + np.cumsum(weights[order]) - weights[order]
    is_allowed = weight_above <= alpha * (round(weights.sum()) + 1) + WHOLE_NUMBER
    return float(scores[order][is_allowed][-1]) if is_allowed.any() else math.inf


@dataclass(frozen=True)
class Holdout:
    """The rule for how many units are held out. A unit is a row, or a whole group.

    Attributes
    ----------
    share : float or None
        The user's `calibration`.
    has_clusters : bool
        Whether some group has several rows.
    """

    alpha: float
    share: float | None
    is_by_group: bool
    has_clusters: bool

    @property
    def needed(self) -> int:
        """The fewest held-out units with which a set leaves anything out."""
        return max(math.ceil(1 / self.alpha - WHOLE_NUMBER) - 1, 1)

    def size(self, n_units: int) -> int:
        """Count the units to hold out of so many."""
        if self.share is not None:
            size = round(self.share * n_units)
        elif self.is_by_group:
            size = int(MOST_HELD_OUT * n_units) if self.has_clusters else n_units // 2
            size = max(size, self.needed)
        else:
            usual = min(n_units // 2, max(ENOUGH_TO_CALIBRATE, round(SHARE_OF_MANY * n_units)))
            size = min(max(usual, self.needed), int(MOST_HELD_OUT * n_units))
        return max(min(size, n_units - FEWEST_TO_FIT), 0)

    def draw(self, unit: np.ndarray, level: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Mark the rows to hold out, given each one's unit and level. All are (n_rows,)."""
        order = rng.permutation(unit.max() + 1)
        stratum = np.zeros(len(order), int)
        stratum[unit] = level
        if (stratum[unit] != level).any():
            stratum[:] = 0  # Some group has rows of several levels.
        is_held_out = np.zeros(len(order), bool)
        for _, members in pd.Series(order).groupby(stratum[order]):
            size = self.size(len(members))
            # A level that is too small to calibrate still helps the fit.
            is_held_out[members.to_numpy()[: size if size >= self.needed else 0]] = True
        return is_held_out[unit]

    def check(self, unit: np.ndarray, is_held_out: np.ndarray, where: str) -> None:
        """Refuse rows of which too few units are held out, and say how many it would take."""
        n_held_out = len(np.unique(unit[is_held_out]))
        if n_held_out >= self.needed:
            return
        n_units = len(np.unique(unit))
        noun = "groups" if self.is_by_group else "rows"
        enough = self.needed + FEWEST_TO_FIT
        if self.share is not None or not self.is_by_group:
            rounded_up = 0 if self.share is None else 0.5
            by_share = (self.needed - rounded_up) / (self.share or MOST_HELD_OUT)
            enough = max(enough, math.ceil(by_share))
            enough += self.size(enough) < self.needed
        size = self.size(n_units)
        if size >= self.needed:  # The groups were drawn without regard to this level.
            size = n_held_out
            enough = math.ceil(self.needed * n_units / max(size, 1))
        remedy = f"Add {noun}"
        if size:
            remedy += f", or pass `alpha={math.ceil(1000 / (size + 1)) / 1000:g}` or more"
        if n_units - FEWEST_TO_FIT >= self.needed:
            remedy += ", or a larger `calibration`"
        raise ValueError(
            f"Too few {noun}{where}: a {coverage(self.alpha)} set needs {enough:,}, so that at "
            f"least {self.needed:,} can be held out of the fit, and the model's data have "
            f"{n_units:,}. {remedy}."
        )
