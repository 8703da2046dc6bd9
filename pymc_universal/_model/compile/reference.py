"""Comparing the compiled likelihood with PyMC's own evaluation of the model, on the user's data."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.compile.row_terms import RowTerms
from pymc_universal._model.graphs import graph, numpy_linker
from pymc_universal._model.graphs.functions import compiling
from pymc_universal._model.read.repairs import log_density

#: Validity: the relative error allowed. A fault in compiling is gross, and rounding is far smaller.
TOLERANCE = 1e-6
#: The lengths of the step from the priors' centre to the point at which the two are compared.
FAR, NEAR = 0.3, 1e-3
#: The error of a chance that PyMC computes as one minus another, and the least that it can be.
CHANCE_ERROR, LEAST_CHANCE = 1e-15, 1e-17
MAX_ROWS, SAMPLED_ROWS = 20_000, 2000  # beyond the first, a sample of the rows is compared


class Reference:
    """The model's log-density, run by PyTensor itself, one operation at a time."""

    def __init__(self, transform: ParameterTransform, row_terms: Sequence[RowTerms]) -> None:
        self.transform, self.row_terms = transform, row_terms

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
            return graph.rewrite(self.transform.express(terms), {s.value: s.data for s in observed})

    @cached_property
    def _whole(self) -> Callable:
        return self._function([], self._whole_terms, stable=False)

    def check(self, likelihood: Likelihood) -> None:
        """Refuse a likelihood that differs from the model's."""
        faults = self._compare(likelihood, FAR)
        # A covariate in large units takes the point so far into a tail that PyMC loses digits.
        if faults and not self._compare(likelihood, FAR, CHANCE_ERROR):
            faults = self._compare(likelihood, NEAR)
        if faults:
            raise UnsupportedModelError(
                f"The compiled likelihood differs from PyMC's own: {faults[0]}. That is a fault in "
                "pymc-universal, so please report it. Meanwhile, give the data as float64 and "
                'pass `backend="numba"`.'
            )

    @np.errstate(all="ignore")
    def _compare(self, likelihood: Likelihood, length: float, error: float = 0) -> list[str]:
        """List the differences at one point, less those that an `error` in a chance explains."""
        data, parameters = likelihood.on(), likelihood.parameters
        step = np.sin(1.0 + np.arange(len(parameters.base)))
        step[list(parameters.discontinuities)] = 0
        z = parameters.box.clip(parameters.base + length * step)
        point = [z, data.fixed, np.cos(1.0 + np.arange(self.transform.n_effects))]
        if data.size <= MAX_ROWS:
            inputs, terms, function = [], self._whole_terms, self._whole
            columns = []
        else:
            data = data.sample(SAMPLED_ROWS, np.random.default_rng(0))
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
        for each, outcome, own, other in zip(
            self.row_terms, data.outcomes, ours, theirs, strict=True
        ):
            if each.observed.dependence != "none" and not sampled:
                own, other = own.sum(), other.sum()
            elif not sampled:
                other = np.moveaxis(other, each.axis, 0)[outcome.columns[0]]
            pairs.append((f"a log-density of `{outcome.name}`", own, other))
        if not self.transform.n_effects and data.likelihood.hard_constraints is None:
            total = sum(np.sum(own) for _, own, _ in pairs)
            pairs.append(("the total", data(z)[0] + data.rounding_error(z), total))
        faults = []
        for what, own, other in pairs:
            own, other = np.ravel(own), np.ravel(other)
            # Where PyMC has overflowed, it has no value to hold ours to.
            wrong = np.isfinite(other) & ~np.isclose(own, other, TOLERANCE, TOLERANCE)
            allowed = np.where(np.minimum(own, other) > math.log(LEAST_CHANCE), CHANCE_ERROR, error)
            wrong &= ~(np.abs(np.exp(own) - np.exp(other)) < allowed)
            if wrong.any():
                faults.append(f"{what} is {own[wrong][0]:.8g} for PyMC's {other[wrong][0]:.8g}")
        return faults
