"""One table for a model: its estimates, intervals, tests and check."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._check.check_model import check_model
from pymc_universal._core import arguments, docstrings, evalues
from pymc_universal._core.errors import NullFitError, TooFewRows, UnsupportedModelError
from pymc_universal._core.guarantees import Guarantee, weakest
from pymc_universal._likelihood.bounds import Between, OutsideSupport
from pymc_universal._model.prepare import draws, rewriting
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._sets.confidence_set import find_sets
from pymc_universal._sets.profile import Entry
from pymc_universal._sets.reading import Reading
from pymc_universal._universal import universal_test
from pymc_universal._universal.request import Request
from pymc_universal._workflow.summary_result import Summary

#: The errors that leave a blank, where 0 cannot be tested, as for ordered cutpoints.
UNTESTABLE = OutsideSupport, UnsupportedModelError, NullFitError


@docstrings.shared
def summary(
    model: pm.Model | None = None,
    *,
    var_names: str | Iterable[str] | None = None,
    posterior: Any = None,
    simultaneous: bool = True,
    method: str = "auto",
    robust: bool = True,
    groups: Any = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> Summary:
    """Summarise a model in one table, as `az.summary` does a posterior.

    Each entry gets its maximum-likelihood estimate, its interval from `confidence_set`, and a
    p-value and an e-value against 0 where 0 means something: for a coefficient, and for the scale
    of some group effects. Each whole variable gets a test too, and the model gets `check_model`.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.
    var_names : str or list of str, optional
        Free variables, Deterministics, single entries such as "dose[mid]", or arithmetic such as
        "dose[mid] - dose[lo]"; up to 200 entries. By default, every parameter that is not
        integrated out, other than a latent value for each row. A coefficient with a horseshoe
        prior stands for its raw value and its scales.
    posterior : DataTree, InferenceData or Dataset, optional
        What `pm.sample` returned. Its equal-tailed intervals are shown beside ours, and play no
        part in them.
    simultaneous : bool, default True
        Whether the chance of any error in the whole table is to be at most `alpha`. If False, each
        row holds on its own.
    {method, robust, groups, potentials, integrate, alpha, random_seed, progressbar, cores}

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
    >>> (table["p_value"] <= 0.05).to_dict()
    {'intercept': False, 'slope': True}
    """
    if not rewriting.is_model(model) and hasattr(model, "posterior"):
        raise TypeError(
            "Unlike `az.summary`, this takes the model: write `summary(model, posterior=idata)`."
        )
    common: dict[str, Any] = dict(
        groups=groups,
        potentials=potentials,
        integrate=integrate,
        alpha=alpha,
        random_seed=arguments.seed(random_seed),
        progressbar=progressbar,
        cores=cores,
    )
    request = Request.of(model, method=method, robust=robust, **common)
    reading = Reading.of(var_names, request.model, request.options)
    by_name = {
        name: target.entries(reading.whole, None)
        for name, target in reading.targets.items()
        # An entry that is asked for with its variable has one row, and one share of the error rate.
        if target.position is None or target.layout.name not in reading.targets
    }
    reading = Reading(reading.model, reading.whole, {k: reading.targets[k] for k in by_name})
    rows = [entry for entries in by_name.values() for entry in entries]
    quantiles = None
    if posterior is not None:
        quantiles = _quantiles(posterior, rows, reading.whole, request.alpha)
    sets = find_sets(request, reading, simultaneous)

    logs = dict.fromkeys(rows, math.nan)
    p_values = dict.fromkeys(rows, math.nan)
    terms: dict[str, float] = {}
    term_p_values: dict[str, float] = {}
    guarantees: list[Guarantee] = ["proved"]
    for name, entries in by_name.items():
        for entry, section in zip(entries, sets.variables[name].sections, strict=True):
            if entry.lower < 0 < entry.upper or reading.switches_off(entry):
                zero = Between(*entry.fixed_at(0)[entry.name]) if reading.targets[name].shape else 0
                has_own_p_value = section.is_exact or reading.switches_off(entry)
                with suppress(*UNTESTABLE):
                    if has_own_p_value:
                        p_values[entry] = sets.p_value({name: zero})
                    logs[entry] = sets.log_e_value({name: zero})
                    if not has_own_p_value:
                        p_values[entry] = evalues.p_value(logs[entry])
        if any(math.isnan(logs[entry]) for entry in entries):
            continue
        if len(entries) == 1:
            terms[name], term_p_values[name] = float(logs[entries[0]]), p_values[entries[0]]
            continue
        share = 1 if sets.separate else len(entries) / len(rows)
        with suppress(*UNTESTABLE):
            test = universal_test.run({name: 0}, request, with_estimate=False)
            terms[name] = test.log_e_value + math.log(share)
            term_p_values[name] = min(test.p_value / share, 1.0)
            guarantees.append(test.guarantee)
    try:
        check, unchecked = check_model(model=model, **common), ""
    except (UnsupportedModelError, NullFitError, TooFewRows) as error:
        check, unchecked = None, str(error)
    return Summary(
        sets=sets,
        log_e_values=np.array(list(logs.values())),
        term_log_e_values=terms,
        unchecked=unchecked,
        check=check,
        posterior=quantiles,
        terms_guarantee=weakest(guarantees),
        p_values=np.array(list(p_values.values())),
        term_p_values=term_p_values,
    )


def _quantiles(posterior: Any, rows: Sequence[Entry], whole: Null, alpha: float) -> np.ndarray:
    """Return each entry's equal-tailed posterior interval, with its median between the ends."""
    sampled = {name: draws.of(posterior, name, whole.model) for name in {e.name for e in rows}}
    levels = [alpha / 2, 0.5, 1 - alpha / 2]
    return np.array([np.quantile(sampled[e.name][:, e.position], levels) for e in rows])
