"""Each outcome's distribution under a fitted model, given the outcomes before it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model import graph
from pymc_universal._model.compile.functions import CompiledFunction, Reader
from pymc_universal._model.compile.transform import ParameterTransform
from pymc_universal._model.dists import describe, dist_name, parts, support_ndim
from pymc_universal._model.model_graph import ObservedRV
from pymc_universal._model.rewrites import series
from pymc_universal._model.rewrites.repairs import log_cdf

#: The lines of a table of predictions, which has a column for each term.
LOG_DENSITY, CDF, FITTED, ZERO_CDF, ZERO_MASS = range(5)


def uncensored(dist: Variable) -> Variable:
    """Look inside a censored law. Its bounds, often set from the outcomes, are no covariate."""
    return parts(dist)[0] if dist_name(dist) == "Censored" else dist


def no_cdf(obs: ObservedRV) -> UnsupportedModelError:
    """Word the refusal of an outcome that cannot be checked."""
    return UnsupportedModelError(
        f"`{obs.name}` is {describe(obs.dist)}, which has no CDF for a single outcome, so "
        "`check_model` cannot form its residuals. Write a more flexible model of the same data, "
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


def _function(transform: ParameterTransform, obs: ObservedRV) -> CompiledFunction:
    if obs.dist is None or (obs.term is not None and obs.dependence != "past" and not obs.step):
        raise no_cdf(obs)
    try:
        if obs.dependence == "past":
            outputs = [series.given_the_past(obs, _log_cdf), pt.zeros(())]
        else:
            outputs = [
                _log_cdf(obs.name, obs.dist, obs.value + obs.step / 2 if obs.step else obs.value),
                _fitted(uncensored(obs.dist)),
            ]
    except NotImplementedError:
        raise no_cdf(obs) from None
    others = {each.value: each.data for each in transform.model_graph.observed if each is not obs}
    outputs = graph.rewrite(transform.express([obs.log_density(), *outputs]), others)
    return CompiledFunction(
        [transform.effects, transform.z, transform.fixed, obs.value], outputs, "numpy"
    )


class CompiledPredictions:
    """The log-density, log CDF and mean of every outcome of a model."""

    def __init__(self, transform: ParameterTransform) -> None:
        observed = transform.model_graph.observed
        self.functions = [_function(transform, obs) for obs in observed]
        self.read = Reader([obs.data.astype(obs.value.dtype) for obs in observed])

    def bind(self, counts: Sequence[bool]) -> "Predictor":
        """Attach the current data. For `counts`, the chance of a zero is predicted too."""
        return Predictor([function.bind() for function in self.functions], self.read(), counts)


@dataclass(frozen=True)
class Predictor:
    """Predicts any rows, each from its own covariates and the rows before it in its group."""

    functions: Sequence[BoundFunction]
    data: Sequence[np.ndarray]
    counts: Sequence[bool]

    def fitted_at(self, z: np.ndarray, d1: Subset) -> Callable[[Subset], list[np.ndarray]]:
        """Return a function from some rows to a table of predictions for each variable."""
        predict = d1.predictor(z)
        return lambda rows: predict(rows, partial(self._tables, z))

    @np.errstate(all="ignore")
    def check_cdfs(
        self, z: np.ndarray, rows: Subset, effects: np.ndarray, steps: Sequence[float]
    ) -> None:
        """Refuse a CDF whose rise is not its density's, as residuals would then be wrong."""
        for which, (outcome, step) in enumerate(zip(rows.outcomes, steps, strict=True)):
            y = outcome.values

            def table(
                values: np.ndarray, which: int = which, outcome: Outcome = outcome
            ) -> np.ndarray:
                moved = outcome.with_column(outcome.own, values.reshape(outcome.values.shape))
                return self._table(which, z, rows.fixed, moved)(effects)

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

    def _tables(self, z: np.ndarray, rows: Subset) -> Callable[[np.ndarray], list[np.ndarray]]:
        variables = [
            [
                self._table(which, z, rows.fixed, outcome.take(places))
                for places in np.arange(len(outcome)).reshape(int(rows.copies), -1)
            ]
            for which, outcome in enumerate(rows.outcomes)
        ]
        return lambda effects: [np.hstack([copy(effects) for copy in each]) for each in variables]

    def _table(
        self, which: int, z: np.ndarray, fixed: np.ndarray, outcome: Outcome
    ) -> Callable[[np.ndarray], np.ndarray]:
        axis, places = outcome.axes[outcome.own], outcome.columns[0]
        values = np.zeros_like(self.data[which])
        staged = [self.functions[which].stage(z, fixed, values.copy())] * self.counts[which]
        np.moveaxis(values, axis, 0)[places] = outcome.values
        staged.insert(0, self.functions[which].stage(z, fixed, values))

        def table(effects: np.ndarray) -> np.ndarray:
            lines = [
                np.moveaxis(np.broadcast_to(line, values.shape), axis, 0)[places].ravel()
                for each in staged
                for line in each(effects)
            ]
            found = np.zeros((5, outcome.values.size))
            found[:3] = lines[0], np.exp(lines[1]), lines[2]
            if self.counts[which]:
                found[3:] = np.exp(lines[4]), np.exp(lines[3])
            return found

        return table
