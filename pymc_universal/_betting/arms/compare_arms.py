"""The effects of randomised arms, with the right to stop at any time."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_universal._betting import inputs
from pymc_universal._betting.arms import contrasts, predictions, propensities
from pymc_universal._betting.arms.predictions import Predictor
from pymc_universal._betting.arms.result import ArmComparison
from pymc_universal._betting.bets import Bettor
from pymc_universal._betting.families import Family
from pymc_universal._core import arguments, columns, docstrings, ordering
from pymc_universal._core.columns import Label
from pymc_universal._core.streams import Stream
from pymc_universal._core.text import listed, shown

#: Each contrast's value where there is no effect.
CONTRASTS = {"difference": 0.0, "ratio": 1.0}
MAX_ARMS = 50


@docstrings.shared
def compare_arms(
    outcome: ArrayLike,
    arm: ArrayLike,
    *,
    control: Any,
    propensity: Mapping[Any, Any],
    family: Family,
    covariates: Any = None,
    contrast: str = "difference",
    better: str = "higher",
    resume: ArmComparison | None = None,
    alpha: float = 0.05,
) -> ArmComparison:
    """Compare randomised arms with a control after every row.

    With probability at least ``1 - alpha``, every interval of every arm holds that arm's effect.
    That rests on the randomisation and on `family`, and on no model. The outcomes may drift, so
    long as the arms share the drift and the effects stay the same.

    Parameters
    ----------
    outcome : array_like
        The outcomes, in order of arrival.
    arm : array_like
        Each row's arm: strings, categories, booleans or numbers.
    control : label
        The arm with which the others are compared.
    propensity : dict
        From each arm to its chance of being drawn: one number, or one for each row. The chances
        may depend on earlier rows, as in a bandit.
    {family}
        It must hold for each arm.
    covariates : DataFrame, dict or array_like, optional
        Columns that were known before the arm was drawn. They narrow the intervals by as much as
        they predict the outcome.
    contrast : {"difference", "ratio"}, default "difference"
        An arm's mean less the control's, or over it. A ratio needs outcomes that are not negative.
    better : {"higher", "lower"}, default "higher"
        Which outcomes make an arm the `best`.
    {stream_resume, sequence_alpha}

    Returns
    -------
    ArmComparison
        It has `interval(arm)`, `reject` by arm, `best`, and the paths.

    Raises
    ------
    ValueError
        If the arms' counts plainly disagree with `propensity`.

    See Also
    --------
    randomization_test : A test at one fixed sample size, with a model as the statistic.

    References
    ----------
    Waudby-Smith, Wu, Ramdas, Karampatziakis and Mineiro (2024). "Anytime-valid off-policy
    inference for contextual bandits". ACM/IMS Journal of Data Science.

    Examples
    --------
    >>> import numpy as np, pymc_universal as pu
    >>> rng = np.random.default_rng(0)
    >>> page = rng.choice(["old", "new"], 4000)
    >>> bought = rng.random(4000) < np.where(page == "new", 0.2, 0.1)
    >>> halves, unit = {"old": 0.5, "new": 0.5}, pu.Bounded(0, 1)
    >>> result = pu.compare_arms(bought, page, control="old", propensity=halves, family=unit)
    >>> result.reject, result.best
    ({'new': True}, 'new')
    """
    y = inputs.sample(outcome, family, "outcome", may_be_empty=resume is not None)
    arms = _arms(propensity, control, resume)
    number = propensities.numbered(*columns.codes("arm", arm, len(y)), arms, "arm")
    by_label = {columns.label(key): value for key, value in propensity.items()}
    chances = propensities.read({each: by_label[each] for each in arms}, len(y))
    null = arguments.choice("contrast", contrast, CONTRASTS)
    arguments.choice("better", better, ("higher", "lower"))
    if contrast == "ratio" and (y < 0).any():
        raise ValueError(
            f"`outcome` is negative in row {(y < 0).argmax()}, so a ratio of means has no meaning. "
            "Compare the differences."
        )
    given = () if covariates is None else tuple(sorted(columns.table("covariates", covariates)))
    settings = {"arms": arms, "contrast": contrast, "better": better, "covariates": given}
    stream = Stream.of(resume, inputs.settings_of("compare_arms", alpha, family) | settings)
    x, names = predictions.design(covariates, len(y), stream.settings.get("columns", ()))
    new = slice(stream.n_old(y, "outcome"), None)
    y = y[new]
    number = number[new]
    chances = chances[:, new]
    x = x[new]
    if len(y) and ordering.is_sorted(y):
        raise ValueError(ordering.refusal("outcome"))
    in_arms = {f"the arm {label!r}": 1.0 * (number == i) for i, label in enumerate(arms)}
    predictions.check_earlier(x, names, {"the outcome": y, **in_arms})

    arrays = dict(stream.arrays)
    arrays["counts"] = propensities.check_counts(number, chances, arms, arrays.get("counts"))
    predictor = Predictor(arrays, len(arms), len(names))
    pairs = _Pairs(contrasts.bettor(family, contrast), null, arrays, len(arms), alpha)
    with np.errstate(all="ignore"):
        for rows, predicted in predictor.blocks(y, number, chances, x, stream.count):
            pairs.take(y[rows], number[rows], chances[:, rows], predicted)
        lower, below, log_e_values = pairs.paths()
        means = predictor.means
        if contrast == "ratio":
            upper = 1 / below
            estimates = means[1:] / means[0]
        else:
            upper = -below
            estimates = means[1:] - means[0]
    lower, upper = np.where(lower > upper, np.nan, [lower, upper + 0.0])
    if resume is not None:
        lower = np.vstack([resume.lower, lower])
        upper = np.vstack([resume.upper, upper])
        log_e_values = np.vstack([resume.log_e_values, log_e_values])
    stream = stream.after(y, arrays | predictor.arrays | pairs.arrays)
    return ArmComparison(
        control=arms[0],
        arms=arms[1:],
        contrast=contrast,
        lower=lower,
        upper=upper,
        log_e_values=log_e_values,
        estimates=estimates,
        best=pairs.best(arms, better),
        alpha=stream.settings["alpha"],
        family=str(family),
        stream=replace(stream, settings=stream.settings | {"columns": tuple(names)}),
    )


def _arms(propensity: Any, control: Any, resume: Any) -> tuple[Label, ...]:
    """List the arms, with the control first."""
    if not isinstance(propensity, Mapping):
        raise TypeError(
            '`propensity` must be a dict from each arm to its chance, such as `{"A": 0.5, "B": '
            f"0.5}}`, not {shown(propensity)}."
        )
    arms = [columns.label(each) for each in propensity]
    control = columns.label(control)
    if not 2 <= len(arms) <= MAX_ARMS:
        raise ValueError(f"`propensity` must have from 2 to {MAX_ARMS} arms, not {len(arms)}.")
    if control not in arms:
        raise ValueError(
            f"`control` is {control!r}, an unknown arm. Those in `propensity` are "
            f"{listed(list(map(repr, arms)))}."
        )
    others = [each for each in arms if each != control]
    if isinstance(resume, ArmComparison) and set(resume.arms) == set(others):
        others = list(resume.arms)
    return arms[arms.index(control)], *others


class _Pairs:
    """Bets that each arm is above each other. Those on the control give the intervals.

    Each has alpha over twice the number of comparisons. That covers `best` too, which can be wrong
    only if some arm wins its bet against one that is no worse.
    """

    def __init__(
        self,
        bettor: Bettor,
        null: float,
        arrays: Mapping[str, np.ndarray],
        count: int,
        alpha: float,
    ) -> None:
        self.bettor = bettor
        self.null = null
        self.count = count
        self.level = math.log(2 * (count - 1) / alpha)
        empty = {
            "states": np.tile(bettor.start(), (count, count, 1)),
            "bounds": np.full((count, count), bettor.lowest),
            "is_above": np.zeros((count, count), dtype=bool),
        }
        self.arrays = {name: arrays.get(name, array).copy() for name, array in empty.items()}
        self._blocks = [np.zeros((3, 0, count - 1))]

    def take(
        self, y: np.ndarray, arm: np.ndarray, chances: np.ndarray, predicted: predictions.Predicted
    ) -> None:
        """Bet on a block. `chances` has shape (n_arms, n_rows), and the others (n_rows,)."""
        states, bounds, is_above = (self.arrays[name] for name in ("states", "bounds", "is_above"))
        block = np.full((3, len(y), self.count - 1), -np.inf)
        for high, low in itertools.permutations(range(self.count), 2):
            rows: Any = contrasts.Rows.of(y, arm, chances, predicted, [high, low])
            found = self.bettor.after(states[high, low], rows)
            logs = self.bettor.log_wealth(found, self.null)
            states[high, low] = found[:, -1]
            is_above[high, low] |= logs.max() >= self.level
            if 0 in (high, low):
                lower = self.bettor.lower_bounds(found, bounds[high, low], self.level)
                path = np.maximum.accumulate(lower)
                column = max(high, low) - 1
                bounds[high, low] = path[-1]
                block[0 if low == 0 else 1, :, column] = path
                block[2, :, column] = np.maximum(block[2, :, column], logs - math.log(2))
        self._blocks.append(block)

    def paths(self) -> np.ndarray:
        """Return each arm's bound over the control, the control's over it, and log e.

        The shape is (3, n_rows, n_arms - 1).
        """
        return np.concatenate(self._blocks, axis=1)

    def best(self, arms: Sequence[Label], better: str) -> Label | None:
        """Return the one arm that has beaten every other, if there is one."""
        wins = self.arrays["is_above"].sum(axis=1 if better == "higher" else 0)
        winners = np.flatnonzero(wins == self.count - 1)
        return arms[winners[0]] if len(winners) == 1 else None
