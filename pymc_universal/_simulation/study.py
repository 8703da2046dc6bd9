"""The test that a user would run, on data sets that are drawn from the model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_universal._core import arguments, evalues
from pymc_universal._core.errors import NullFitError
from pymc_universal._core.parallel import parallel_map
from pymc_universal._core.seeds import seeded_rng
from pymc_universal._core.splits import Explicit
from pymc_universal._core.text import listed
from pymc_universal._exact.pivot import PivotTest
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._model.prepare import full_fits
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.full_fits import Unbounded
from pymc_universal._simulation.resampling import pooled
from pymc_universal._simulation.simulator import Simulator, Truth
from pymc_universal._universal.design import Design
from pymc_universal._universal.evidence import Evidence, NoEvidence
from pymc_universal._universal.exact import Chosen, ExactDesign
from pymc_universal._universal.request import Request


class Study:
    """Draws data sets, and chooses the test of each as `universal_test` would.

    Parameters
    ----------
    resamples : bool
        Whether other numbers of rows are to be drawn, which count the user's own rows.

    Attributes
    ----------
    methods : dict
        Its keys are the methods that were chosen.
    """

    def __init__(
        self, null: Any, request: Request, *, resamples: bool, wants_e_values: bool = True
    ) -> None:
        self.request, self._wants_e_values = request, wants_e_values
        options = replace(request.options, any_units=False) if resamples else request.options
        self.simulator = Simulator(null, request.model, options)
        self.simulator.check_drawable(self.simulator.alternative)
        self.n_rows = max(map(len, self.simulator.null.likelihood.outcomes))
        self.methods: dict[str, None] = {}
        self._smoothing: list[Smoothing | None] = []
        self._pivots: dict[str, list[float]] = {}

    @property
    def has_independent_rows(self) -> bool:
        """Whether no groups, time or given splits tie the rows together."""
        both = [each.rewritten for each in (self.simulator.alternative, self.simulator.other)]
        is_series = any(o.dependence != "none" for each in both for o in each.model_graph.observed)
        is_grouped = self.request.options.groups is not None or any(each.effects for each in both)
        return not (is_series or is_grouped or isinstance(self.request.scheme, Explicit))

    def describe(self, truth: Truth, without: str = "") -> str:
        """Put a truth in words, less one entry."""
        compiled = self.simulator.alternative.rewritten.compiled()
        lines = [line for name, v in truth.items() for line in compiled.layout(name).describe(v, v)]
        return listed([line for line in lines if not line.startswith(f"{without} =")])

    def _draw(self, truth: Truth, rng: np.random.Generator) -> Comparison:
        read, other = self.simulator.alternative, self.simulator.other
        return Comparison.of(read, other, self.simulator.redraw(read, truth, rng))

    def test(self, truth: Truth, size: int, number: int) -> "Test":
        """Draw one of a series of data sets, with `size` rows, or the model's own if that is 0."""
        request = self.request
        if not self._smoothing:  # That is settled once, so that every data set has the same test.
            first = self._draw(truth, seeded_rng(request.seed))
            bounded = first.bounded(request.smoothing, full_fits.screen, request.seed)
            self._smoothing.append(bounded.smoothing)
        (smoothing,), n_rows = self._smoothing, size or self.n_rows
        rng = seeded_rng(request.seed, n_rows, number)
        copies = [self._draw(truth, rng) for _ in range(math.ceil(n_rows / self.n_rows))]
        copies = [each.smoothed(smoothing) if smoothing else each for each in copies]
        seed = arguments.seed(rng)
        comparison = pooled(copies, size, seed) if size else copies[0]
        chosen = ExactDesign(comparison, request, seed).of_null()
        design = Design(comparison, request.scheme, seed, chosen.method if chosen else None)
        self.methods[(chosen or design.plan).method] = None
        if chosen and isinstance(chosen.test, PivotTest):
            chosen = replace(chosen, test=chosen.test.sharing(self._pivots))
        needs_e_value = self._wants_e_values or chosen is None or chosen.needs_e_value
        return Test(design.evidence() if needs_e_value else NoEvidence(), chosen)

    def run(self, tests: Iterable["Test"], count: int) -> np.ndarray:
        """Return the log e-values and the p-values of some tests. Shape (2, count)."""
        request = self.request
        found = parallel_map(
            partial(Test.run, threshold=request.threshold),
            tests,
            total=count,
            cores=request.cores,
            progressbar=request.progressbar,
            label="Simulating",
        )
        return np.transpose(found)


@dataclass(frozen=True)
class Test:
    """The test of one data set, in a form that can be sent to a worker."""

    evidence: Evidence
    exact: Chosen | None

    def run(self, threshold: float) -> tuple[float, float]:
        """Return the log e-value, or NaN if the null could not be maximised, and the p-value."""
        try:
            log_e_value = self.evidence.run(threshold).log_e_value
        except Unbounded:
            log_e_value = -math.inf
        except NullFitError:
            log_e_value = math.nan
        known = -math.inf if math.isnan(log_e_value) else log_e_value
        return log_e_value, self.exact.run(known).value if self.exact else evalues.p_value(known)
