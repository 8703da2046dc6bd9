"""Checking a density that is right up to a factor with no parameter in it.

Such a factor cancels from every ratio within one model. Then, and only then, the ratio of the
likelihoods at two points has a mean of 1 over the outcomes that are drawn at the second.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.data_checks import tolerances

#: From a point and a generator, to new outcomes for all of a variable's rows, along the first axis.
Sampler = Callable[[np.ndarray, np.random.Generator], np.ndarray]

N_DIRECTIONS = 6  # in which the point is moved
SPREAD = 0.3  # of a row's log ratio. With more, its mean would rest on rare draws.


@np.errstate(all="ignore")
def has_true_ratios(data: Subset, which: int, points: Sequence[np.ndarray], draw: Sampler) -> bool:
    """Tell whether one variable's likelihood ratios have a mean of 1 about each of some points."""
    rng, outcome = np.random.default_rng(0), data.outcomes[which]
    copies = math.ceil(tolerances.OWN_DRAWS / len(outcome))
    rows = outcome.take(np.tile(np.arange(len(outcome)), copies))
    for z in points:
        values = np.concatenate([draw(z, rng)[outcome.columns[0]] for _ in range(copies)])
        drawn = rows.with_column(rows.own, values.astype(rows.values.dtype))
        logs = partial(_by_row, data, which, drawn)
        own = logs(z)
        if not np.isfinite(own).all():
            return False
        axes = np.linalg.qr(rng.standard_normal((len(z), min(len(z), N_DIRECTIONS))))[0].T
        for axis in axes:
            step = 1e-4 * SPREAD / np.std(logs(z + 1e-4 * axis) - own)
            ratios = np.exp(logs(z + min(step, 1.0) * axis) - own)
            error = ratios.std() / math.sqrt(len(ratios))
            if not abs(ratios.mean() - 1) <= tolerances.OWN_DRAW_ERRORS * error < SPREAD:
                return False
    return True


def _by_row(data: Subset, which: int, outcome: Outcome, z: np.ndarray) -> np.ndarray:
    return data.terms_of(which, outcome, z).reshape(len(outcome), -1).sum(axis=1)
