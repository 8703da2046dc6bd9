"""One table for a model: its estimates, intervals, tests and check."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._check.check_model import check_model
from pymc_universal._core import arguments, docstrings
from pymc_universal._core.errors import NullFitError, UnsupportedModelError
from pymc_universal._core.guarantees import Guarantee, weakest
from pymc_universal._likelihood.bounds import Between, OutsideSupport
from pymc_universal._model.prepare import draws, preparation
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._sets import targets
from pymc_universal._sets.confidence_set import confidence_set
from pymc_universal._sets.profile import Entry
from pymc_universal._universal.universal_test import universal_test
from pymc_universal._workflow.summary_result import Summary


@docstrings.shared
def summary(
    model: pm.Model | None = None,
    *,
    var_names: str | Iterable[str] | None = None,
    posterior: Any = None,
    simultaneous: bool = True,
    groups: Any = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> Summary:
    """Summarise a model in one table, as `az.summary` does a posterior.

    Each entry gets its maximum-likelihood estimate, its interval from `confidence_set`, and an
    e-value against 0 where 0 means something: for a coefficient, and for the scale of some group
    effects. Each whole variable gets a test too, and the model gets `check_model`.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.
    var_names : str or list of str, optional
        Free variables, Deterministics, single entries such as "dose[mid]", or arithmetic such as
        "dose[mid] - dose[lo]"; up to 200 entries. By default, every parameter that is not
        integrated out.
    posterior : DataTree, InferenceData or Dataset, optional
        What `pm.sample` returned. Its equal-tailed intervals are shown beside ours, and play no
        part in them.
    simultaneous : bool, default True
        Whether the chance of any error in the whole table is to be at most `alpha`. If False, each
        row holds on its own.
    {groups, potentials, integrate, alpha, random_seed, progressbar, cores}

    Returns
    -------
    Summary
        `summary()` gives the table, `terms` the tests of whole variables, and `plot()` a forest.

    See Also
    --------
    confidence_set : The intervals alone.
    check_model : The check alone.

    References
    ----------
    {universal_inference}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 100))
    >>> with pm.Model():
    ...     mean = pm.Normal("intercept") + pm.Normal("slope") * x
    ...     _ = pm.Normal("y", mean, 1, observed=x + noise)
    ...     table = pu.summary(random_seed=1).summary()
    >>> (table["e_value"] > 20).to_dict()
    {'intercept': False, 'slope': True}
    """
    if hasattr(model, "posterior") and not hasattr(model, "named_vars"):
        raise TypeError(
            "Unlike `az.summary`, this takes the model: write `summary(model, posterior=idata)`."
        )
    alpha, seed = arguments.proportion("alpha", alpha), arguments.seed(random_seed)
    options = preparation.Options("auto", groups, potentials, integrate)
    names = (
        targets.every_name(model, options) if var_names is None else targets.read_names(var_names)
    )
    read, whole, wanted = targets.read(names, model, options)
    by_name = {
        name: target.entries(whole, None)
        for name, target in wanted.items()
        # An entry that is asked for with its variable has one row, and one share of the error rate.
        if target.position is None or target.layout.name not in wanted
    }
    rows = [entry for entries in by_name.values() for entry in entries]
    quantiles = None if posterior is None else _quantiles(posterior, rows, whole, alpha)
    common: dict[str, Any] = dict(
        model=model,
        groups=groups,
        potentials=potentials,
        integrate=integrate,
        alpha=alpha,
        random_seed=seed,
        progressbar=progressbar,
        cores=cores,
    )
    sets = confidence_set(list(by_name), simultaneous=simultaneous, **common)

    logs = dict.fromkeys(rows, math.nan)
    for name, entries in by_name.items():
        for entry in entries:
            if entry.lower < 0 < entry.upper or _is_scale_of_effects(entry, read):
                zero = Between(*entry.fixed_at(0)[entry.name]) if wanted[name].shape else 0
                logs[entry] = _if_possible(partial(sets.log_e_value, {name: zero}))

    guarantees: list[Guarantee] = ["proved"]

    def test(name: str) -> float:
        share = 1 if sets.separate else len(by_name[name]) / len(rows)
        result = universal_test({name: 0}, **common)
        guarantees.append(result.guarantee)
        return result.log_e_value + math.log(share)

    terms = {}
    for name, entries in by_name.items():
        if len(entries) == 1:
            terms[name] = logs[entries[0]]
        elif not any(math.isnan(logs[entry]) for entry in entries):
            terms[name] = _if_possible(partial(test, name))
    try:
        check, unchecked = check_model(**common), ""
    except (UnsupportedModelError, NullFitError) as error:
        check, unchecked = None, str(error)
    terms = {name: float(log) for name, log in terms.items() if not math.isnan(log)}
    log_e_values = np.array(list(logs.values()))
    return Summary(sets, log_e_values, terms, unchecked, check, quantiles, weakest(guarantees))


def _quantiles(posterior: Any, rows: Sequence[Entry], whole: Null, alpha: float) -> np.ndarray:
    """Return each entry's equal-tailed posterior interval, with its median between the ends."""
    sampled = {name: draws.of(posterior, name, whole.model) for name in {e.name for e in rows}}
    levels = [alpha / 2, 0.5, 1 - alpha / 2]
    return np.array([np.quantile(sampled[e.name][:, e.position], levels) for e in rows])


def _is_scale_of_effects(entry: Entry, read: preparation.PreparedModel) -> bool:
    """Tell whether some group effects drop out of the model when a variable is 0."""
    rewritten = read.rewritten
    return entry.lower == 0 and rewritten.under(frozenset([entry.name])) is not rewritten


def _if_possible(log_e_value: Callable[[], float]) -> float:
    """Leave a blank where 0 cannot be tested, as for ordered cutpoints."""
    try:
        return log_e_value()
    except (OutsideSupport, UnsupportedModelError, NullFitError):
        return math.nan
