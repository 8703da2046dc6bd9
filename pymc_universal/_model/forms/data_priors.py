"""Priors that were computed from the outcomes are computed from D1's instead."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.elemwise import CAReduce

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph
from pymc_universal._model.program import evaluate
from pymc_universal._model.reading import Observed, Reading, Unknown, family

MULTIPLES = (1, 2, 2.5, 3, 4, 5, 10, 20, 100, 1000, 0.5, 0.25, 0.2, 0.1, 0.01, 0.001)
BOUNDED = ("Uniform", "TruncatedNormal", "Triangular", "Truncated", "Pareto")


def _quantile(xp: Any, y: Any, share: float) -> Any:
    ordered, place = xp.sort(y), share * (y.shape[0] - 1)
    low, high = (
        xp.asarray(f(place), "int64") if xp is np else f(place).astype("int64")
        for f in (xp.floor, xp.ceil)
    )
    return ordered[low] + (place - low) * (ordered[high] - ordered[low])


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
        yield (lambda xp, y, ddof=ddof: y.std(ddof=ddof)), MULTIPLES  # type: ignore[misc]
        yield (lambda xp, y, ddof=ddof: 1 / y.std(ddof=ddof)), MULTIPLES  # type: ignore[misc]
        yield (lambda xp, y, ddof=ddof: y.var(ddof=ddof)), MULTIPLES  # type: ignore[misc]
        yield (lambda xp, y, ddof=ddof: y.std(ddof=ddof) / xp.sqrt(y.shape[0] * 1.0)), MULTIPLES  # type: ignore[misc]
    for share in (*np.linspace(0, 1, 21), 1 / 3, 2 / 3):
        yield (lambda xp, y, share=share: _quantile(xp, y, share)), (1, 2, 10)  # type: ignore[misc]


class _Statistics:
    """The statistics of one observed variable, to be recognised by their values."""

    def __init__(self, observed: Observed) -> None:
        values = evaluate(observed.data)
        self.values = (values if observed.rows is None else values[observed.rows >= 0]).astype(
            float
        )
        self.training = pt.TensorType(observed.data.dtype, (None,) * observed.data.ndim)()
        self.flat = self.training.ravel().astype("float64")
        self._table: list[tuple[float, float, Callable]] = []

    def matching(self, number: float) -> Variable | None:
        if not self._table:
            flat = np.sort(self.values, axis=None)
            with np.errstate(all="ignore"):
                known = [(f(np, flat), ks, f) for f, ks in _statistics()] if flat.size > 1 else []
            self._table = [(k * value, k, f) for value, ks, f in known for k in ks]
        for value, multiple, statistic in self._table:
            if abs(value - number) <= 1e-9 * abs(number):
                return np.float64(multiple) * statistic(pt, self.flat)
        return None


def from_d1(reading: Reading, scaled: Collection[str]) -> Reading:
    """Rewrite the priors that read the outcomes. Those in `scaled` follow their spread."""
    _check_laws(reading)
    known = {seen: _Statistics(seen) for seen in reading.observed if seen.law is not None}
    unknowns = [_rewritten(unknown, known, unknown.name in scaled) for unknown in reading.unknowns]
    used = set(graph.sources([unknown.prior for unknown in unknowns]))
    training = {seen.name: each.training for seen, each in known.items() if each.training in used}
    return replace(reading, unknowns=unknowns, training=training)


def _rewritten(unknown: Unknown, known: dict[Observed, _Statistics], scaled: bool) -> Unknown:
    prior, new = unknown.prior, {}
    symbolic = {graph.unwrapped(seen.data): each.training for seen, each in known.items()}
    symbolic |= {seen.value: each.training for seen, each in known.items()}
    for var in graph.sources([prior], stop=symbolic):
        if var in symbolic:
            new[var] = symbolic[var].astype(var.dtype)
        elif (found := _recognised(var, known.values())) is not None:
            new[var] = found
    if scaled and isinstance(scale := graph.unwrapped(prior.owner.inputs[-1]), Constant):
        (outcome,) = known.values()
        ratios = [float(f"{ratio:.5g}") for ratio in scale.data.ravel() / outcome.values.std()]
        new[scale] = np.reshape(ratios, scale.data.shape) * outcome.flat.std()
    if not new:
        return unknown
    inputs = [
        graph.rewrite([var], new)[0] if set(graph.sources([var])) & set(new) else var
        for var in prior.owner.inputs
    ]
    bounds = {
        "Uniform": inputs[-2:],
        "TruncatedNormal": inputs[-2:],
        "Triangular": inputs[-3:],
        "Pareto": inputs[-1:],
    }
    moved = [
        var
        for var in bounds.get(family(prior), inputs * (family(prior) == "Truncated"))
        if var not in prior.owner.inputs
    ]
    if moved and "float" in prior.dtype:
        # A support that depends on the outcomes is no hypothesis, so it is opened up.
        positive = family(prior) == "Uniform" and bool(
            (evaluate(prior.owner.inputs[-2]) >= 0).all()
        )
        flat = (pm.HalfFlat if positive else pm.Flat).dist(size=tuple(prior.shape))
        return replace(unknown, prior=flat, transform=None)
    return replace(unknown, prior=graph.rebuild(prior.owner, inputs)[prior.index])


def _recognised(constant: Variable, known: Collection[_Statistics]) -> Variable | None:
    is_float = isinstance(constant, Constant) and "float" in getattr(constant, "dtype", "")
    if not is_float or constant.data.size > 20:
        return None
    entries, found = [], False
    for number in constant.data.ravel().tolist():
        # A round number is the user's own, even if a statistic happens to equal it.
        is_round = not np.isfinite(number) or float(f"{number:.2g}") == number
        matches = () if is_round else (each.matching(number) for each in known)
        match = next((each for each in matches if each is not None), None)
        found |= match is not None
        entries.append(np.float64(number) if match is None else match)
    return pt.stack(entries).reshape(constant.data.shape).astype(constant.dtype) if found else None


def _check_laws(reading: Reading) -> None:
    for seen in reading.observed:
        own = graph.unwrapped(seen.data)
        for var in graph.sources([] if seen.law is None else [seen.law]):
            if (
                var.owner
                and isinstance(var.owner.op, CAReduce)
                and graph.unwrapped(var.owner.inputs[0]) is own
            ):
                raise UnsupportedModelError(
                    f"The distribution of `{seen.name}` is computed from a summary of its own "
                    "outcomes, so it has seen D0. Make that quantity a parameter with a prior."
                )
