"""The chance that each row had of each arm, and whether the arms' counts bear it out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pymc_universal._betting.bets import CHUNK, accumulate
from pymc_universal._betting.tolerances import COUNTS_E_VALUE, SUM_ERROR
from pymc_universal._core import arguments
from pymc_universal._core.columns import Label
from pymc_universal._core.text import listed, shown

SHIFTS = np.outer([1, -1], 2.0 ** np.arange(-6, 2)).reshape(-1, 1, 1)  # of an arm's log odds


def by_arm(propensity: Any) -> list[Any]:
    """List what was given for each arm, or for the one arm that stands for two."""
    return list(propensity.values()) if isinstance(propensity, Mapping) else [propensity]


def read(propensity: Mapping[Any, Any], length: int) -> np.ndarray:
    """Return the chances, of shape (n_arms, n_rows), with the arms in the dict's order."""
    by_arm = []
    for arm, given in propensity.items():
        values = arguments.floats(f"The propensity of {shown(arm)}", given)
        if values.shape not in ((), (length,)):
            raise ValueError(
                f"The propensity of {shown(arm)} must be one number, or one for each of the "
                f"{length:,} rows, but has shape {values.shape}."
            )
        if len(wrong := np.flatnonzero(~((values > 0) & (values < 1)))):
            where = f"row {wrong[0]}" if values.ndim else "every row"
            raise ValueError(
                f"The propensity of {shown(arm)} is {values.flat[wrong[0]]:g} in {where}. It must "
                "be above 0 and below 1: a row that could not have had an arm says nothing of it."
            )
        by_arm.append(np.broadcast_to(values, length))
    totals = np.sum(by_arm, axis=0)
    if len(wrong := np.flatnonzero(np.abs(totals - 1) > SUM_ERROR)):
        raise ValueError(
            f"The propensities of row {wrong[0]} add up to {totals[wrong[0]]:g}, not 1. If you "
            "have left out an arm's rows, divide the others' propensities by their sum."
        )
    return np.array(by_arm) / totals


def numbered(
    codes: np.ndarray, labels: Sequence[Label], arms: Sequence[Label], name: str
) -> np.ndarray:
    """Return each row's place among the arms that have a propensity."""
    for code, label in enumerate(labels):
        if label not in arms:
            raise ValueError(
                f"`{name}` is {label!r} in row {(codes == code).argmax()}, an unknown arm. Those "
                f"in `propensity` are {listed(list(map(repr, arms)))}."
            )
    return np.array([arms.index(label) for label in labels], dtype=int)[codes]


def check_counts(
    arm: np.ndarray, chances: np.ndarray, arms: Sequence[Label], before: np.ndarray | None = None
) -> np.ndarray:
    """Refuse counts that plainly disagree with the propensities. Return totals to go on from.

    `arm` has shape (n_rows,), and `chances` (n_arms, n_rows). The test is a mixture of likelihood
    ratios, and so holds however often it is repeated.
    """
    totals = np.zeros((len(SHIFTS) + 2, len(arms))) if before is None else before
    for start in range(0, len(arm), CHUNK):
        rows = slice(start, start + CHUNK)
        own = arm[rows] == np.arange(len(arms))[:, None]
        chance = chances[:, rows]
        logs = SHIFTS * own - np.log1p(chance * np.expm1(SHIFTS))
        steps = np.concatenate([logs, [own, chance]]).reshape(totals.size, -1)
        paths = accumulate(totals.ravel(), steps).reshape(*totals.shape, -1)
        # The largest term bounds the mixture from below.
        highest = paths[:-2].max(axis=0) - math.log(len(SHIFTS) * len(arms))
        if highest.max() > math.log(COUNTS_E_VALUE):
            which, row = np.unravel_index(highest.argmax(), highest.shape)
            seen, expected = paths[-2:, which, row]
            raise ValueError(
                f"The arms' counts disagree with `propensity`: by row {start + row:,}, "
                f"{arms[which]!r} had {seen:,.0f} rows where {expected:,.0f} were expected. Rows "
                "may have been lost, or sorted by arm, or the propensities may be wrong. Any "
                "effect could then be an artefact, so find the cause first."
            )
        totals = paths[..., -1]
    return totals.copy()
