"""What estimators use besides the likelihood: the prior, Normal moments, and draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_universal._likelihood.functions import BoundFunction, Lazy, PartialFunction
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.outcome import Outcome

MANY_SETS = 8  # of effects, from which a batch is worth compiling


@dataclass(frozen=True)
class Prior:
    """The log prior. Where it was computed from the outcomes, it reads only those it is given."""

    function: BoundFunction
    reads: tuple[int, ...]
    #: The same for many points in one call, if it reads no outcomes and can be batched.
    stacked: Lazy[BoundFunction | None]

    def given(self, data: Subset, jacobian: bool) -> PartialFunction:
        """Return a function from `z` to the log prior, its gradient and the natural values."""
        outcomes = (data.outcomes[i] for i in self.reads)
        values = (np.ascontiguousarray(each.columns[each.own]) for each in outcomes)
        return self.function.stage(data.fixed, np.array(float(jacobian)), *values)


@dataclass(frozen=True)
class Moments:
    """The means and scales of a model with Normal outcomes. They owe nothing to any outcome."""

    function: BoundFunction
    n_effects: int
    #: The same for many sets of effects in one call, if it can be batched.
    stacked: Lazy[BoundFunction | None]

    def __call__(
        self,
        outcomes: Sequence[Outcome],
        z: np.ndarray,
        fixed: np.ndarray,
        effects: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the means of some rows' terms, and below them the scales."""
        found = self.function(z, fixed, np.zeros(self.n_effects) if effects is None else effects)
        return np.array(
            [_by_row(outcomes, [each[None] for each in found[j::2]])[0] for j in (0, 1)]
        )

    @np.errstate(all="ignore")
    def means(
        self, outcomes: Sequence[Outcome], z: np.ndarray, fixed: np.ndarray, effects: np.ndarray
    ) -> np.ndarray:
        """Return the means for sets of effects. From (n_sets, n_effects) to (n_sets, n_terms)."""
        if len(effects) < MANY_SETS or self.stacked.value is None:
            return np.array([self(outcomes, z, fixed, each)[0] for each in effects])
        z, fixed = (np.tile(each, (len(effects), 1)) for each in (z, fixed))
        return _by_row(outcomes, self.stacked.value(z, fixed, effects)[::2])


def _by_row(outcomes: Sequence[Outcome], arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Pick some rows' terms from sets of values for each variable. Shape (n_sets, n_terms)."""
    picked = (
        np.moveaxis(sets, 1 + each.axes[each.own], 1)[:, each.columns[0]]
        for each, sets in zip(outcomes, arrays, strict=True)
    )
    return np.hstack([each.reshape(len(each), -1) for each in picked])


@dataclass(frozen=True)
class Draw:
    """Draws outcomes from the model. It reads no outcome."""

    function: BoundFunction
    n_effects: int
    n_generators: int

    def __call__(self, rows: Subset, z: np.ndarray, rng: np.random.Generator) -> Subset:
        """Return the likelihood of some rows, with outcomes drawn at `z` in place of their own."""
        effects = rng.standard_normal(self.n_effects)
        generators: list[Any] = rng.spawn(self.n_generators)
        drawn = self.function(z, rows.fixed, effects, *generators)
        outcomes = tuple(
            o.with_column(o.own, np.moveaxis(values, o.axes[o.own], 0)[o.columns[0]])
            for o, values in zip(rows.outcomes, drawn, strict=True)
        )
        return replace(rows, outcomes=outcomes)
