"""A test of a randomised treatment, which holds whether or not the model is right."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._betting.arms import propensities
from pymc_universal._core import arguments, docstrings
from pymc_universal._core.text import plural
from pymc_universal._experiments import derived_columns, interactions, scores, shifts
from pymc_universal._experiments.assignments import Assignment
from pymc_universal._experiments.result import RandomizationResult
from pymc_universal._experiments.statistic import NoDirection, Randomization
from pymc_universal._experiments.treatment import Treatment
from pymc_universal._model.prepare import other_data, preparation, rewriting


@docstrings.shared
def randomization_test(
    treatment: str,
    *,
    model: pm.Model | None = None,
    strata: Any = None,
    groups: Any = None,
    propensity: Any = None,
    adaptive: bool = True,
    draws: int = 999,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
) -> RandomizationResult:
    """Test whether a randomised treatment had any effect, by assigning it again.

    The model supplies the statistic: the studentised score of every parameter through which the
    treatment enters, interactions included. The randomisation alone supplies the guarantee. If the
    treatment changed no outcome, the test rejects with probability at most `alpha`, however wrong
    the model is.

    Parameters
    ----------
    treatment : str
        The name of a `pm.Data`, or of a Bambi model's column. Each of its values is an arm. All
        that depends on the treatment should be computed from it inside the model. A product with
        another of the model's columns is recognised if it was computed beforehand.
    {model}
    strata : array_like or str, optional
        The blocks within which the treatment was assigned: a label for each row, or the name of a
        `pm.Data` or a column.
    groups : array_like or str, optional
        The clusters that were assigned whole, given in the same way.
    propensity : float, array_like or dict, optional
        If each unit was assigned on its own: a dict from each arm to its chance, which may be one
        for each row. For two numbered arms, the chance of the larger is enough. By default the
        counts are held fixed, which is also right if every unit of a stratum had the same chances.
    adaptive : bool, default True
        Whether propensities that are given for each row may have followed earlier arms or
        outcomes, as a bandit's do. They then cannot be used to assign the treatment again, and the
        test is a martingale's e-value. Pass False only if they were all fixed before the first
        arm was drawn, which gives more power.
    draws : int, default 999
        The assignments to draw. If there are no more than this, all are used.
    {potentials, integrate, alpha, random_seed, progressbar}

    Returns
    -------
    RandomizationResult
        The p-value, an e-value and the decision. `interval()` bounds a constant effect.

    See Also
    --------
    compare_arms : Intervals for the effects, which may be watched as the rows arrive.

    References
    ----------
    Fisher (1935). "The Design of Experiments".

    Examples
    --------
    These counts vary far more than a Poisson law allows, and the treatment is a coin flip.

    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> rng = np.random.default_rng(0)
    >>> days, coin = rng.geometric(0.02, 150), rng.integers(2, size=150)
    >>> with pm.Model():
    ...     rate = pm.math.exp(pm.Normal("a", 3) + pm.Normal("b") * pm.Data("treated", coin))
    ...     _ = pm.Poisson("days", rate, observed=days)
    ...     result = pu.randomization_test("treated", random_seed=1)
    >>> result.reject
    False
    """
    alpha = arguments.proportion("alpha", alpha)
    draws = arguments.count("draws", draws)
    seed = arguments.seed(random_seed)
    model = rewriting.model_in_use(model)
    if not isinstance(name := getattr(treatment, "name", treatment), str):
        raise TypeError("`treatment` must be the name of a `pm.Data` or of a Bambi model's column.")
    if isinstance(strata, str):
        strata = other_data.column(model, "strata", strata)
    if isinstance(groups, str):
        groups = other_data.column(model, "groups", groups)
    adaptive = arguments.flag("adaptive", adaptive)
    described = [strata, groups, *propensities.by_arm(propensity)]
    lengths = [len(each) for each in described if isinstance(each, Sized) and np.iterable(each)]
    given = Treatment.read(name, other_data.column(model, "treatment", name), lengths)
    design = Assignment.read(given.arm, given.arms, strata, groups, propensity, adaptive)
    options = preparation.Options("auto", None, potentials, integrate, predicts_rows=True)
    arrays = other_data.covariates(model, without=name)
    precomputed = interactions.find(design, arrays)

    def read(assigned: np.ndarray) -> preparation.PreparedModel:
        data = {name: given.under(assigned)} | interactions.under(precomputed, arrays, assigned)
        return other_data.prepared(model, data, options)

    scorer, by_entry, covariates = scores.by_entry(read, len(given.arm), len(given.arms))
    covariates = _varying_by_unit(design, covariates)
    if derived_columns.any_follows(design, covariates):
        raise _derived_column(name, f"follows from `{name}`")
    test = Randomization(design, draws, seed, scorer.may_redescend)
    try:
        found = test(by_entry, progressbar)
    except NoDirection:
        raise ValueError(
            f"Reassigning `{name}` changes nothing that the model can see. It must enter the "
            "likelihood through a parameter, and vary within the strata."
        ) from None
    # A column that merely differs between the arms may be part of the outcome, as a follow-up time
    # is, and is then no reason to withhold a rejection. But it may have absorbed the effect.
    is_imbalanced = derived_columns.any_imbalanced(design, covariates)
    if found.p_value > alpha and is_imbalanced:
        raise _derived_column(name, "differs between the arms far more than the design allows")
    assumptions = str(design)
    if precomputed:
        count = plural(len(precomputed), "precomputed interaction")
        assumptions += f"; {count} with {name}, computed again for each assignment"
    refusal = shifts.refusal(scorer, is_imbalanced)
    return RandomizationResult(
        p_value=found.p_value,
        log_e_value=found.log_e_value,
        statistic=found.observed,
        simulated=found.values if test.is_enumerated else found.values[1:],
        degrees_of_freedom=found.size,
        is_enumerated=test.is_enumerated,
        treatment=name,
        design=assumptions,
        alpha=alpha,
        random_seed=seed,
        arms=tuple(given.arms),
        no_interval=refusal,
        _shifts=None if refusal else shifts.Shifts(scorer, test),
    )


def _varying_by_unit(design: Assignment, covariates: np.ndarray) -> np.ndarray:
    """Keep one entry of each unit, and the distinct columns that vary."""
    by_unit = covariates[np.unique(design.unit, return_index=True)[1]]
    varying = by_unit[:, np.ptp(by_unit, axis=0) > 0]
    distinct = {column.tobytes(): j for j, column in enumerate(varying.T)}
    return varying[:, list(distinct.values())]


def _derived_column(name: str, finding: str) -> ValueError:
    return ValueError(
        f"Another of the model's columns {finding}. If it is an interaction or a recoding, compute "
        f"it from `{name}` inside the model, so that it changes with each new assignment. If it "
        "was measured after the treatment, leave it out. If it names clusters that were assigned "
        "whole, pass it as `groups`. If it set the chances of the arms, pass `strata` or "
        "`propensity`."
    )
