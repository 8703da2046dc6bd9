"""An interval for a constant effect: the shifts that the randomization test does not reject.

If an arm adds a known amount to every outcome, that can be undone. The outcomes are then the same
under every assignment, which is the null of the test.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import optimize

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.text import listed
from pymc_universal._experiments.scores import Scorer
from pymc_universal._experiments.statistic import NoDirection, Randomization, Reassigned
from pymc_universal._experiments.tolerances import BEYOND, FAR, HOPELESS, JOINT_MARGIN
from pymc_universal._likelihood.outcome import flat_values

PRECISION = 1e-6  # of an end, as a share of its distance from the centre
JOINT_PRECISION = 1e-2  # the same, where each shift takes a search
BY_MEANS = "`compare_arms` gives intervals for the differences of the arms' means."


def refusal(scorer: Scorer, is_imbalanced: bool) -> str | None:
    """Say why a constant shift cannot be bounded, if it cannot."""
    likelihood = scorer.subsets[0].likelihood
    outcome, *others = likelihood.outcomes
    name = f"`{outcome.name}`"
    if others:
        names = listed([f"`{each.name}`" for each in likelihood.outcomes])
        return f"The model observes {names}, and a shift is of one outcome. Model that one alone."
    if likelihood.ordered:
        return (
            f"{name} depends on its own earlier values, which a shift would move too. Model it "
            "without them: the model need not be right."
        )
    if outcome.values.dtype.kind != "f" or len(np.unique(outcome.values)) <= 2:
        return (
            f"{name} is a count or a category, so no treatment can add the same amount to every "
            f"outcome. {BY_MEANS} For counts so large that one could, use a Normal model."
        )
    if outcome.companions or not outcome.continuous.all():
        return (
            f"Some outcomes of {name} are censored or lie on a point mass, so it is not known what "
            "they would have been without a shift. If the model is right, `confidence_set` bounds "
            "the treatment's coefficient."
        )
    values = flat_values([outcome])
    raised = likelihood.with_values(values + FAR * np.ptp(values)).on()
    if (
        outcome.manifold
        or likelihood.support_moves
        or raised.is_impossible(raised.likelihood.parameters.base)
    ):
        return (
            f"The model bounds {name}, and a constant shift could carry it past the bound. Use a "
            f"Normal model, on a scale such as the logit. {BY_MEANS}"
        )
    if is_imbalanced:
        return (
            "Another of the model's columns differs between the arms far more than the design "
            "allows, and may have absorbed some of the effect. If it was measured after the "
            "treatment, leave it out."
        )
    return None


@dataclass(frozen=True)
class Shifts:
    """The test of any shift between two arms."""

    scorer: Scorer
    test: Randomization

    def interval(self, control: int, arm: int, alpha: float) -> tuple[float, float]:
        """Return the least and the greatest shift that are not rejected; NaN if all are."""
        scorer = self.scorer
        whole = self.test.design
        others = [each for each in range(len(whole.chances)) if each not in (control, arm)]
        # Validity: if the propensities adapted, which units are in two arms depends on how earlier
        # ones were assigned to those two. So all the shifts are tested together.
        is_joint = whole.is_adaptive and bool(others)
        kept: Any
        if is_joint:
            design, kept = whole, np.s_[:]
        else:
            # The units of any other arms stay where they are, so nothing is assumed of them.
            design, entries = whole.between(control, arm)
            kept = np.ix_(sorted((control, arm)), entries)
            alpha /= 1 + len(others)
        test = replace(self.test, design=design)
        y = flat_values(scorer.subsets[0].outcomes)
        arm_of_term = np.where(
            scorer.responds & (scorer.entry >= 0), whole.arm[whole.unit][scorer.entry], -1
        )
        arm_of = np.repeat(arm_of_term, len(y) // len(arm_of_term))

        treated, untreated = y[arm_of == arm], y[arm_of == control]
        if not (len(treated) and len(untreated)):
            return -math.inf, math.inf
        centre = float(np.median(treated) - np.median(untreated))
        deviations = np.abs(np.r_[treated - np.median(treated), untreated - np.median(untreated)])
        spread = np.median(deviations) or deviations.mean() or np.ptp(y)
        sizes = np.bincount(whole.arm, minlength=len(whole.chances))
        steps = 4 * spread / np.sqrt(np.maximum(sizes, 1))  # a few standard errors of each arm
        step = float(steps[[control, arm]].max())

        def scores(shift: float, offsets: np.ndarray | float = 0.0) -> np.ndarray:
            """Score the outcomes with a shift undone, and the other arms some steps off level."""
            moved = np.zeros(len(steps))
            moved[others] = offsets * steps[others]
            raised = np.where(arm_of >= 0, (moved - moved.min())[arm_of], 0)
            return scorer.with_values(_undone(y, arm_of, control, arm, shift) + raised)[kept]

        # A shift that cannot be tested is never rejected.
        def statistic(shift: float) -> float:
            try:
                return float(test.statistic(scores(shift))(design.arm[None])[0])
            except (NoDirection, UnsupportedModelError):
                return 0.0

        @cache
        def excess(shift: float) -> float:
            try:
                if is_joint:
                    return _least_excess(lambda at: test(scores(shift, at)), len(others), alpha)
                return test(scores(shift)).excess(alpha)
            except (NoDirection, UnsupportedModelError):
                return -1.0

        if excess(centre) > 0:
            centre = _least(statistic, centre, step)
        inside = [shift for shift in (centre, 0.0) if excess(shift) < 0]
        if not inside:
            return math.nan, math.nan
        far = FAR * float(np.ptp(y))
        end = partial(_end, excess, far=far, precision=JOINT_PRECISION if is_joint else PRECISION)
        return end(min(inside), -step), end(max(inside), step)


def _undone(y: np.ndarray, arm_of: np.ndarray, control: int, arm: int, shift: float) -> np.ndarray:
    """Put two arms' outcomes on a par, if one is shifted from the other by this much.

    `arm_of` is -1 for an outcome that the treatment does not bear on. Outcomes are only ever
    raised, so that positive ones stay so.
    """
    y = y + max(shift, 0) * (arm_of == control) + max(-shift, 0) * (arm_of == arm)
    # The fit has no effects, so any other arms are brought to the level of these two.
    level = np.where(arm_of == arm, control, arm_of)
    means = {each: y[level == each].mean() for each in np.unique(level[level >= 0])}
    for each, mean in means.items():
        y[level == each] += max(means.values()) - mean
    return y


def _least_excess(test: Callable[[np.ndarray], Reassigned], n_others: int, alpha: float) -> float:
    """Return the least evidence over the other arms' shifts, searched for from their level."""
    level = np.zeros(n_others)
    found = test(level)
    if not 0 < found.log_e_value < HOPELESS - math.log(alpha):
        return found.excess(alpha)
    simplex = np.vstack([level, 0.25 * np.eye(n_others)])
    options = {"initial_simplex": simplex, "xatol": 0.05, "fatol": JOINT_MARGIN}
    least = optimize.minimize(
        lambda at: test(at).log_e_value, level, method="Nelder-Mead", options=options
    )
    return replace(found, log_e_value=least.fun - JOINT_MARGIN).excess(alpha)


def _least(statistic: Callable[[float], float], start: float, step: float) -> float:
    """Find the shift that fits best. The statistic levels off far away, so a grid comes first."""
    distances = step * 3.0 ** np.arange(5)
    grid = start + np.r_[-distances[::-1], 0, distances]
    best = int(np.argmin([statistic(shift) for shift in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    options = {"xatol": PRECISION * step}
    return float(optimize.minimize_scalar(statistic, bounds=bounds, options=options).x)


def _end(
    excess: Callable[[float], float], start: float, step: float, far: float, precision: float
) -> float:
    """Go outward from a shift that is not rejected, to the last such shift."""
    inside = start
    while excess(outside := inside + step) < 0:
        if abs(step) > far:
            return math.copysign(math.inf, step)
        inside = outside
        step *= 2
    tolerance = precision * abs(step)
    end = optimize.brentq(excess, inside, outside, xtol=tolerance)
    if excess(end) < 0:
        end += math.copysign(tolerance, step)
    # The p-value need not fall steadily, so some shifts beyond the end are tried too.
    reach = math.copysign(max(abs(end - start), abs(step) / 2), step)
    for shift in (start + math.copysign(far, step), *(end + reach * np.array(BEYOND))):
        if (shift - end) * step > 0 and excess(shift) < 0:
            is_far = abs(shift - start) >= far * (1 - PRECISION)
            return (
                math.copysign(math.inf, step)
                if is_far
                else _end(excess, shift, reach, far, precision)
            )
    return float(end)
