"""Which effects each term depends on, and so which terms depend on each other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_universal._likelihood.functions import PartialFunction
from pymc_universal._model.compile.kind import NotIntegrable
from pymc_universal._model.graphs import graph, numpy_linker

MAX_PAIRS = 20_000_000  # of effects that share a term, summed over the terms
#: Ranges of effects that a term has, and their share of all, at which the pattern counts as dense.
DENSE, DENSE_SHARE = 12, 0.2


def traced(term: Variable, effects: Variable) -> Variable:
    """Return a graph that is NaN wherever a term depends on an effect that is NaN.

    This follows the graph's structure, so it cannot be fooled by a link that saturates.
    """

    def unchecked(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        return inputs[:1] if isinstance(node.op, CheckAndRaise) else None

    term = graph.rewrite(numpy_linker.inlined([term]), hook=unchecked)[0]
    marked = graph.dependents([term], [effects])

    def hook(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        flows = [old in marked for old in node.inputs]
        if node.outputs[0] not in marked:
            return None
        if graph.op_name(node.outputs[0]) == "MakeVector":
            return [pt.stack(inputs)]
        if isinstance(node.op, Elemwise):
            pairs = zip(inputs, flows, strict=True)
            return [pt.add(np.float64(0), *(x if f else pt.zeros_like(x) for x, f in pairs))]
        if isinstance(node.op, CAReduce):
            return [inputs[0].sum(axis=node.op.axis)]
        if graph.op_name(node.outputs[0]) == "Dot" and sum(flows) == 1:
            used = [pt.isnan(x) if f else pt.neq(x, 0) for x, f in zip(inputs, flows, strict=True)]
            count = pt.matmul(*(each.astype("float64") for each in used))
            return [pt.switch(count > 0, np.float64(np.nan), np.float64(0))]
        return None

    return graph.rewrite([term], hook=hook)[0]


@dataclass(frozen=True)
class Pattern:
    """The effects of each term.

    Attributes
    ----------
    colour : numpy.ndarray
        For each effect, a number that no other effect of any of its terms has.
    index : numpy.ndarray
        For each term and colour, the effect; or the number of effects, if there is none.
    block : numpy.ndarray
        For each effect, its set of effects that are linked through terms.
    """

    colour: np.ndarray
    index: np.ndarray
    block: np.ndarray

    @classmethod
    def find(cls, trace: PartialFunction, size: int, most: float) -> "Pattern":
        """Halve ranges of effects until each term's own are known, probing many ranges at once.

        A term may have `most` effects. If terms have a large share of them, each is given them all.
        """

        def touched(probe: np.ndarray) -> np.ndarray:
            return np.isnan(trace(np.where(probe, np.nan, 0.0))[0])

        everything = touched(np.ones(size, dtype=bool))
        terms = np.flatnonzero(everything)
        ranges = np.zeros(len(terms), dtype=int)
        for shift in reversed(range(max(size - 1, 1).bit_length())):
            colour = _colours(terms, ranges, (size - 1 >> shift + 1) + 1)
            own = np.arange(size) >> shift + 1
            half = np.arange(size) >> shift & 1
            found = []
            for shade in range(colour.max() + 1):
                mine = np.flatnonzero(colour[ranges] == shade)
                for side in (0, 1):
                    hit = mine[touched((colour[own] == shade) & (half == side))[terms[mine]]]
                    found.append((terms[hit], 2 * ranges[hit] + side))
            terms, ranges = (np.concatenate(each) for each in zip(*found, strict=True))
            per_term = np.bincount(terms).max(initial=0)
            if per_term > most:
                raise NotIntegrable(
                    f"a row depends on more than {most} of them, the limit for this outcome"
                )
            if per_term >= DENSE and len(terms) * 2**shift > DENSE_SHARE * len(everything) * size:
                index = np.broadcast_to(np.arange(size), (len(everything), size))
                return cls(np.arange(size), index, np.zeros(size, dtype=int))
        colour = _colours(terms, ranges, size)
        index = np.full((len(everything), colour.max() + 1), size)
        index[terms, colour[ranges]] = ranges
        return cls(
            colour, index, connected_components(_links(terms, ranges, size), directed=False)[1]
        )

    @property
    def position(self) -> np.ndarray:
        """Each effect's place in its block."""
        return pd.Series(self.block).groupby(self.block).cumcount().to_numpy()

    @cached_property
    def by_position(self) -> np.ndarray:
        """Vectors of effects: none, and then those that have each place in their blocks."""
        position = self.position
        return (np.arange(-1, position.max() + 1)[:, None] == position).astype(float)

    @cached_property
    def block_of_term(self) -> np.ndarray:
        """Each term's block, or -1 if it has no effect."""
        return np.append(self.block, -1)[self.index.min(axis=1)]


def _links(terms: np.ndarray, ranges: np.ndarray, size: int) -> sparse.csr_array:
    if (np.bincount(terms).astype(float) ** 2).sum() > MAX_PAIRS:
        raise NotIntegrable("each row depends on too many of them")
    shape = (terms.max(initial=0) + 1, size)
    incidence = sparse.csr_array((np.ones(len(terms)), (terms, ranges)), shape=shape)
    return sparse.csr_array(incidence.T @ incidence)


def _colours(terms: np.ndarray, ranges: np.ndarray, size: int) -> np.ndarray:
    links = _links(terms, ranges, size)
    colour = np.zeros(size, dtype=int)
    earlier = sparse.tril(links, -1, format="csr")
    for i in np.flatnonzero(np.diff(earlier.indptr)).tolist():
        taken = set(colour[earlier.indices[earlier.indptr[i] : earlier.indptr[i + 1]]].tolist())
        colour[i] = next(shade for shade in range(size) if shade not in taken)
    return colour
