"""Which of several models the data rule out."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pymc_universal._check.check_model import check_model
from pymc_universal._core import arguments, docstrings, evalues
from pymc_universal._core.canvas import Axes, plot_bars
from pymc_universal._core.errors import NullFitError, UnsupportedModelError
from pymc_universal._core.guarantees import Guarantee, weakest
from pymc_universal._core.result import Facts, Result
from pymc_universal._core.schema import Labelled, Schema, array
from pymc_universal._core.text import from_log, listed
from pymc_universal._model.prepare import hypothesis, preparation, rewriting
from pymc_universal._universal.universal_test import universal_test

MAX_MODELS = 12  # since each is tested against every other
DRAWN = 10  # times the threshold, at which a bar is cut so that the others still show


@dataclass(frozen=True, repr=False, eq=False)
class ModelComparison(Result, kind="model_comparison"):
    """The result of `compare`.

    Attributes
    ----------
    retained : list
        The names of the models that are not ruled out. It is empty if all of them are.
    e_values : dict
        The evidence against each model.
    names : tuple
        All the names, in the order given.
    log_e_values : numpy.ndarray
        The evidence against the model of each row from that of each column. The diagonal has the
        model's own check.
    advice : tuple of str
        What each model's check says to change, if it rejects.
    skipped : tuple of str
        The tests that could not be made, and why. Each counts as no evidence.
    alpha : float
        A bound on the chance that a given true model is ruled out.
    random_seed : int
        Pass this to get the same result again.
    """

    names: tuple[Hashable, ...]
    log_e_values: np.ndarray
    advice: tuple[str, ...]
    skipped: tuple[str, ...]
    alpha: float
    random_seed: int
    guarantee: Guarantee = "searched"  # the cautious value, for files that lack it

    _schema = Schema(
        "names advice skipped alpha random_seed guarantee", log_e_values=array("model", "rival")
    )

    @property
    def _logs(self) -> np.ndarray:
        """Half of the weight goes to a model's check, and half to its rivals."""
        return np.array(
            [
                evalues.log_mean([row[i], evalues.log_mean(np.delete(row, i))])
                for i, row in enumerate(self.log_e_values)
            ]
        )

    @property
    def e_values(self) -> dict[Hashable, float]:
        """The evidence against each model. A true model's has a mean of at most 1."""
        return dict(zip(self.names, map(evalues.exp, self._logs), strict=True))

    @property
    def retained(self) -> list[Hashable]:
        """The names of the models that are not ruled out."""
        pairs = zip(self.names, self._logs, strict=True)
        return [name for name, log in pairs if log < -math.log(self.alpha)]

    def _strongest(self, i: int) -> str:
        best = int(self.log_e_values[i].argmax())
        return "its own check" if best == i else f"the test against {self.names[best]}"

    def summary(self) -> pd.DataFrame:
        """Return the evidence against each model, and where most of it comes from."""
        retained = [name in self.retained for name in self.names]
        columns = {
            "e_value": list(self.e_values.values()),
            "log_e_value": self._logs,
            "retained": retained,
            "ruled_out_by": ["" if kept else self._strongest(i) for i, kept in enumerate(retained)],
        }
        return pd.DataFrame(columns, pd.Index(self.names, tupleize_cols=False))

    def _variables(self) -> dict[str, Any]:
        table = self.summary()
        dims = (("model", list(map(str, self.names))),)
        return {key: Labelled(table[key], dims) for key in ("e_value", "log_e_value", "retained")}

    def _headline(self) -> str:
        if not self.retained:
            return f"Every model is ruled out at α = {self.alpha:g}"
        return f"Models that are not ruled out at α = {self.alpha:g}: {listed(self.retained)}"

    def _facts(self) -> Facts:
        facts = []
        for i, (name, log) in enumerate(zip(self.names, self._logs, strict=True)):
            verdict = f"ruled out, most of all by {self._strongest(i)}. {self.advice[i]}".strip()
            verdict = "retained." if name in self.retained else verdict
            facts.append((str(name), f"e-value {from_log(log)}: {verdict}"))
        guarantee = (
            f"A true model is retained with probability at least {1 - self.alpha:g}. To be "
            "retained is not evidence that a model is true."
        )
        return [
            *facts,
            *(("Skipped", text) for text in self.skipped),
            ("Guarantee", guarantee),
            ("Seed", f"random_seed={self.random_seed}"),
        ]

    def _draw(self, ax: Axes) -> Axes:
        longest = -DRAWN * math.log(self.alpha)
        colours = ["C0" if name in self.retained else "C1" for name in self.names]
        values = np.clip(self._logs, -longest, longest)
        labels = [
            f"{name}\ne-value {from_log(log)}"
            for name, log in zip(self.names, self._logs, strict=True)
        ]
        return plot_bars(ax, "Evidence against each model", labels, values, self.alpha, colours)


@docstrings.shared
def compare(
    models: Mapping[Hashable, pm.Model],
    *,
    groups: Any = None,
    potentials: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> ModelComparison:
    """Find which of several models the data rule out. A true one is retained.

    Each model is tested against every other by `universal_test`, and on its own by `check_model`.
    Its e-value is half that of its check, plus half the mean of those tests'. So all the models
    may be ruled out. They need not be nested, and their order does not matter.

    Parameters
    ----------
    models : dict
        From a name to a PyMC or Bambi model. Two to twelve models, all of the same outcomes.
    {groups, potentials}
    alpha : float, default 0.05
        The most that the chance of ruling out a given true model can be.
    {random_seed, progressbar, cores}

    Returns
    -------
    ModelComparison
        `retained` lists the models that are not ruled out, and `e_values` the evidence against
        each.

    Raises
    ------
    UnsupportedModelError
        If the models have different outcomes, or if one can be neither tested nor checked.

    See Also
    --------
    select_model : Choose the smallest of some nested models.

    References
    ----------
    {universal_inference}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> y = np.random.default_rng(0).negative_binomial(2, 0.3, size=200)
    >>> with pm.Model() as poisson:
    ...     _ = pm.Poisson("y", pm.Exponential("mu", 0.1), observed=y)
    >>> with pm.Model() as wider:
    ...     mu, alpha = pm.Exponential("mu", 0.1), pm.Exponential("alpha", 0.1)
    ...     _ = pm.NegativeBinomial("y", mu=mu, alpha=alpha, observed=y)
    >>> pu.compare({"Poisson": poisson, "negative binomial": wider}, random_seed=1).retained
    ['negative binomial']
    """
    if not isinstance(models, Mapping) or not all(map(rewriting.is_model, models.values())):
        raise TypeError(
            "`models` must be a dict from names to models. Unlike `az.compare`, this takes the "
            "models themselves, and not their posteriors."
        )
    if not 2 <= len(models) <= MAX_MODELS:
        raise ValueError(f"`models` must have 2 to {MAX_MODELS} models, but has {len(models)}.")
    alpha = arguments.proportion("alpha", alpha)
    seed = arguments.seed(random_seed)
    _check_same_data(models, groups, potentials)
    common = dict(
        groups=groups, alpha=alpha, random_seed=seed, progressbar=progressbar, cores=cores
    )
    logs = np.full((len(models),) * 2, -np.inf)
    advice = [""] * len(models)
    skipped = []
    guarantees = []
    for i, (name, model) in enumerate(models.items()):
        refusals = []
        for j, (rival_name, rival) in enumerate(models.items()):
            if rival is model and j != i:
                continue
            run: Callable[..., Any] = partial(universal_test, model=rival)
            run = check_model if j == i else run
            try:
                result = run(model, potentials=_roles(potentials, [model, rival]), **common)
            except (UnsupportedModelError, NullFitError) as error:
                what = f"The check of {name}" if j == i else f"{name} against {rival_name}"
                refusals.append(f"{what}: {error}")
                continue
            logs[i, j] = result.log_e_value
            guarantees.append(result.guarantee)
            if j == i and result.reject:
                advice[i] = result.findings[result.failed[0]].advice
        if len(refusals) == len(models):
            raise UnsupportedModelError(f"{name} can be neither tested nor checked. {refusals[0]}")
        skipped += refusals
    return ModelComparison(
        tuple(models), logs, tuple(advice), tuple(skipped), alpha, seed, weakest(guarantees)
    )


def _roles(potentials: Mapping[str, str] | None, models: Iterable[Any]) -> dict[str, str]:
    """Keep the roles of the Potentials that some models have."""
    names = {name for model in models for name in rewriting.read_model(model, potentials).names}
    return {name: role for name, role in (potentials or {}).items() if name in names}


def _check_same_data(
    models: Mapping[Hashable, Any], groups: Any, potentials: Mapping[str, str] | None
) -> None:
    """Refuse, before anything is fitted, models whose outcomes differ."""
    options = preparation.Options("auto", groups, potentials)
    likelihoods = {}
    for name, model in models.items():
        try:
            prepared = preparation.PreparedModel(model, options)
        except UnsupportedModelError as error:
            raise UnsupportedModelError(f"{name} cannot be compared. {error}") from None
        likelihoods[name] = prepared.likelihood(prepared.restricted)
    first, *others = likelihoods
    for name in others:
        try:
            hypothesis.of_same_data(likelihoods[name], likelihoods[first])
        except hypothesis.NotSameData as error:
            raise UnsupportedModelError(f"{first} and {name} cannot be compared. {error}") from None
        except UnsupportedModelError:
            pass  # A density and a probability have no ratio, but each model can still be checked.
