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
from pymc_universal._model.compile import tolerances
from pymc_universal._model.graphs import graph, measure
from pymc_universal._model.graphs.dists import describe, dist_name, parts, support_ndim
from pymc_universal._model.graphs.functions import CompiledFunction, Reader
from pymc_universal._model.read.model_graph import ObservedRV
from pymc_universal._model.read.repairs import log_cdf, log_density
from pymc_universal._model.rewrites import conditionals, series

#: The rows of a table of predictions, whose shape is (5, n_terms).
LOG_DENSITY, CDF, FITTED, ZERO_CDF, ZERO_MASS = range(5)
#: Where a variable's predictions come from: its own CDF; that of each entry of a row given the
#: earlier ones; the same for the rows of one joint draw; its density alone; or a Potential that is
#: to be the chance of outliving each value.
Source = Literal["cdf", "entries", "joint", "density", "survival"]


def uncensored(dist: Variable) -> Variable:
    """Look inside any censoring. Its bounds, often set from the outcomes, are no covariate."""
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
    """Return the mean, or else a typical value. Any function of the parameters is valid."""
    for summary in (mean, support_point):
        with contextlib.suppress(NotImplementedError, UndefinedMomentException):
            if not any(map(graph.is_random, ancestors([found := summary(dist)]))):
                return found
    return pt.zeros(())


def _outputs(obs: ObservedRV, index: Variable) -> list[Variable]:
    """Return the log-density, log CDF and mean; or if there is no CDF, the density alone."""
    dist = obs.dist
    value = obs.value
    is_past = obs.dependence == "past"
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
        dist = conditionals.normal(dist, value[index], index)
        value = value[index]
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
        observed = transform.model_graph.observed
        index = pt.vector(dtype="int64")
        self.functions = []
        self.sources = []
        for obs in observed:
            outputs = _outputs(obs, index)
            self.sources.append(_source(obs, has_cdf=len(outputs) > 1))
            if obs.dependence == "joint":
                outputs = [pt.zeros_like(obs.value, "float64")[index].set(each) for each in outputs]
            others = {each.value: each.data for each in observed if each is not obs}
            inputs = [transform.effects, transform.z, transform.fixed, obs.value, index]
            outputs = graph.rewrite(transform.express(outputs), others)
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
            # Any other CDF is worked out here, and is not the model's to get wrong.
            if self.sources[which] == "cdf":
                _check_cdf(partial(self._at, which, z, rows.fixed, outcome, effects), outcome, step)

    def _at(
        self,
        which: int,
        z: np.ndarray,
        fixed: np.ndarray,
        outcome: Outcome,
        effects: np.ndarray,
        values: np.ndarray,
    ) -> np.ndarray:
        """Return the table at other outcomes, of shape (n_terms,)."""
        moved = outcome.with_column(outcome.own, values.reshape(outcome.values.shape))
        return self._table(which, z, fixed, moved, moved)(effects)

    def _tables(
        self, z: np.ndarray, grids: Sequence[np.ndarray | None], rows: Subset
    ) -> Callable[[np.ndarray], list[np.ndarray]]:
        variables = []
        for which, (outcome, grid) in enumerate(zip(rows.outcomes, grids, strict=True)):
            tables: list[Callable[[np.ndarray], np.ndarray]]
            copies = map(outcome.take, np.arange(len(outcome)).reshape(int(rows.copies), -1))
            if grid is not None:
                tables = [partial(self._tabulated, which, z, rows.fixed, c, grid) for c in copies]
            else:
                given = rows.history[0].outcomes[which]
                tables = [self._table(which, z, rows.fixed, each, given) for each in copies]
            variables.append(tables)
        return lambda effects: [np.hstack([copy(effects) for copy in each]) for each in variables]

    def _outputs(
        self, which: int, z: np.ndarray, fixed: np.ndarray, outcome: Outcome, given: Outcome
    ) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Evaluate a variable's function on some rows. A joint draw's take in the `given` ones."""
        axis = outcome.axes[outcome.own]
        places = outcome.columns[0]
        values = np.zeros_like(self.data[which])
        index = places
        if self.sources[which] == "entries":
            # The other rows must pass their own checks. Each row's entries read that row alone.
            values = self.data[which].copy()
        elif self.sources[which] == "joint" and given.columns[0][0] not in places:
            values[given.columns[0]] = given.values
            index = np.r_[given.columns[0], places]
        np.moveaxis(values, axis, 0)[places] = outcome.values
        staged = self.functions[which].stage(z, fixed, values, index)
        return lambda effects: [
            np.moveaxis(np.broadcast_to(output, values.shape), axis, 0)[places].ravel()
            for output in staged(effects)
        ]

    def _table(
        self, which: int, z: np.ndarray, fixed: np.ndarray, outcome: Outcome, given: Outcome
    ) -> Callable[[np.ndarray], np.ndarray]:
        own = self._outputs(which, z, fixed, outcome, given)
        at_zero = None
        if self.counts[which]:
            zeros = outcome.with_column(outcome.own, np.zeros_like(outcome.values))
            at_zero = self._outputs(which, z, fixed, zeros, zeros)

        def table(effects: np.ndarray) -> np.ndarray:
            outputs = own(effects)
            found = np.zeros((5, outcome.values.size))
            found[:3] = outputs[0], np.exp(outputs[1]), outputs[2]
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
            return self._outputs(which, z, fixed, moved, moved)(effects)[0]

        y = outcome.values.ravel()
        logs = np.array([log_density(value) for value in grid])
        if outcome.continuous.any():
            return np.vstack([*tabulated.of_density(grid, logs, y), 0 * y, 0 * y])
        found = np.vstack([*tabulated.of_counts(grid, logs, y), 0 * y, 0 * y])
        if self.counts[which]:
            log_mass, found[ZERO_CDF], _ = tabulated.of_counts(grid, logs, 0 * y)
            found[ZERO_MASS] = np.exp(log_mass)
        return found


def _check_cdf(table: Callable[[np.ndarray], np.ndarray], outcome: Outcome, step: float) -> None:
    y = outcome.values.ravel()
    here = table(y)
    density = np.exp(here[LOG_DENSITY])
    is_central = np.minimum(here[CDF], 1 - here[CDF]) > tolerances.CDF_TAIL
    usable = is_central & (density > 0) & (density < np.inf)
    if step:
        rise = here[CDF] - table(y - step)[CDF]
        wanted = density
    else:
        usable &= outcome.continuous.ravel()
        half = np.where(usable, 1e-4 / density, 0)
        rise = table(y + half)[CDF] - table(y - half)[CDF]
        wanted = 2 * half * density
    # Below its support a hand-written CDF may be undefined, and a density may have a kink.
    wrong = np.abs(rise - wanted) > tolerances.RISE_ERROR * wanted + tolerances.RISE_FLOOR
    has_many_wrong = wrong[usable].sum() > 2 + tolerances.WRONG_SHARE * usable.sum()
    if has_many_wrong or (here[CDF] > 1 + tolerances.CDF_EXCESS).any():
        raise UnsupportedModelError(
            f"The CDF of `{outcome.name}` does not match its density, so it is that of "
            "another distribution. Correct its `logcdf` or its `logp`."
        )
