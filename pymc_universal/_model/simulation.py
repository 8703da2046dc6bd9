"""Drawing data from a model, into containers of our own in place of the user's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import graph, straight_line
from pymc_universal._model.likelihood import Likelihood
from pymc_universal._model.outcome import Outcome
from pymc_universal._model.program import Reader, compiling
from pymc_universal._model.reading import Reading


class Simulator:
    """Holds a model's outcomes, and can replace them by draws from it.

    Attributes
    ----------
    reading : Reading
        The model, observing those containers.
    """

    def __init__(self, reading: Reading) -> None:
        self._original = Reader([seen.data for seen in reading.observed])
        pairs = zip(reading.observed, self._original(), strict=True)
        observed = [
            replace(seen, data=pytensor.shared(values, shape=seen.data.type.shape))
            for seen, values in pairs
        ]
        self.reading = replace(reading, observed=observed)
        self._functions: dict[tuple[str, ...], tuple[list[Variable], Callable]] = {}

    def reset(self) -> None:
        """Hold the user's outcomes as they now stand."""
        for seen, values in zip(self.reading.observed, self._original(), strict=True):
            seen.data.set_value(values)

    def hold(self, outcomes: Sequence[np.ndarray]) -> None:
        """Replace the outcomes."""
        for seen, values in zip(self.reading.observed, outcomes, strict=True):
            shape = graph.data_value(seen.data).shape
            seen.data.set_value(np.array(values.reshape(shape), seen.data.dtype))

    def draw(self, truth: Mapping[str, np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        """Draw outcomes. Variables that `truth` leaves out are drawn afresh, given the rest."""
        given = [each for each in self.reading.unknowns if each.name in truth]
        key = tuple(each.name for each in given)
        with compiling():
            if key not in self._functions:
                self._functions[key] = self._compile([each.value for each in given])
            streams, function = self._functions[key]
            values = (np.array(truth[each.name], each.value.dtype) for each in given)
            try:
                return function(*values, *rng.spawn(len(streams)))
            except NotImplementedError as error:
                raise UnsupportedModelError(
                    f"Data cannot be drawn from this model ({str(error).splitlines()[0]}). Give "
                    "each `CustomDist` a `random` or a `dist`."
                ) from None

    def _compile(self, given: list[Variable]) -> tuple[list[Variable], Callable]:
        reading, raw, drawn = self.reading, dict[Variable, Variable](), dict[Variable, Variable]()
        laws = [(each.value, each.prior) for each in reading.unknowns if each.value not in given]
        for value, law in (*laws, *((seen.value, seen.law) for seen in reading.observed)):
            (raw[value],) = graph.rewrite([law], drawn)
            drawn[value] = value.type.filter_variable(raw[value])
        # A minibatch's placeholder has the length of one batch, and the draws must not.
        outputs = [raw[seen.value] for seen in reading.observed]
        # The model's own generators must not move, so each is replaced by an input.
        streams = {v: v.type() for v in graph_inputs(outputs) if isinstance(v.type, RandomType)}
        outputs = straight_line.inlined(graph.rewrite(outputs, streams))
        function = pytensor.function(
            [*given, *streams.values()], outputs, mode=Mode("py", None), on_unused_input="ignore"
        )
        return list(streams), function


def pooled(copies: Sequence[Likelihood], size: int, seed: int) -> Likelihood:
    """Choose `size` rows at random from several data sets; fewer, for a shorter variable."""
    first = copies[0]
    longest = max(map(len, first.outcomes))
    outcomes = []
    for each in zip(*(likelihood.outcomes for likelihood in copies), strict=True):
        # Variables of one length get the same rows, since they may be paired.
        order = np.random.default_rng(seed).permutation(len(each) * len(each[0]))
        chosen = _joined(each).take(order[: max(round(size * len(each[0]) / longest), 2)])
        outcomes.append(replace(chosen, rows=np.arange(len(chosen)), length=len(chosen)))
    starts: dict[int, int] = {}
    for i in np.argsort(first.order):
        starts.setdefault(len(outcomes[i]), sum(starts))
    return replace(
        first,
        outcomes=tuple(outcomes),
        starts=tuple(starts[len(outcome)] for outcome in outcomes),
        strata=tuple(range(start, start + length) for length, start in starts.items()),
    )


def _joined(outcomes: Sequence[Outcome]) -> Outcome:
    first = outcomes[0]
    columns = zip(*(outcome.columns for outcome in outcomes), strict=True)
    return replace(
        first,
        columns=tuple(map(np.concatenate, columns, first.axes)),
        rows=np.concatenate([outcome.rows for outcome in outcomes]),
        continuous=np.concatenate([outcome.continuous for outcome in outcomes]),
    )
