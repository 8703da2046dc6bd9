"""Models with Normal outcomes: their means and scales, and proof that some are linear models."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_universal._model import graph
from pymc_universal._model.chart import Chart
from pymc_universal._model.laws import arguments, describe, family
from pymc_universal._model.outcome import Outcome
from pymc_universal._model.program import Bound, Program
from pymc_universal._model.reading import Reading
from pymc_universal._model.structure import is_affine


def not_normal(reading: Reading) -> str:
    """Say why the outcomes are not independent Normals given the parameters, if they are not."""
    outcomes = {seen.value for seen in reading.observed}
    for seen in reading.observed:
        if family(seen.law) != "Normal" or seen.term is not None:
            return f"`{seen.name}` is {describe(seen.law)}, not Normal"
        if outcomes & set(graph.sources([seen.law])):
            return f"`{seen.name}` depends on another observed variable"
    return ""


def not_linear(reading: Reading, fixed: Collection[str] = ()) -> str:
    """Say why a model is not a linear one with a single scale, once some variables are fixed."""
    if reason := not_normal(reading):
        return reason
    laws = [seen.graph for seen in reading.observed]
    free = [each.value for each in reading.unknowns if each.name not in fixed]
    moving = graph.dependents(laws, free)
    with_effects = graph.dependents(laws, [each.value for each in reading.effects])
    if any("float" not in each.dtype for each in set(free) & set(graph.sources(laws))):
        return "it has a discrete parameter"
    if not all(is_affine(arguments(law)[0], by) for law in laws for by in (moving, with_effects)):
        return "its mean is not linear in its parameters"
    scales = {_unweighted(arguments(law)[1], moving | with_effects) for law in laws}
    if len(scales) > 1 or any(s is not None and (s.ndim or s in with_effects) for s in scales):
        return "it has more than one unknown scale"
    return ""


def _unweighted(scale: Variable, moving: set[Variable]) -> Variable | None:
    """Strip the known factors from a scale."""
    scale = graph.unwrapped(scale)
    if scale not in moving:
        return None
    varying = [each for each in graph.value_inputs(scale) if each in moving]
    name = graph.op_name(scale)
    if len(varying) == 1 and (
        name == "Mul" or (name == "TrueDiv" and varying == scale.owner.inputs[:1])
    ):
        return _unweighted(varying[0], moving)
    return scale


def has_known_scale(reading: Reading, fixed: Collection[str] = ()) -> bool:
    """Tell whether no free variable bears on a Normal model's scale."""
    scales = [arguments(seen.graph)[1] for seen in reading.observed]
    return all(each.name in fixed for each in reading.parents(*scales))


def moments_program(chart: Chart) -> Program:
    """Compile the mean and the scale of every outcome."""
    outputs = [
        each + pt.zeros(seen.data.shape, "float64")
        for seen in chart.reading.observed
        for each in arguments(seen.graph)
    ]
    return Program([chart.z, chart.pinned, chart.effects], chart.express(outputs), "numpy")


@dataclass(frozen=True)
class Moments:
    """The means and scales of a model with Normal outcomes. They owe nothing to any outcome."""

    program: Bound
    n_effects: int

    def __call__(
        self,
        outcomes: Sequence[Outcome],
        z: np.ndarray,
        pinned: np.ndarray,
        effects: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the means of some rows' terms, and below them the scales."""
        found = self.program(z, pinned, np.zeros(self.n_effects) if effects is None else effects)
        lines = [
            [np.moveaxis(found[2 * i + j], o.axes[o.own], 0)[o.columns[0]].ravel() for j in (0, 1)]
            for i, o in enumerate(outcomes)
        ]
        return np.hstack(lines)


def flat_values(outcomes: Sequence[Outcome]) -> np.ndarray:
    """Return the outcomes of some rows, in the order of their terms."""
    return np.concatenate([outcome.values.ravel() for outcome in outcomes]).astype(float)


def with_values(outcomes: Sequence[Outcome], values: np.ndarray) -> tuple[Outcome, ...]:
    """Replace those outcomes."""
    pieces = np.split(values, np.cumsum([outcome.values.size for outcome in outcomes])[:-1])
    pairs = zip(outcomes, pieces, strict=True)
    return tuple(o.with_column(o.own, piece.reshape(o.values.shape)) for o, piece in pairs)
