"""Priors that were computed from the outcomes are computed from D1's instead."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.elemwise import CAReduce

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import BOUNDS, arguments, bounds, dist_name
from pymc_universal._model.graphs.functions import Reader, decide, evaluate
from pymc_universal._model.read import bambi
from pymc_universal._model.read.model_graph import FreeRV, ModelGraph, ObservedRV
from pymc_universal._model.rewrites import tolerances

MULTIPLES = (1, 2, 2.5, 3, 4, 5, 10, 20, 100, 1000, 0.5, 0.25, 0.2, 0.1, 0.01, 0.001)
#: Distributions whose outcomes are never negative.
POSITIVE = ("Beta", "Exponential", "Gamma", "HalfNormal", "LogNormal", "Pareto", "WeibullBeta")


def _quantile(xp: Any, y: Any, share: float) -> Any:
    ordered = xp.sort(y)
    place = share * (y.shape[0] - 1)
    low = xp.floor(place).astype("int64")
    high = xp.ceil(place).astype("int64")
    return ordered[low] + (place - low) * (ordered[high] - ordered[low])


def _standard_error(xp: Any, y: Any, ddof: int) -> Any:
    return y.std(ddof=ddof) / xp.sqrt(y.shape[0] * 1.0)


def _statistics() -> Iterator[tuple[Callable[[Any, Any], Any], tuple[float, ...]]]:
    """List the statistics that people put in priors, for NumPy or PyTensor, and their multiples."""
    yield (lambda xp, y: y.mean()), MULTIPLES
    yield (lambda xp, y: 1 / y.mean()), MULTIPLES
    yield (lambda xp, y: xp.log(y.mean())), (1,)
    yield (lambda xp, y: xp.log(y).mean()), (1,)
    yield (lambda xp, y: xp.log(y).std()), MULTIPLES
    yield (lambda xp, y: xp.log(y.mean() / (1 - y.mean()))), (1,)
    yield (lambda xp, y: y.max() - y.min()), MULTIPLES
    for ddof in (0, 1):
        yield partial(lambda xp, y, ddof: y.std(ddof=ddof), ddof=ddof), MULTIPLES
        yield partial(lambda xp, y, ddof: 1 / y.std(ddof=ddof), ddof=ddof), MULTIPLES
        yield partial(lambda xp, y, ddof: y.var(ddof=ddof), ddof=ddof), MULTIPLES
        yield partial(_standard_error, ddof=ddof), MULTIPLES
    for share in (*np.linspace(0, 1, 21), 1 / 3, 2 / 3):
        yield partial(_quantile, share=share), (1, 2, 10)


STATISTICS = list(_statistics())
MEAN = 0  # its place in `STATISTICS`
STANDARD_DEVIATION = 7


@dataclass(frozen=True)
class Match:
    """A number that is a multiple of one of the `STATISTICS` of an observed variable.

    If it `is_logged`, the model now observes the logs of those outcomes.
    """

    observed: str
    statistic: int
    multiple: float
    is_logged: bool = False


#: For each constant that was computed from the outcomes, the match of each entry.
Matches = Mapping[Variable, tuple[Match | None, ...]]


def _digits(number: float) -> int:
    """Count the significant digits with which a number could have been typed."""
    if not np.isfinite(number):
        return 0
    return next(count for count in range(1, 18) if float(f"{number:.{count}g}") == number)


def _most_digits(constant: Variable) -> int:
    return max(map(_digits, constant.data.ravel().tolist()), default=0)


def _numbers(graphs: list[Variable]) -> list[Variable]:
    """List the constants that are not round. A round one is the user's own, whatever it equals."""
    return [
        var
        for var in graph.sources(graphs)
        if isinstance(var, Constant)
        and "float" in getattr(var, "dtype", "")
        and var.data.size <= tolerances.MAX_PRIOR_ENTRIES
        and _most_digits(var) > tolerances.ROUND_DIGITS
    ]


def recognise(model_graph: ModelGraph, known: Matches) -> Matches:
    """Find the priors' constants that are statistics of the outcomes, beyond those `known`."""
    _check_dists(model_graph)
    constants = [v for v in _numbers([u.prior for u in model_graph.free_rvs]) if v not in known]
    observed = [obs for obs in model_graph.observed if obs.dist is not None]
    if not constants:
        return known
    read = Reader([obs.data for obs in observed])
    found = decide(lambda: _matches(constants, observed, read()))
    # A bound such as 125 may well equal one outcome. Both ends at once are no coincidence.
    doubtful = set()
    for free_rv in model_graph.free_rvs:
        ends = [var for var in _numbers(bounds(free_rv.prior)) if var in found]
        if len(ends) == 1 and _most_digits(ends[0]) <= tolerances.BOUND_DIGITS:
            doubtful.add(ends[0])
    return {var: each for var, each in found.items() if var not in doubtful} | dict(known)


def _matches(
    constants: list[Variable], observed: list[ObservedRV], data: list[np.ndarray]
) -> dict[Variable, tuple[Match | None, ...]]:
    table = []
    for obs, values in zip(observed, data, strict=True):
        present = values if obs.rows is None else values[obs.rows >= 0]
        flat = np.sort(present.astype(float), axis=None)
        for i, (statistic, multiples) in enumerate(STATISTICS if flat.size > 1 else []):
            with np.errstate(all="ignore"):
                value = statistic(np, flat)
                table += [(k * value, Match(obs.name, i, k)) for k in multiples]

    def match(number: float) -> Match | None:
        error = tolerances.MATCH_ERROR * abs(number)
        equal = (each for value, each in table if abs(value - number) <= error)
        return next(equal, None) if _digits(number) > tolerances.ROUND_DIGITS else None

    found = {var: tuple(map(match, var.data.ravel().tolist())) for var in constants}
    return {var: entries for var, entries in found.items() if any(entries)}


def of_bambi(model: Any, model_graph: ModelGraph) -> Matches:
    """Find the constants that Bambi computed from the mean and the spread of the outcomes."""
    if (scaled := bambi.scaled_priors(model)) is None:
        return {}
    (observed,) = model_graph.observed
    found: dict[Variable, tuple[Match | None, ...]] = {}
    for free_rv in model_graph.free_rvs:
        if scaled.families.get(free_rv.name) != dist_name(free_rv.prior):
            continue
        *_, location, scale = map(graph.unwrapped, arguments(free_rv.prior))
        # Rounding keeps the last bits of the spread, which D0 has a hand in, out of the multiple.
        multiples = (float(f"{ratio:.5g}") for ratio in scale.data.ravel() / scaled.spread)
        found[scale] = tuple(Match(observed.name, STANDARD_DEVIATION, k) for k in multiples)
        if free_rv.name == scaled.intercept:
            found[location] = (Match(observed.name, MEAN, 1.0),) * location.data.size
    return found


def given_logs(matches: Matches) -> Matches:
    """Carry the matches over to a model that observes the outcomes' logs."""
    return {
        constant: tuple(each and replace(each, is_logged=True) for each in entries)
        for constant, entries in matches.items()
    }


def sets_bounds(model_graph: ModelGraph, matches: Matches) -> bool:
    """Tell whether a prior has a bound that was computed from the outcomes."""
    ends = [end for free_rv in model_graph.free_rvs for end in bounds(free_rv.prior)]
    outcomes = {*model_graph.outcomes, *map(graph.unwrapped, model_graph.outcomes.values())}
    return any(var in matches or var in outcomes for var in graph.sources(ends))


def from_d1(model_graph: ModelGraph, matches: Matches) -> ModelGraph:
    """Rewrite the priors that read the outcomes."""
    observed = [obs for obs in model_graph.observed if obs.dist is not None]
    training = {
        obs.name: pt.TensorType(obs.data.dtype, (None,) * obs.data.ndim)() for obs in observed
    }
    new = {var: _recomputed(var, entries, training) for var, entries in matches.items()}
    for obs in observed:
        for var in (graph.unwrapped(obs.data), obs.value):
            new[var] = training[obs.name].astype(var.dtype)
    # Made-up outcomes show which bounds are positive whatever the real ones are.
    samples = {}
    for obs in observed:
        positive = "float" not in obs.data.dtype or dist_name(obs.dist) in POSITIVE
        values = np.array([1, 2, 4]).reshape(-1, *[1] * (obs.data.ndim - 1))
        signed = values if positive else -values
        samples[training[obs.name]] = pt.constant(signed.astype(obs.data.dtype))
    free_rvs = [_rewritten(free_rv, new, samples) for free_rv in model_graph.free_rvs]
    used = set(graph.sources([free_rv.prior for free_rv in free_rvs]))
    training = {name: var for name, var in training.items() if var in used}
    return replace(model_graph, free_rvs=free_rvs, training=training)


def _recomputed(
    constant: Variable, entries: tuple[Match | None, ...], training: Mapping[str, Variable]
) -> Variable:
    numbers = []
    for number, match in zip(constant.data.ravel().tolist(), entries, strict=True):
        if match is None:
            numbers.append(pt.constant(np.float64(number)))
            continue
        outcomes = training[match.observed].ravel().astype("float64")
        if match.is_logged:
            outcomes = pt.exp(outcomes)
        numbers.append(np.float64(match.multiple) * STATISTICS[match.statistic][0](pt, outcomes))
    return pt.stack(numbers).reshape(constant.data.shape)


def _rewritten(
    free_rv: FreeRV, new: Mapping[Variable, Variable], samples: Mapping[Variable, Variable]
) -> FreeRV:
    prior = free_rv.prior
    if not any(var in new for var in graph.sources([prior])):
        return free_rv
    inputs = [
        graph.rewrite([var], new)[0] if set(graph.sources([var])) & set(new) else var
        for var in prior.owner.inputs
    ]
    ends = [inputs[place] for place in BOUNDS.get(dist_name(prior), ())]
    if "float" in prior.dtype and any(end not in prior.owner.inputs for end in ends):
        # These bounds would carry D0 into the estimate, so the estimate does without them.
        (lowest,) = graph.rewrite(ends[:1], samples)
        positive = graph.is_function_of(lowest) and bool(evaluate((lowest >= 0).all()))
        flat = (pm.HalfFlat if positive else pm.Flat).dist(size=tuple(prior.shape))
        return replace(free_rv, prior=flat, transform=None)
    return replace(free_rv, prior=graph.rebuild(prior.owner, inputs)[prior.index])


def _check_dists(model_graph: ModelGraph) -> None:
    for obs in model_graph.observed:
        own = graph.unwrapped(obs.data)
        for var in graph.sources([] if obs.dist is None else [obs.dist]):
            is_summary = var.owner is not None and isinstance(var.owner.op, CAReduce)
            if is_summary and graph.unwrapped(var.owner.inputs[0]) is own:
                raise UnsupportedModelError(
                    f"The distribution of `{obs.name}` is computed from a summary of its own "
                    "outcomes, so it has seen D0. Make that quantity a parameter with a prior."
                )
