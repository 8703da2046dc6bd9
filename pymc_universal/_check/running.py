"""Running a check that has been designed, and gathering its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, pairwise
from typing import Any

import numpy as np

from pymc_universal._check import hazards, invariant, moving, power, sorting
from pymc_universal._check.advice import Family
from pymc_universal._check.directions import family_of, is_binary, step_of, weights_of
from pymc_universal._check.findings import Finding, findings
from pymc_universal._check.method import Check, Checked, Direction
from pymc_universal._check.result import ModelCheck
from pymc_universal._core import evalues
from pymc_universal._core.seeds import DECISION, seeded_rng
from pymc_universal._model.compile.predictions import Predictor
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.read.model_graph import ObservedRV
from pymc_universal._split import economy
from pymc_universal._split.method import Map, SplitEValue, SplitTest, split_e_value
from pymc_universal._split.running import run, smallest_bandwidths
from pymc_universal._universal.plan import INVARIANT, MOVING, N_SPLITS

N_DESCRIBED = 10  # directions
#: After each of these shares of the splits, a check stops if every log e-value is below this one.
HOPELESS = {0.25: -1.5, 0.5: 0.0}


@dataclass(frozen=True)
class Runner:
    """A model's splits, and the arguments that say how to use them."""

    comparison: Comparison
    test: SplitTest
    alpha: float
    cores: int
    progressbar: bool
    only_splits: bool

    @property
    def _observed(self) -> list[ObservedRV]:
        return self.comparison.model.alternative.model_graph.observed

    def by_residuals(self, predictor: Predictor, directions: Sequence[Direction]) -> ModelCheck:
        """Tilt the law of the residuals."""
        likelihood = self.comparison.alternative
        silenced = sorting.silenced(self.comparison, predictor, directions)
        variables = dict.fromkeys(each.variable for each in compress(directions, silenced))
        sorted_by = [likelihood.outcomes[i].name for i in variables]
        check = Check(
            **vars(self.test),
            predictor=predictor,
            directions=directions,
            steps=[step_of(obs) for obs in self._observed],
            binary=[is_binary(obs) for obs in self._observed],
            silenced=silenced,
        )
        found = self._run(check)
        method = None
        values = self._means(found)
        if not self.only_splits:
            values, method = self._add_nuisance_free_e_values(check, found.numerators, values)
        families: list[Family] = ["lifetimes"]
        if "survival" not in predictor.sources:
            families = list(map(family_of, self._observed, likelihood.outcomes))
        result = self._result(found, directions, values, partial(findings, check, families))
        if method == MOVING:
            result = replace(result, report=replace(result.report, maximum="searched"))
        return replace(result, method=method, sorted_by=tuple(sorted_by))

    def by_hazards(
        self, variables: Sequence[int], directions: Sequence[Direction], z: np.ndarray
    ) -> ModelCheck:
        """Tilt the hazards of some variables that are survival data in Poisson form."""
        likelihood = self.comparison.alternative
        kept = []
        for i in variables:
            outcome = likelihood.outcomes[i]
            kept += hazards.directions_among(directions, i, self._observed[i], outcome)
        exposures = {i: hazards.Exposure.find(likelihood, i, z) for i in variables}
        check = hazards.HazardCheck(**vars(self.test), directions=kept, exposures=exposures)
        found = self._run(check)
        return self._result(found, kept, self._means(found), check.findings)

    def _add_nuisance_free_e_values(
        self, check: Check, numerators: list[Checked], by_splits: np.ndarray
    ) -> tuple[np.ndarray, str | None]:
        """Add terms that do not pay for the parameters, and name them, if the model allows any."""
        comparison = self.comparison
        null = invariant.linear_model(comparison)
        if null is not None:
            outcome = comparison.alternative.outcomes[0]
            rng = seeded_rng(check.seed, DECISION)
            logs = invariant.log_e_values(null, outcome, check.directions, rng)
            logs = np.where(check.silenced, -np.inf, logs + np.log1p(-invariant.SPLIT_SHARE))
            return np.logaddexp(logs, by_splits + np.log(invariant.SPLIT_SHARE)), INVARIANT
        if moving.applies(comparison, check.predictor) and comparison.full_fit:
            logs = moving.log_e_values(check, numerators, by_splits, comparison.full_fit)
            return logs, MOVING
        return by_splits, None

    def _run(self, check: SplitTest) -> SplitEValue:
        e_value: Callable[..., SplitEValue] = economy.e_value
        if self.only_splits:
            e_value = split_e_value
        elif check.n_splits >= N_SPLITS and not check.alternative.ordered:
            e_value = _unless_hopeless
        return run(check, self.cores, self.progressbar, e_value)

    def _means(self, found: SplitEValue) -> np.ndarray:
        """Average each direction over the splits. Any that were not run count as 0."""
        share = np.log(len(found.numerators) / self.test.n_splits)
        return np.array([evalues.log_mean(column) for column in _by_direction(found).T]) + share

    def _result(
        self,
        found: SplitEValue,
        directions: Sequence[Direction],
        values: np.ndarray,
        describe: Callable[[Any, Sequence[Direction]], dict[str, Finding]],
    ) -> ModelCheck:
        comparison = self.comparison
        ranked = np.argsort(np.negative(values), kind="stable")
        best = found.numerators[int(_by_direction(found)[:, ranked[0]].argmax())]
        rounded = tuple(
            f"`{obs.name}`, which is taken as rounded to steps of {obs.step:g}"
            for obs in self._observed
            if obs.step
        )
        binary = [is_binary(obs) for obs in self._observed]
        shares = weights_of(directions)
        weights = {directions[j].name: float(shares[j]) for j in ranked}
        return ModelCheck(
            directions={directions[j].name: float(values[j]) for j in ranked},
            findings=describe(best, [directions[j] for j in ranked[:N_DESCRIBED]]),
            alpha=self.alpha,
            model=comparison.null.statement,
            splits=self.test.splits[: len(found.numerators)],
            log_e_values=found.log_e_values,
            log_denominators=found.log_denominators,
            sorted_by=(),
            estimates=tuple(numerator.point for numerator in found.numerators),
            smoothing=comparison.smoothing,
            bandwidths=smallest_bandwidths(found.numerators),
            report=replace(comparison.report(self.test.units, found.suprema), rounded=rounded),
            random_seed=self.test.seed,
            weights=None if self.only_splits else weights,
            why_powerless=power.why_powerless(comparison.alternative, binary, values, self.alpha),
        )


def _unless_hopeless(test: SplitTest, for_each: Map, splits: range) -> SplitEValue:
    """Stop early if no split so far shows any evidence.

    Validity: the caller must count the other splits as 0.
    """
    ends = [int(share * len(splits)) for share in HOPELESS] + [len(splits)]
    found = economy.e_value(test, for_each, splits[: ends[0]])
    for bar, (start, stop) in zip(HOPELESS.values(), pairwise(ends), strict=True):
        if -np.inf < found.log_e_values.max() < bar:
            break
        found = found.followed_by(economy.e_value(test, for_each, splits[start:stop]))
    return found


def _by_direction(found: SplitEValue) -> np.ndarray:
    """Return the log e-values, of shape (n_splits, n_directions)."""
    log_numerators = [numerator.directions for numerator in found.numerators]
    return evalues.log_ratio(log_numerators, found.log_denominators[:, None])
