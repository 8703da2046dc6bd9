"""A test of a randomised treatment, which holds whether or not the model is right."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import linalg
from scipy.special import logsumexp

from pymc_universal._core import arguments, columns, docstrings
from pymc_universal._core.columns import Label
from pymc_universal._core.parallel import tracked
from pymc_universal._core.seeds import TRIALS, seeded_rng
from pymc_universal._experiments import scores
from pymc_universal._experiments.assignments import Assignment
from pymc_universal._experiments.randomization_result import RandomizationResult
from pymc_universal._model import other_data, preparation, rewriting

MAX_ARMS = 20
#: A direction bears on the treatment if the assignment accounts for this share of its variance.
LEAST_SHARE = 1e-3
#: The share of a direction's variance under the design that is kept when it is studentised.
STEADYING = 0.1
TIE = 1e-9  # Validity: a statistic within this share of the observed one counts as being as large.


@docstrings.shared
def randomization_test(
    treatment: str,
    *,
    model: pm.Model | None = None,
    strata: Any = None,
    groups: Any = None,
    propensity: Any = None,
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
        that depends on the treatment must be computed from it inside the model.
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
    alpha, draws = arguments.proportion("alpha", alpha), arguments.count("draws", draws)
    seed, model = arguments.seed(random_seed), rewriting.model_in_use(model)
    if not isinstance(name := getattr(treatment, "name", treatment), str):
        raise TypeError("`treatment` must be the name of a `pm.Data` or of a Bambi model's column.")
    given = other_data.column(model, "treatment", name)
    arm, arms = _arms(name, given)
    strata, groups = (
        other_data.column(model, argument, value) if isinstance(value, str) else value
        for argument, value in (("strata", strata), ("groups", groups))
    )
    design = Assignment.read(arm, arms, strata, groups, propensity)
    options = preparation.Options("auto", None, potentials, integrate, predicts_rows=True)
    examples = np.unique(arm, return_index=True)[1]

    def read(assigned: np.ndarray) -> preparation.PreparedModel:
        values = given.take(examples[assigned], axis=0)
        values = values.set_axis(given.index) if isinstance(values, pd.Series) else values
        return other_data.prepared(model, {name: values}, options)

    by_entry, likelihood, entry = scores.by_entry(read, len(arm), len(arms))
    _check_covariates(name, design, scores.covariates(likelihood, entry))
    statistic = _Statistic(name, design, by_entry)
    observed = float(statistic(design.arm[None])[0])
    if is_enumerated := design.log_count < math.log(draws + 1.5):
        assignments, weights = design.every()
        simulated = statistic(assignments)
        values = simulated
    else:
        batches = enumerate(design.drawn(draws, seeded_rng(seed, TRIALS)), 1)
        total = math.ceil(draws / design.batch_size)
        shown = tracked(batches, lambda pair: pair[0], total, progressbar, "Assigning again")
        simulated = np.concatenate([statistic(batch) for _, batch in shown])
        values, weights = np.r_[observed, simulated], np.full(draws + 1, 1 / (draws + 1))
    return RandomizationResult(
        p_value=min(round(math.fsum(weights[values >= observed * (1 - TIE) - TIE]), 15), 1.0),
        # Half of a score statistic stands for the log of a likelihood ratio.
        log_e_value=observed / 2 - float(logsumexp(values / 2, b=weights)),
        statistic=observed,
        simulated=simulated,
        degrees_of_freedom=statistic.size,
        is_enumerated=bool(is_enumerated),
        treatment=name,
        design=str(design),
        alpha=alpha,
        random_seed=seed,
    )


def _arms(name: str, given: Any) -> tuple[np.ndarray, list[Label]]:
    """Number the treatment's values in their own order, which owes nothing to the assignment."""
    if np.ndim(given) > 1:
        lines, arm = np.unique(np.reshape(given, (len(given), -1)), axis=0, return_inverse=True)
        arms = [
            columns.label(line[0] if len(line) == 1 else tuple(line.tolist())) for line in lines
        ]
    else:
        arm, distinct = pd.factorize(columns.series(name, given), sort=True)
        arms = list(map(columns.label, distinct))
    if not 2 <= len(arms) <= MAX_ARMS:
        raise ValueError(
            f"`{name}` takes {len(arms):,} values, but a treatment must have from 2 to {MAX_ARMS} "
            "arms. Name the data that hold the arms alone."
        )
    return arm.ravel(), arms


def _check_covariates(
    name: str, design: Assignment, covariates: list[tuple[np.ndarray, np.ndarray]]
) -> None:
    """Refuse a column that would have been different under another assignment."""
    for values, entry in covariates:
        column = np.zeros(len(design.arm))
        column[design.unit[entry]] = np.nan_to_num(values)
        if design.explains(column, len(covariates)):
            raise ValueError(
                f"Another of the model's columns follows from `{name}`. If it is an interaction or "
                f"a recoding, compute it from `{name}` inside the model, so that it changes with "
                "each new assignment. If it names clusters that were assigned whole, pass it as "
                "`groups`."
            )


class _Statistic:
    """The studentised score statistic of any assignments."""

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
        #: By arm, unit and direction. Their sum has unit variance in each, under the design.
        self.parts = parts @ axes[:, kept] / np.sqrt(shares[kept])
        self.size = int(kept.sum())

    def __call__(self, assignments: np.ndarray) -> np.ndarray:
        found, units = [], np.arange(assignments.shape[1])
        for some in np.array_split(assignments, min(self.size, len(assignments))):
            parts = self.parts[some, units]
            totals = parts.sum(axis=1)[..., None]
            variances = (1 - STEADYING) * parts.mT @ parts + STEADYING * np.eye(self.size)
            found.append((totals * np.linalg.solve(variances, totals)).sum(axis=(1, 2)))
        return np.concatenate(found)
