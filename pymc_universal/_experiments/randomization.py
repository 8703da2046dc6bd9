"""A test of a randomised treatment, which holds whether or not the model is right."""

import math
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
import pymc as pm
from scipy import linalg
from scipy.special import logsumexp

from pymc_universal._betting.arms import propensities
from pymc_universal._core import arguments, docstrings, evalues
from pymc_universal._core.parallel import tracked
from pymc_universal._core.seeds import TRIALS, seeded_rng
from pymc_universal._core.text import plural
from pymc_universal._experiments import derived_columns, interactions, scores
from pymc_universal._experiments.adaptive import log_e_value
from pymc_universal._experiments.assignments import Assignment
from pymc_universal._experiments.result import RandomizationResult
from pymc_universal._experiments.tolerances import TIE
from pymc_universal._experiments.treatment import Treatment
from pymc_universal._model.prepare import other_data, preparation, rewriting

#: A direction bears on the treatment if the assignment accounts for this share of its variance.
LEAST_SHARE = 1e-3
#: The share of a direction's variance under the design that is kept when it is studentised.
SHRINKAGE = 0.1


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
        The p-value, an e-value and the decision.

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

    by_entry, covariates = scores.by_entry(read, len(given.arm), len(given.arms))
    covariates = _varying_by_unit(design, covariates)
    if derived_columns.any_follows(design, covariates):
        raise _derived_column(name, f"follows from `{name}`")
    statistic = _Statistic(name, design, by_entry)
    observed = float(statistic(design.arm[None])[0])
    is_enumerated = not design.is_adaptive and design.log_count < math.log(draws + 1.5)
    if design.is_adaptive:
        # Validity: the real propensities depend on the arms, so they must not scale the bets.
        even = _Statistic(name, design.with_even_chances(), by_entry)
        log_e = log_e_value(design, even.parts)
        p_value = evalues.p_value(log_e)
        simulated = np.zeros(0)
    elif is_enumerated:
        assignments, weights = design.every()
        simulated = statistic(assignments)
        p_value, log_e = _evidence(observed, simulated, weights)
    else:
        batches = enumerate(design.drawn(draws, seeded_rng(seed, TRIALS)), 1)
        total = math.ceil(draws / design.batch_size)
        shown = tracked(batches, lambda pair: pair[0], total, progressbar, "Assigning again")
        simulated = np.concatenate([statistic(batch) for _, batch in shown])
        weights = np.full(draws + 1, 1 / (draws + 1))
        p_value, log_e = _evidence(observed, np.r_[observed, simulated], weights)
    # A column that merely differs between the arms may be part of the outcome, as a follow-up time
    # is, and is then no reason to withhold a rejection. But it may have absorbed the effect.
    if p_value > alpha and derived_columns.any_imbalanced(design, covariates):
        raise _derived_column(name, "differs between the arms far more than the design allows")
    assumptions = str(design)
    if precomputed:
        count = plural(len(precomputed), "precomputed interaction")
        assumptions += f"; {count} with {name}, computed again for each assignment"
    return RandomizationResult(
        p_value=p_value,
        log_e_value=log_e,
        statistic=observed,
        simulated=simulated,
        degrees_of_freedom=statistic.size,
        is_enumerated=bool(is_enumerated),
        treatment=name,
        design=assumptions,
        alpha=alpha,
        random_seed=seed,
    )


def _evidence(observed: float, values: np.ndarray, chances: np.ndarray) -> tuple[float, float]:
    """Return the p-value and the log e-value, from statistics among which is the real one."""
    p_value = math.fsum(chances[values >= observed * (1 - TIE) - TIE])
    # Half of a score statistic stands for the log of a likelihood ratio.
    log_e = observed / 2 - float(logsumexp(values / 2, b=chances))
    return min(round(p_value, 15), 1.0), log_e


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


class _Statistic:
    """The studentised score statistic of any assignments, of shape (n_assignments, n_units)."""

    def __init__(self, name: str, design: Assignment, by_entry: np.ndarray) -> None:
        by_unit = np.zeros((len(by_entry), len(design.arm), by_entry.shape[2]))
        np.add.at(by_unit.swapaxes(0, 1), design.unit, by_entry.swapaxes(0, 1))
        parts = design.centred(by_unit)

        def variance(values: np.ndarray) -> np.ndarray:
            weighted = (values * np.sqrt(design.chances)[..., None]).reshape(-1, values.shape[2])
            return weighted.T @ weighted

        whole = variance(by_unit)
        whole += np.diag(1e-9 * np.diag(whole) + 1e-12 * whole.max() + 1e-300)
        shares, axes = linalg.eigh(variance(parts), whole)
        kept = shares > max(LEAST_SHARE * shares.max(), 1e-10)
        if not kept.any():
            raise ValueError(
                f"Reassigning `{name}` changes nothing that the model can see. It must enter the "
                "likelihood through a parameter, and vary within the strata."
            )
        #: Shape (n_arms, n_units, n_directions). The sum has unit variance under the design.
        self.parts = parts @ axes[:, kept] / np.sqrt(shares[kept])
        self.size = int(kept.sum())

    def __call__(self, assignments: np.ndarray) -> np.ndarray:
        found = []
        units = np.arange(assignments.shape[1])
        for some in np.array_split(assignments, min(self.size, len(assignments))):
            parts = self.parts[some, units]
            totals = parts.sum(axis=1)[..., None]
            variances = (1 - SHRINKAGE) * parts.mT @ parts + SHRINKAGE * np.eye(self.size)
            found.append((totals * np.linalg.solve(variances, totals)).sum(axis=(1, 2)))
        return np.concatenate(found)
