"""Each outcome's distribution under a fitted model, given the outcomes before it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood import tabulated
from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import graph, measure
from pymc_universal._model.graphs.dists import describe, dist_name, parts, support_ndim
from pymc_universal._model.graphs.functions import CompiledFunction, Reader
from pymc_universal._model.read.model_graph import ObservedRV
from pymc_universal._model.read.repairs import log_cdf, log_density
from pymc_universal._model.rewrites import conditionals, series

#: The lines of a table of predictions, which has a column for each term.
LOG_DENSITY, CDF, FITTED, ZERO_CDF, ZERO_MASS = range(5)
#: Where a variable's predictions come from: its own CDF; that of each entry of a row given the
#: earlier ones; the same for the rows of one joint draw; its density alone; or a Potential that is
#: to be the chance of outliving each value.
Source = Literal["cdf", "entries", "joint", "density", "survival"]


def uncensored(dist: Variable) -> Variable:
    """Look inside a censored law. Its bounds, often set from the outcomes, are no covariate."""
    return parts(dist)[0] if dist_name(dist) == "Censored" else dist


def not_checkable(obs: ObservedRV) -> UnsupportedModelError:
    """Word the refusal of an outcome that cannot be checked."""
    return UnsupportedModelError(
        f"`{obs.name}` is {describe(obs.dist)}, which gives no distribution for a single outcome, "
        "so `check_model` cannot form its residuals. Write a more flexible model of the same data, "
        "and test against that with `split_lrt(model, model=rival)`."
    )


def _log_cdf(name: str, dist: Variable, value: Variable) -> Variable:
    if support_ndim(dist):
        raise NotImplementedError
    return log_cdf(dist, value)


def _fitted(dist: Variable) -> Variable:
    """Return a law's mean, or else a typical value. Any function of the parameters is valid."""
    for summary in (mean, support_point):
        with contextlib.suppress(NotImplementedError, UndefinedMomentException):
            if not any(map(graph.is_random, ancestors([found := summary(dist)]))):
                return found
    return pt.zeros(())


def _lines(obs: ObservedRV, index: Variable) -> list[Variable]:
    """Return the log-density, log CDF and mean; or if there is no CDF, the density alone."""
    dist, value, is_past = obs.dist, obs.value, obs.dependence == "past"
    if dist is None:
        return [obs.log_density(), pt.zeros(()), pt.zeros(())]
    if is_past and obs.in_turn is None and dist_name(dist) in series.GIVEN_THE_PAST:
        try:
            return [obs.log_density(), series.given_the_past(obs, _log_cdf), pt.zeros(())]
        except NotImplementedError:
            raise not_checkable(obs) from None
    if dist_name(dist) == "Dirichlet" and obs.term is None:
        return conditionals.of_dirichlet(dist, value)
    if obs.dependence == "joint":
        dist, value = conditionals.normal(dist, value[index], index), value[index]
    elif (in_turn := conditionals.in_turn(obs)) is not None:
        dist = in_turn
    elif support_ndim(dist) or (obs.term is not None and not obs.step):
        raise not_checkable(obs)
    density = obs.log_density() if dist is obs.dist else log_density(obs.name, dist, value)
    try:
        cdf = log_cdf(dist, value + obs.step / 2 if obs.step else value)
    except NotImplementedError:
        if dist is not obs.dist or density.ndim != value.ndim or measure.has_atoms(dist):
            raise not_checkable(obs) from None
        return [density]
    return [density, cdf, _fitted(uncensored(dist))]


class CompiledPredictions:
    """The log-density, log CDF and mean of every outcome of a model."""

    def __init__(self, transform: ParameterTransform) -> None:
        observed, index = transform.model_graph.observed, pt.vector(dtype="int64")
        self.functions, self.sources = [], []
        for obs in observed:
            lines = _lines(obs, index)
            self.sources.append(_source(obs, has_cdf=len(lines) > 1))
            if obs.dependence == "joint":
                lines = [pt.zeros_like(obs.value, "float64")[index].set(each) for each in lines]
            others = {each.value: each.data for each in observed if each is not obs}
            inputs = [transform.effects, transform.z, transform.fixed, obs.value, index]
            outputs = graph.rewrite(transform.express(lines), others)
            self.functions.append(CompiledFunction(inputs, outputs, "numpy"))
        self.read = Reader([obs.data.astype(obs.value.dtype) for obs in observed])

    def bind(self, counts: Sequence[bool]) -> "Predictor":
        """Attach the current data. For `counts`, the chance of a zero is predicted too."""
        functions = [function.bind() for function in self.functions]
        counts = [
            c and source in ("cdf", "density")
            for c, source in zip(counts, self.sources, strict=True)
        ]
        return Predictor(functions, self.read(), counts, self.sources)


def _source(obs: ObservedRV, has_cdf: bool) -> Source:
    if obs.dist is None:
        return "survival"
    if obs.dependence == "joint":
        return "joint"
    if dist_name(obs.dist) == "Dirichlet" or conditionals.in_turn(obs) is not None:
        return "entries"
    return "cdf" if has_cdf else "density"


@dataclass(frozen=True)
class Predictor:
    """Predicts any rows, each from its own covariates and the rows before it in its group."""

    functions: Sequence[BoundFunction]
    data: Sequence[np.ndarray]
    counts: Sequence[bool]
    sources: Sequence[Source]

    def fitted_at(self, z: np.ndarray, d1: Subset) -> Callable[[Subset], list[np.ndarray]]:
        """Return a function from some rows to a table of predictions for each variable."""
        predict = d1.predictor(z)
        grids = [
            tabulated.grid(outcome) if source == "density" else None
            for outcome, source in zip(d1.outcomes, self.sources, strict=True)
        ]
        return lambda rows: predict(rows, partial(self._tables, z, grids))

    @np.errstate(all="ignore")
    def check_cdfs(
        self, z: np.ndarray, rows: Subset, effects: np.ndarray, steps: Sequence[float]
    ) -> None:
        """Refuse a CDF whose rise is not its density's, as residuals would then be wrong."""
        for which, (outcome, step) in enumerate(zip(rows.outcomes, steps, strict=True)):
            if self.sources[which] != "cdf":
                continue  # The CDF is worked out here, and is not the model's to get wrong.
            y = outcome.values

            def table(
                values: np.ndarray, which: int = which, outcome: Outcome = outcome
            ) -> np.ndarray:
                moved = outcome.with_column(outcome.own, values.reshape(outcome.values.shape))
                return self._table(which, z, rows.fixed, moved, moved)(effects)

            here, y = table(y), y.ravel()
            density = np.exp(here[LOG_DENSITY])
            usable = (here[CDF] > 0.02) & (here[CDF] < 0.98) & (density > 0) & (density < np.inf)
            if step:
                rise, wanted = here[CDF] - table(y - step)[CDF], density
            else:
                usable &= outcome.continuous.ravel()
                half = np.where(usable, 1e-4 / density, 0)
                rise, wanted = table(y + half)[CDF] - table(y - half)[CDF], 2 * half * density
            # Below its support a hand-written CDF may be undefined, and a density may have a kink.
            wrong = np.abs(rise - wanted) > 0.01 * wanted + 1e-7
            if (here[CDF] > 1 + 1e-6).any() or wrong[usable].sum() > 2 + 0.2 * usable.sum():
                raise UnsupportedModelError(
                    f"The CDF of `{outcome.name}` does not match its density, so it is that of "
                    "another distribution. Correct its `logcdf` or its `logp`."
                )

    def _tables(
        self, z: np.ndarray, grids: Sequence[np.ndarray | None], rows: Subset
    ) -> Callable[[np.ndarray], list[np.ndarray]]:
        variables: list[list[Callable[[np.ndarray], np.ndarray]]] = []
        for which, (outcome, grid) in enumerate(zip(rows.outcomes, grids, strict=True)):
            copies = map(outcome.take, np.arange(len(outcome)).reshape(int(rows.copies), -1))
            if grid is not None:
                variables.append(
                    [partial(self._tabulated, which, z, rows.fixed, c, grid) for c in copies]
                )
            else:
                given = rows.history[0].outcomes[which]
                variables.append(
                    [self._table(which, z, rows.fixed, each, given) for each in copies]
                )
        return lambda effects: [np.hstack([copy(effects) for copy in each]) for each in variables]

    def _lines(
        self, which: int, z: np.ndarray, fixed: np.ndarray, outcome: Outcome, given: Outcome
    ) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Evaluate a variable's function on some rows. A joint draw's take in the `given` ones."""
        axis, places = outcome.axes[outcome.own], outcome.columns[0]
        values, index = np.zeros_like(self.data[which]), places
        if self.sources[which] == "entries":
            # The other rows must pass their own checks. Each row's entries read that row alone.
            values = self.data[which].copy()
        elif self.sources[which] == "joint" and given.columns[0][0] not in places:
            values[given.columns[0]], index = given.values, np.r_[given.columns[0], places]
        np.moveaxis(values, axis, 0)[places] = outcome.values
        staged = self.functions[which].stage(z, fixed, values, index)
        return lambda effects: [
            np.moveaxis(np.broadcast_to(line, values.shape), axis, 0)[places].ravel()
            for line in staged(effects)
        ]

    def _table(
        self, which: int, z: np.ndarray, fixed: np.ndarray, outcome: Outcome, given: Outcome
    ) -> Callable[[np.ndarray], np.ndarray]:
        own, at_zero = self._lines(which, z, fixed, outcome, given), None
        if self.counts[which]:
            zeros = outcome.with_column(outcome.own, np.zeros_like(outcome.values))
            at_zero = self._lines(which, z, fixed, zeros, zeros)

        def table(effects: np.ndarray) -> np.ndarray:
            lines, found = own(effects), np.zeros((5, outcome.values.size))
            found[:3] = lines[0], np.exp(lines[1]), lines[2]
            if at_zero:
                found[[ZERO_MASS, ZERO_CDF]] = np.exp(at_zero(effects)[:2])
            return found

        return table

    def _tabulated(
        self,
        which: int,
        z: np.ndarray,
        fixed: np.ndarray,
        outcome: Outcome,
        grid: np.ndarray,
        effects: np.ndarray,
    ) -> np.ndarray:
        """Work out the table from the density at each point of a grid."""

        def log_density(value: float) -> np.ndarray:
            moved = outcome.with_column(outcome.own, np.full(outcome.values.shape, value))
            return self._lines(which, z, fixed, moved, moved)(effects)[0]

        y, logs = outcome.values.ravel(), np.array([log_density(value) for value in grid])
        if outcome.continuous.any():
            return np.vstack([*tabulated.of_density(grid, logs, y), 0 * y, 0 * y])
        found = np.vstack([*tabulated.of_counts(grid, logs, y), 0 * y, 0 * y])
        if self.counts[which]:
            log_mass, found[ZERO_CDF], _ = tabulated.of_counts(grid, logs, 0 * y)
            found[ZERO_MASS] = np.exp(log_mass)
        return found
