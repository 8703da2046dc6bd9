"""The compiled likelihood: its value and gradient for any parameters on any set of units.

This is the seam between the model and the statistics. It holds arrays and kernels only, so it
can be sent to another process.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from pymc_universal._likelihood.functions import BoundFunction, PartialFunction
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._optimize.problem import Box, Problem

THINNED = 8_000  # rows that show a likelihood's curvature to within a few per cent


@dataclass(frozen=True)
class Likelihood:
    """A model's log-likelihood, with the data that it had when it was bound.

    Attributes
    ----------
    parameters : Parameters
        The free variables.
    outcomes : tuple of Outcome
        The observed variables.
    first_units : tuple of int
        The number of each variable's first unit. Variables that share rows share units.
    order : tuple of int
        Each variable's place in the alternative model, which may list them differently.
    strata : tuple of range
        The sets of units that a split divides in proportion.
    one_peak : bool
        Whether every local maximum is known to be the global one.
    normal_mixture : tuple of str
        The weights, means and scales, if the model is a plain Normal mixture.
    support_moves : bool
        Whether the parameters decide which outcomes are possible.
    kinked : bool
        Whether the slope may jump.
    hand_written : bool
        Whether some density is the user's own, so that nothing says what range its arguments have.
    ordered : bool
        Whether each row's term is conditional on earlier rows, so that D1 must be the past.
    joint : bool
        Whether some variable's rows are one multivariate draw.
    hard_constraints : BoundFunction or None
        From `z` and `fixed`: whether the constraints are met, how far off, and the gradient.
    latent : Latent or None
        The effects that are integrated out.
    """

    parameters: Parameters
    outcomes: tuple[Outcome, ...]
    first_units: tuple[int, ...]
    order: tuple[int, ...]
    strata: tuple[range, ...]
    one_peak: bool
    normal_mixture: tuple[str, ...]
    support_moves: bool
    kinked: bool
    hand_written: bool
    ordered: bool
    joint: bool
    density: Any
    violation: BoundFunction
    hard_constraints: BoundFunction | None
    latent: Any
    subset: "type[Subset]"

    @property
    def n_units(self) -> int:
        """The number of units."""
        return self.strata[-1].stop

    @cached_property
    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a unit and a block of effects. Units that share a block are dependent."""
        nothing = np.zeros(0, dtype=int)
        return (nothing, nothing) if self.latent is None else self.latent.links(self)

    def _mask(self, units: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.n_units, dtype=bool)
        mask[units] = True
        return mask

    def on(self, units: np.ndarray | None = None, given: np.ndarray | None = None) -> "Subset":
        """Restrict to some units (by default, all), and condition on the `given` ones."""
        fixed = self.parameters.nothing_fixed()
        if units is None:
            return self.subset(self, self.outcomes, fixed)
        mask = self._mask(units)
        spans = zip(self.first_units, self.outcomes, strict=True)
        outcomes = tuple(o.take(np.flatnonzero(mask[start + o.rows])) for start, o in spans)
        alone = self.subset(self, outcomes, fixed)
        if given is None or not len(given) or not self._dependent(mask, given):
            return alone
        parts = (alone, self.on(np.concatenate([units, given])), self.on(given))
        return Conditional(self, outcomes, fixed, parts=parts)

    def _dependent(self, mask: np.ndarray, given: np.ndarray) -> bool:
        units, blocks = self.links
        if self.joint or not len(units):
            return self.joint
        return bool(np.isin(blocks[mask[units]], blocks[self._mask(given)[units]]).any())


@dataclass(frozen=True)
class Subset:
    """The log-likelihood of some units, which holds no outcome of any other unit.

    Attributes
    ----------
    fixed : numpy.ndarray
        Natural values that override `z`.
    bandwidths : numpy.ndarray
        For a smoothed likelihood, those of all its variables.
    copies : int
        How many times each row is repeated; below 1 if the rows stand for more. The value is
        divided by this.
    """

    likelihood: Likelihood
    outcomes: tuple[Outcome, ...]
    fixed: np.ndarray
    bandwidths: np.ndarray = field(default_factory=lambda: np.zeros(0))
    copies: float = 1

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        return [self.bandwidths, *(each for outcome in self.outcomes for each in outcome.columns)]

    @cached_property
    def _outputs(self) -> PartialFunction:
        staged = self.likelihood.density.stage(self.fixed, *self._columns)
        # A climb's last point is looked at again, for its terms and its rounding error.
        remembered = lru_cache(maxsize=1)(lambda key: staged(np.frombuffer(key).copy()))
        return lambda z: remembered(np.asarray(z, dtype=float).tobytes())

    @property
    def size(self) -> int:
        """The number of rows of the longest variable."""
        return max(len(outcome) for outcome in self.outcomes) // math.ceil(self.copies)

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        outputs = self._outputs(z)
        if self.copies != 1:
            return float(outputs[0]) / self.copies, outputs[1] / self.copies
        return float(outputs[0]), outputs[1]

    @np.errstate(all="ignore")
    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log-likelihood, less a bound on its rounding error, and the gradient."""
        try:
            value, gradient = self._evaluate(z)
        except np.linalg.LinAlgError:
            return -math.inf, np.full(len(z), np.nan)
        hard_constraints = self.likelihood.hard_constraints
        allowed = value < math.inf and (
            hard_constraints is None or hard_constraints(z, self.fixed)[0]
        )
        return (value if allowed else -math.inf), gradient

    @np.errstate(all="ignore")
    def rounding_error(self, z: np.ndarray) -> float:
        """Return the bound that a call subtracts."""
        return float(self._outputs(z)[2]) / self.copies

    @np.errstate(all="ignore")
    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return each variable's log-densities, with rows along the first axis."""
        return list(self._outputs(z)[3 : 3 + len(self.outcomes)])

    def terms_given(self, z: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        """Return the log-densities given the values of any effects that are integrated out."""
        return self.terms(z)

    @np.errstate(all="ignore")
    def fails(self, z: np.ndarray) -> bool:
        """Tell whether the value could not be computed. A call reports that, too, as -inf."""
        try:
            value = self._evaluate(z)[0]
        except np.linalg.LinAlgError:
            return True
        return not value < math.inf or (value == -math.inf and bool(self._violations(z)[4]))

    @np.errstate(all="ignore")
    def components(self, z: np.ndarray) -> list[np.ndarray]:
        """Return each mixture's weighted log-densities: a line a term, a column a component."""
        arrays = self._outputs(z)[3 + len(self.outcomes) :] if self.mixtures else []
        return [array.reshape(-1, array.shape[-1]) for array in arrays]

    @property
    def mixtures(self) -> list[Outcome]:
        """The variables that are mixtures."""
        return [outcome for outcome in self.outcomes if outcome.components]

    def _violations(self, z: np.ndarray) -> Sequence[np.ndarray]:
        return self.likelihood.violation(z, self.fixed, *self._columns)

    def violation(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """Return minus the distance from where the likelihood is positive, and its gradient."""
        if self.likelihood.hard_constraints is not None:
            met, distance, gradient = self.likelihood.hard_constraints(z, self.fixed)
            if not met:
                return -float(distance), -gradient
        support, arguments, gradient, *_ = self._violations(z)
        return -float(support + arguments), -gradient

    def is_distribution(self, z: np.ndarray) -> bool:
        """Tell whether every distribution's arguments are in range."""
        return not self._violations(z)[1] > 0

    def is_impossible(self, z: np.ndarray) -> bool:
        """Tell whether the likelihood is 0 at `z` for a reason that no parameter can change."""
        return bool(self._violations(z)[3] > 0) and self(z)[0] == -math.inf

    def problem(self, box: Box) -> Problem:
        """Pose the maximisation within `box`."""
        has_edge = self.likelihood.support_moves or self.likelihood.hard_constraints is not None
        return Problem(self, box, self.violation, has_edge)

    @cached_property
    def thinned(self) -> "Subset | None":
        """Evenly spaced rows of a long likelihood with one peak, which have nearly its shape."""
        step = self.size // max(THINNED, 100 * len(self.fixed))
        if step < 4 or not self.likelihood.one_peak or self.copies > 1:
            return None
        outcomes = tuple(o.take(np.arange(0, len(o), step)) for o in self.outcomes)
        return replace(self, outcomes=outcomes, copies=1 / step)

    def fix(self, fixed: np.ndarray) -> "Subset":
        """Override some natural values."""
        return replace(self, fixed=fixed)

    def sample(self, size: int, rng: np.random.Generator) -> "Subset":
        """Keep up to `size` random rows of each variable."""
        chosen = (rng.choice(len(o), min(size, len(o)), replace=False) for o in self.outcomes)
        outcomes = tuple(o.take(rows) for o, rows in zip(self.outcomes, chosen, strict=True))
        return replace(self, outcomes=outcomes, copies=1)

    def assigned(self, masks: Sequence[np.ndarray]) -> "Subset":
        """Let each mixture's terms use only some components: a line a term, a column each."""
        remaining = iter(masks)
        outcomes = []
        for outcome in self.outcomes:
            if outcome.components:
                allowed = next(remaining).reshape(
                    len(outcome), *outcome.row_shape, outcome.components
                )
                outcome = outcome.with_column(-1, np.where(allowed, 0.0, -np.inf))
            outcomes.append(outcome)
        return replace(self, outcomes=tuple(outcomes))


@dataclass(frozen=True)
class Conditional(Subset):
    """The likelihood of some units given others on which they depend: L(both) / L(given).

    Attributes
    ----------
    parts : tuple of Subset
        The units alone, both sets together, and the given units.
    """

    parts: tuple[Subset, ...] = ()

    def _evaluate(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        (both, rising), (given, falling) = self.parts[1](z), self.parts[2](z)
        return both - given if given > -math.inf else -math.inf, rising - falling

    def fails(self, z: np.ndarray) -> bool:
        """Tell whether either likelihood could not be computed, or the given units' is 0."""
        return self.parts[1].fails(z) or self.parts[2](z)[0] == -math.inf

    def rounding_error(self, z: np.ndarray) -> float:
        """Return the errors of both likelihoods."""
        return self.parts[1].rounding_error(z) + self.parts[2].rounding_error(z)

    def terms(self, z: np.ndarray) -> list[np.ndarray]:
        """Return the terms of the units alone."""
        return self.parts[0].terms(z)

    def fix(self, fixed: np.ndarray) -> "Subset":
        """Override some natural values."""
        return replace(self, fixed=fixed, parts=tuple(part.fix(fixed) for part in self.parts))

    def sample(self, size: int, rng: np.random.Generator) -> "Subset":
        """Keep some of the units alone, to make a start."""
        return self.parts[0].sample(size, rng)
