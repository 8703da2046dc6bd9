"""What the kinds that integrate Normal effects out have in common."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from pymc_universal._fit.search import Search
from pymc_universal._fit.starts import Starts
from pymc_universal._likelihood.functions import BoundFunction, PartialFunction
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._model.analysis import terms
from pymc_universal._model.compile.effect_pattern import Pattern, traced
from pymc_universal._model.compile.kind import Kind, ModelTerms, NotIntegrable
from pymc_universal._model.compile.natural import NaturalCode
from pymc_universal._model.graphs import graph, numpy_linker
from pymc_universal._model.graphs.functions import CompiledFunction, compiling
from pymc_universal._model.graphs.stable import stabilised
from pymc_universal._model.kinds.gaussian.state_space import Chains
from pymc_universal._model.kinds.predictors import Coefficients, suits_design


@dataclass(frozen=True)
class EffectsLikelihood(Likelihood):
    """A likelihood whose rows are tied together by effects.

    Attributes
    ----------
    subset : type
        The way of integrating.
    pattern : Pattern
        The effects of each term of the whole data.
    term_numbers : tuple of numpy.ndarray
        For each observed variable and row, the numbers of its terms in `pattern`.
    forward : BoundFunction
        From `z`, `fixed`, the effects (n_nodes, n_effects) and the rows, to (n_nodes, n_terms).
    backward : BoundFunction or None
        The same with weights after `z`, to the gradients of the values' weighted sum.
    coefficients : Coefficients or None
        In its place, the natural values, if the values are affine in those.
    chains : Chains or None
        The effects in time, if some are the states of a series and so not standard Normal.
    """

    is_product = False
    extra_training_rows = 20

    subset: "type[Integrated]"
    pattern: Pattern
    term_numbers: tuple[np.ndarray, ...]
    forward: BoundFunction
    backward: BoundFunction | None = None
    coefficients: Coefficients | None = None
    chains: Chains | None = None

    def effects_by_row(self, which: int) -> np.ndarray:
        """Number the effects of each row's first term. Shape (n_rows, n_factors)."""
        rows = self.outcomes[which].columns[0]
        first_terms = self.term_numbers[which][rows].reshape(len(rows), -1)[:, 0]
        return self.pattern.index[first_terms]

    @property
    def most_linked(self) -> int:
        """The size of the largest block."""
        return int(np.bincount(self.pattern.block).max())

    @property
    def predicts_in_order(self) -> bool:
        """Whether the effects are a series, which is filtered in time."""
        return self.chains is not None

    def _subset(self, outcomes: tuple[Outcome, ...]) -> Subset:
        return self.subset(self, outcomes, self.parameters.nothing_fixed())

    def numbers(self, outcomes: Sequence[Outcome]) -> np.ndarray:
        """Return the numbers of some rows' terms."""
        pairs = zip(self.term_numbers, outcomes, strict=True)
        return np.concatenate([table[outcome.columns[0]].ravel() for table, outcome in pairs])

    @cached_property
    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a unit and a block of effects on which it depends."""
        blocks = self.pattern.block_of_term[self.numbers(self.outcomes)]
        spans = zip(self.first_units, self.outcomes, self.term_numbers, strict=True)
        units = np.concatenate([np.repeat(at + o.rows, t[0].size) for at, o, t in spans])
        return units[blocks >= 0], blocks[blocks >= 0]

    def _depends(self, units: np.ndarray, given: np.ndarray) -> bool:
        linked, blocks = self.links
        own, others = (blocks[self._mask(each)[linked]] for each in (units, given))
        return bool(np.isin(own, others).any())


def remembered(method: Callable[[Any], Any]) -> Any:
    """Make a property that is computed once for some rows, whatever values are then fixed."""

    @functools.wraps(method)
    def read(self: "Integrated") -> Any:
        if method.__name__ not in self._memory:
            self._memory[method.__name__] = method(self)
        return self._memory[method.__name__]

    return property(read)


@dataclass(frozen=True)
class Integrated(Subset):
    """The likelihood of some units with the effects integrated out."""

    #: Whether it needs only a table of predictors, which a design matrix might give.
    reads_table: ClassVar[bool] = False

    likelihood: EffectsLikelihood

    def fix(self, fixed: np.ndarray) -> Self:
        """Override some natural values, and share what has been worked out of the rows."""
        other = super().fix(fixed)
        other.__dict__["_memory"] = self._memory
        return other

    @cached_property
    def _memory(self) -> dict[str, Any]:
        return {}

    @remembered
    def numbers(self) -> np.ndarray:
        """The numbers of these rows' terms."""
        return self.likelihood.numbers(self.outcomes)

    def _forward_at(self, nodes: np.ndarray) -> PartialFunction:
        """Return a function from `z` to the values at some nodes."""
        return self.likelihood.forward.quietly(self.fixed, nodes, *self._columns)

    def _backward_at(self, nodes: np.ndarray) -> PartialFunction:
        """Return a function from `z` and weights to the gradients of those values' weighted sum."""
        assert self.likelihood.backward is not None
        return self.likelihood.backward.quietly(self.fixed, nodes, *self._columns)

    def likely_effects(self, z: np.ndarray) -> np.ndarray:
        """Return the effects' prior means, unless a kind knows better."""
        return np.zeros(len(self.likelihood.pattern.block))

    def _by_outcome(self, values: np.ndarray) -> list[np.ndarray]:
        shapes = [(len(outcome), *outcome.row_shape) for outcome in self.outcomes]
        pieces = np.split(values, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def _arrivals(self, pieces: Sequence[Any], group: np.ndarray) -> np.ndarray:
        """Sort terms by group and then by piece, and shuffle them unless time matters.

        A file that is sorted by the outcome would otherwise make a right model look wrong.
        """
        keys = [np.full(len(piece.numbers), float(i)) for i, piece in enumerate(pieces)]
        if not self.likelihood.ordered:
            keys = [key + np.random.default_rng(0).random(len(key)) for key in keys]
        return np.lexsort((np.concatenate(keys), group))


def last_rows(rows: Subset, table: np.ndarray) -> list[np.ndarray]:
    """Divide a table's last columns, which are those of `rows`, among their variables."""
    ends = np.cumsum([outcome.values.size for outcome in rows.outcomes])
    return np.split(table[:, table.shape[1] - ends[-1] :], ends[:-1], axis=1)


class _CostlyStarts(Starts):
    first_suffices = True

    def explore(self, search: Search, patience: int, most: int) -> bool:
        """Validity: with the effects gone, few parameters are left, and few starts cover them."""
        return super().explore(search, min(patience, 4 + 3 * search.region.dimension), most)


class Effects(Kind):
    """Compiles some values of each term, for many values of the effects at once."""

    no_smoothing = "A likelihood with effects integrated out"
    subset: ClassVar[type[Integrated]]
    likelihood: ClassVar[type[EffectsLikelihood]] = EffectsLikelihood
    starts: ClassVar[type[Starts]] = _CostlyStarts
    #: The most effects that one term may have.
    max_per_term: ClassVar[float] = math.inf

    def __init__(self, model: ModelTerms) -> None:
        self.model, transform = model, model.transform
        for each in model.lifted:
            obs = each.observed
            if obs.dependence == "joint" or each.support_moves:
                raise NotIntegrable(f"the density of `{obs.name}` is not one that allows it")
            if "float" in obs.data.dtype and terms.expose_mixture(obs.log_density(), obs.value):
                raise NotIntegrable(f"`{obs.name}` is a mixture")
        inputs = [transform.effects, transform.z, transform.fixed, *model.columns]
        self._last: tuple[str, Any] = ("", None)
        self.trace = CompiledFunction(inputs, [traced(self._values(), transform.effects)])

    @abstractmethod
    def _values(self) -> Variable:
        """Return the number, for each term, through which the effects bear on it."""

    @abstractmethod
    def _outputs(self, nodes: Variable) -> tuple[list[Variable], list[Variable]]:
        """Return what `forward` computes, and the inputs along which `backward` differentiates."""

    @abstractmethod
    def _arranged(self, pattern: Pattern) -> dict[str, Any]:
        """Return the likelihood's fields that say how the effects lie, unless they are too many."""

    def _at_nodes(self, values: Variable, nodes: Variable) -> Variable:
        stable = stabilised(graph.rewrite([values], hook=graph.checks_as_values))
        inlined = numpy_linker.inlined(stable)
        effects = self.model.transform.effects
        return vectorize_graph(inlined, {effects: nodes})[0]

    def _is_table_affine(self) -> bool:
        """Tell whether the graph shows the predictors to be affine in the natural values."""
        return False

    @cached_property
    @compiling()
    def _graph(self) -> tuple[list[Variable], list[Variable], list[Variable]]:
        """The first inputs, and `_outputs`. They wait, since the effects may prove too many."""
        transform = self.model.transform
        nodes = pt.matrix("nodes", dtype="float64")
        return [transform.z, transform.fixed, nodes], *self._outputs(nodes)

    @cached_property
    @compiling()
    def _forward(self) -> CompiledFunction:
        first, outputs, _ = self._graph
        return CompiledFunction([*first, *self.model.columns], outputs, self.model.backend)

    @cached_property
    @compiling()
    def _backward(self) -> CompiledFunction:
        model, ((z, *others), outputs, varying) = self.model, self._graph
        weights = [pt.TensorType("float64", (None,) * each.ndim)() for each in outputs]
        total = pt.add(*((each * w).sum() for each, w in zip(outputs, weights, strict=True)))
        slopes = [graph.gradient(total, each) for each in varying]
        inputs = [z, *weights, *others, *model.columns]
        return CompiledFunction(inputs, slopes, model.backend, n_moving=1 + len(weights))

    @cached_property
    @compiling()
    def _coefficient_code(self) -> NaturalCode | None:
        """Compile the natural values, if the graph shows that the table is affine in them."""
        return NaturalCode(self.model.transform) if self._is_table_affine() else None

    def _derivatives(
        self, subset: type[Integrated], parameters: Parameters, pattern: Pattern
    ) -> dict[str, Any]:
        """Return the likelihood's field that gives gradients: by a design, if it can have one."""
        is_suited = subset.reads_table and suits_design(parameters, pattern)
        code = self._coefficient_code if is_suited else None
        if code and (coefficients := Coefficients.of(code, parameters)):
            return {"coefficients": coefficients}
        return {"backward": self._backward.bind()}

    @np.errstate(all="ignore")
    def _pattern(self, z: np.ndarray, fixed: np.ndarray, columns: list[np.ndarray]) -> Pattern:
        """Find which effects each term has, unless the data are those of the last call."""
        trace = self.trace.bind()
        key = joblib.hash([z, columns, trace.data])
        last_key, pattern = self._last  # Read once, as another thread may bind other data.
        if key != last_key:
            staged = trace.stage(z, fixed, *columns)
            size = self.model.transform.n_effects
            pattern = Pattern.find(staged, size, self.max_per_term)
            self._last = key, pattern
        return pattern

    def bind(self, shared: dict[str, Any]) -> Likelihood:
        """Find which rows share effects in the current data."""
        parameters, outcomes = shared["parameters"], shared["outcomes"]
        # Any point will do, so long as nothing in it is 0 by chance.
        z = parameters.base + np.linspace(0.11, 0.23, len(parameters.base))
        z = np.where([j in parameters.discontinuities for j in range(len(z))], parameters.base, z)
        columns = [np.zeros(0), *(column for outcome in outcomes for column in outcome.columns)]
        pattern = self._pattern(z, parameters.nothing_fixed(), columns)
        arranged: dict[str, Any] = {"subset": self.subset} | self._arranged(pattern)
        numbers = []
        count = 0
        for outcome in outcomes:
            width = math.prod(outcome.row_shape)
            table = np.zeros((outcome.columns[0].max() + 1, width), dtype=int)
            table[outcome.columns[0]] = count + np.arange(len(outcome) * width).reshape(-1, width)
            numbers.append(table)
            count += len(outcome) * width
        return self.likelihood(
            **shared,
            starts=self.starts,
            **arranged,
            term_numbers=tuple(numbers),
            forward=self._forward.bind(),
            **self._derivatives(arranged["subset"], parameters, pattern),
        )


def flattened(parts: list[Variable]) -> Variable:
    """Put the terms of all the variables in one vector."""
    flat = [part if part.ndim == 1 else part.ravel() for part in parts]
    return flat[0] if len(flat) == 1 else pt.concatenate(flat)
