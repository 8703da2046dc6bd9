"""Parameters at which the likelihood jumps: the thresholds in comparisons."""

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph
from pymc_universal._model.parameters import Parameters
from pymc_universal._model.program import Bound
from pymc_universal._model.reading import Reading
from pymc_universal._model.terms import ORDER

ROUNDING = {
    "Round",
    "RoundHalfToEven",
    "RoundHalfAwayFromZero",
    "Floor",
    "Ceil",
    "IntDiv",
    "Argmax",
}


def comparisons(reading: Reading) -> list[Variable]:
    """Find the comparisons with a continuous parameter that make a law's arguments jump."""
    laws = [seen.law for seen in reading.observed if seen.law is not None]
    smooth = [u.value for u in (*reading.unknowns, *reading.effects) if "float" in u.value.dtype]
    moving = graph.dependents(laws, smooth)

    def expand(var: Variable) -> list[Variable]:
        inputs = graph.value_inputs(var) if var in moving else []
        if var.owner and isinstance(var.owner.op, CheckParameterValue):
            return inputs[:1]
        if graph.op_name(var) in ORDER:
            return []
        return inputs[1:] if graph.op_name(var) == "Switch" and inputs and _is_kink(var) else inputs

    found = [var for var in walk(laws, expand) if var in moving]
    for var in found:
        to_integer = graph.op_name(var) == "Cast" and "int" in var.dtype
        if graph.op_name(var) in ROUNDING or (to_integer and "float" in var.owner.inputs[0].dtype):
            raise _jumps(reading, var)
    return [var for var in found if graph.op_name(var) in ORDER]


def _is_kink(switch: Variable) -> bool:
    """Recognise a maximum or an absolute value that is written as a switch."""
    condition, *branches = map(graph.unwrapped, switch.owner.inputs)
    if graph.op_name(condition) not in ORDER:
        return False
    sides = [side for side in map(graph.unwrapped, condition.owner.inputs) if side.owner]
    return any(side in branches for side in sides)


def _jumps(reading: Reading, var: Variable) -> UnsupportedModelError:
    names = ", ".join(f"`{unknown.name}`" for unknown in reading.parents(var))
    return UnsupportedModelError(
        f"The likelihood jumps as {names} change, at places that cannot be listed. Compare one "
        "parameter directly with the data, make it discrete, or use a smooth step "
        "such as a sigmoid."
    )


def differences(found: list[Variable]) -> Variable:
    """Return the graph of what is compared with 0, for all the comparisons as one vector."""
    return pt.concatenate([pt.atleast_1d(pt.sub(*var.owner.inputs)).ravel() for var in found])


def thresholds(
    reading: Reading, found: list[Variable], program: Bound, parameters: Parameters
) -> dict[int, np.ndarray]:
    """Return, by coordinate of `z`, the values at which some comparison changes."""

    def at(natural: np.ndarray) -> np.ndarray:
        return np.array(program(parameters.base, natural)[0], dtype=float)

    centre = parameters.centre
    here, claimed, crossings = at(centre), 0, {}
    for variable in parameters.variables.values():
        for offset in range(variable.natural.stop - variable.natural.start):
            step = np.arange(len(centre)) == variable.natural.start + offset
            size = 1 + abs(centre[step][0])
            slope = (at(centre + size * step) - here) / size
            if not (moved := slope != 0).any():
                continue
            claimed = claimed + moved
            straight = np.allclose(at(centre + 3 * size * step), here + 3 * size * slope)
            if not straight or variable.kind == "dependent" or np.max(claimed) > 1:
                raise _jumps(reading, found[0])
            values = np.unique(centre[step] - here[moved] / slope[moved])
            crossings[variable.unconstrained.start + offset] = values, variable, step
    if any(variable.kind != "elementwise" for _, variable, _ in crossings.values()):
        raise _jumps(reading, found[0])
    result = {}
    for j, (values, _, step) in crossings.items():
        inside = values[(values > parameters.lower[step]) & (values < parameters.upper[step])]
        result[j] = np.sort(
            [parameters.unconstrained(np.where(step, v, centre))[j] for v in inside]
        )
    return result
