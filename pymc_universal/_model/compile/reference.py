"""Comparing the compiled likelihood with PyMC's own evaluation of the model, on the user's data."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.compile import tolerances
from pymc_universal._model.compile.row_terms import RowTerms
from pymc_universal._model.graphs import graph, numpy_linker
from pymc_universal._model.graphs.functions import compiling
from pymc_universal._model.read.repairs import log_density


class Reference:
    """The model's log-density, run by PyTensor itself, one operation at a time."""

    def __init__(self, transform: ParameterTransform, row_terms: Sequence[RowTerms]) -> None:
        self.transform = transform
        self.row_terms = row_terms

    def _function(self, inputs: list[Variable], terms: list[Variable], stable: bool) -> Callable:
        transform = self.transform
        with compiling():
            terms = graph.rewrite(numpy_linker.inlined(terms), hook=graph.checks_as_values)
            return pytensor.function(
                [transform.z, transform.fixed, transform.effects, *inputs],
                rewrite_pregrad(terms) if stable else terms,
                mode=Mode("py", None),
                on_unused_input="ignore",
            )

    @cached_property
    def _whole_terms(self) -> list[Variable]:
        observed = self.transform.model_graph.observed
        with compiling():
            # A series is left to PyMC whole, so that the way it is broken into rows is checked too.
            terms = [
                s.log_density() if s.dependence == "none" else log_density(s.name, s.dist, s.value)
                for s in observed
            ]
            return graph.rewrite(self.transform.express(terms), self.transform.model_graph.outcomes)

    @cached_property
    def _whole(self) -> Callable:
        return self._function([], self._whole_terms, stable=False)

    def check(self, likelihood: Likelihood) -> None:
        """Refuse a likelihood that differs from the model's."""
        far = partial(self._compare, likelihood, tolerances.FAR_STEP)
        faults = far()
        # A covariate in large units takes the point so far into a tail that PyMC loses digits.
        if faults and not far(math.inf):
            # Priors may put their own centre there, and a discrete term is then a tiny chance.
            is_discrete = not any(each.continuous.any() for each in likelihood.outcomes)
            error = tolerances.TAIL_ERROR if is_discrete else 0
            faults = self._compare(likelihood, tolerances.NEAR_STEP, error)
        if faults:
            raise UnsupportedModelError(
                f"The compiled likelihood differs from PyMC's own: {faults[0]}. That is a fault in "
                "pymc-universal, so please report it. Meanwhile, give the data as float64 and "
                'pass `backend="numba"`.'
            )

    @np.errstate(all="ignore")
    def _compare(self, likelihood: Likelihood, length: float, error: float = 0) -> list[str]:
        """List the differences at one point, allowing a relative `error` in the log of a tail."""
        data = likelihood.on()
        parameters = likelihood.parameters
        step = np.sin(1.0 + np.arange(len(parameters.base)))
        step[list(parameters.discontinuities)] = 0
        z = parameters.box.clip(parameters.base + length * step)
        point = [z, data.fixed, np.cos(1.0 + np.arange(self.transform.n_effects))]
        if data.size <= tolerances.MAX_COMPARED:
            inputs = []
            terms = self._whole_terms
            function = self._whole
            columns = []
        else:
            data = data.sample(tolerances.SAMPLED_ROWS, np.random.default_rng(0))
            inputs = [row.holder for each in self.row_terms for row in each.inputs]
            terms = [each.term for each in self.row_terms]
            function = self._function(inputs, terms, stable=False)
            columns = [column for outcome in data.outcomes for column in outcome.columns]
        try:
            ours = data.terms_given(z, point[2])
            faults = self._faults(data, z, ours, function(*point, *columns), bool(columns), error)
            if faults:
                # Far in a tail, only the rewrites that PyMC also applies keep the digits.
                theirs = self._function(inputs, terms, stable=True)(*point, *columns)
                faults = self._faults(data, z, ours, theirs, bool(columns), error)
        except np.linalg.LinAlgError:
            return []  # The model has no value at this point, so there is nothing to compare.
        return faults

    def _faults(
        self,
        data: Subset,
        z: np.ndarray,
        ours: Sequence[np.ndarray],
        theirs: Sequence[np.ndarray],
        sampled: bool,
        error: float,
    ) -> list[str]:
        pairs: list[tuple[str, Any, Any]] = []
        by_variable = zip(self.row_terms, data.outcomes, ours, theirs, strict=True)
        for each, outcome, own, other in by_variable:
            if each.observed.dependence != "none" and not sampled:
                own = own.sum()
                other = other.sum()
            elif not sampled:
                other = np.moveaxis(other, each.axis, 0)[outcome.columns[0]]
            pairs.append((f"a log-density of `{outcome.name}`", own, other))
        if not self.transform.n_effects and data.likelihood.hard_constraints is None:
            total = sum(np.sum(own) for _, own, _ in pairs)
            pairs.append(("the total", data(z)[0] + data.rounding_error(z), total))
        faults = []
        for what, own, other in pairs:
            own = np.ravel(own)
            other = np.ravel(other)
            wrong = _differ(own, other, error)
            if wrong.any():
                faults.append(f"{what} is {own[wrong][0]:.8g} for PyMC's {other[wrong][0]:.8g}")
        return faults


def _differ(ours: np.ndarray, theirs: np.ndarray, error: float) -> np.ndarray:
    """Mark the log-densities that differ. Where PyMC has overflowed, it has no value to compare."""
    is_close = np.isclose(ours, theirs, tolerances.REFERENCE_ERROR, tolerances.REFERENCE_ERROR)
    is_resolved = np.minimum(ours, theirs) > math.log(tolerances.LEAST_PROBABILITY)
    is_slight = is_resolved | (np.abs(ours / theirs - 1) <= error)
    is_close |= is_slight & (np.abs(np.exp(ours) - np.exp(theirs)) < tolerances.PROBABILITY_ERROR)
    return np.isfinite(theirs) & ~is_close
