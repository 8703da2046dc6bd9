"""Elementwise formulas as one Python function of NumPy calls."""

from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.traversal import walk

from pymc_universal._model.graphs import numpy_linker
from pymc_universal._model.graphs.functions import LinkedCode
from pymc_universal._model.graphs.numpy_source import Source
from pymc_universal._model.graphs.scalars import Formula

#: A switch's condition, and whether the branch is the one that is taken where it holds.
Branch = tuple[Formula, bool]


def link(
    variables: Sequence[Formula], data: Sequence[Formula], outputs: Sequence[Formula]
) -> LinkedCode:
    """Compile formulas. The code is staged with `data`, and then called with `variables`."""
    source = Source([*variables, *data], len(variables))
    written = {*variables, *data}
    branches = _branches(outputs)

    def write(formula: Formula) -> str:
        if formula not in written:
            written.add(formula)
            name = source.constant(formula.value) if formula.op is None else computed(formula)
            source.set_array(formula, name)
        return source.array(formula)

    def computed(formula: Formula) -> str:
        if parts := _count_and_shape(formula):
            levels = source.shared(f"levels({write(parts[0])})")
            function = numpy_linker.formula(source, formula.op, ["x"])
            text = f"by_level(lambda x: {function}, {write(parts[1])}, *{levels})"
        else:
            text = numpy_linker.formula(source, formula.op, list(map(write, formula.operands)))
        if not (formula.variables and branches[formula]):
            return source.shared(text)
        taken = [
            source.shared(f"np.count_nonzero({'' if holds else '~'}{write(condition)})")
            for condition, holds in branches[formula]
        ]
        unread = source.constant(np.False_ if formula.is_bool else np.float64(0))
        return source.shared(f"({text}) if {' and '.join(taken)} else {unread}")

    for each in outputs:
        write(each)
    scope = source.constants | {"levels": _levels, "by_level": _by_level}
    return LinkedCode.ready((source.text(outputs), scope))


def _branches(outputs: Sequence[Formula]) -> dict[Formula, list[Branch]]:
    """List for each formula the branches outside of which nothing reads it.

    Only conditions that all rows share are followed, such as that a shape is huge. A branch that
    no point takes is then not computed.
    """
    operands = {each: each.operands for each in walk(outputs, lambda each: each.operands)}
    found: dict[Formula, list[Branch]] = {each: [] for each in outputs}
    for formula in reversed(list(TopologicalSorter(operands).static_order())):
        is_followed = formula.op == ps.switch and not formula.operands[0].by_row
        for place, operand in enumerate(formula.operands):
            within = found[formula]
            if is_followed and place:
                within = [*within, (formula.operands[0], place == 1)]
            found[operand] = [each for each in found.get(operand, within) if each in within]
    return found


def _count_and_shape(formula: Formula) -> tuple[Formula, Formula] | None:
    """Recognise a costly function of data plus what all rows share, as in a negative binomial."""
    if formula.op not in (ps.gammaln, ps.psi, ps.tri_gamma) or formula.operands[0].op != ps.add:
        return None
    shape, count = formula.operands[0].operands
    is_shared = shape.variables and not shape.by_row
    return (count, shape) if is_shared and count.by_row and not count.variables else None


def _levels(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the distinct counts and each entry's place in a table of them, if they are few."""
    top = counts.max()
    if not (counts.min() >= 0 and top < counts.shape[1] / 2 and (counts % 1 == 0).all()):
        return counts, None
    levels = np.arange(top + 1)
    return levels, counts.astype(int) + len(levels) * np.arange(len(counts))[:, None]


def _by_level(
    function: Callable, shapes: np.ndarray, levels: np.ndarray, places: np.ndarray | None
) -> np.ndarray:
    """Evaluate a function once for each distinct count. `shapes` has shape (n_tiles, 1)."""
    table = function(shapes + levels)
    if places is None:
        return table
    return np.broadcast_to(table, (len(places), len(levels))).take(places)
