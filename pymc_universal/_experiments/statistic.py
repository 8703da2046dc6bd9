"""The score statistic, and its comparison with the assignments that could have been drawn."""

import contextlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import logsumexp

from pymc_universal._core import evalues
from pymc_universal._core.parallel import tracked
from pymc_universal._core.seeds import TRIALS, seeded_rng
from pymc_universal._experiments.adaptive import log_e_value
from pymc_universal._experiments.assignments import Assignment
from pymc_universal._experiments.tolerances import TIE

#: A direction bears on the treatment if the assignment accounts for this share of its variance.
LEAST_SHARE = 1e-3
#: The share of a direction's variance under the design that is kept when it is studentised.
SHRINKAGE = 0.1
#: If one arm lies so far off that the fit takes it for outliers, a score that falls back to 0 sees
#: no effect. The scores' signs still do. Their statistic is used where it is larger by this much,
SIGN_HANDICAP = 5.0
SIGN_WEIGHT = 0.05  # and their bets have this share of a martingale's weight


class Statistic:
    """The studentised score statistic of any assignments, of shape (n_assignments, n_units).

    Attributes
    ----------
    parts : numpy.ndarray
        Shape (n_arms, n_units, n_directions). The sum has unit variance under the design.
    signs : Statistic or None
        The same for the signs of the units' scores, if `with_signs`.
    """

    def __init__(self, design: Assignment, by_unit: np.ndarray, with_signs: bool = False) -> None:
        parts = design.centred(by_unit)

        def variance(values: np.ndarray) -> np.ndarray:
            weighted = (values * np.sqrt(design.chances)[..., None]).reshape(-1, values.shape[2])
            return weighted.T @ weighted

        whole = variance(by_unit)
        whole += np.diag(1e-9 * np.diag(whole) + 1e-12 * whole.max() + 1e-300)
        shares, axes = linalg.eigh(variance(parts), whole)
        kept = shares > max(LEAST_SHARE * shares.max(), 1e-10)
        if not kept.any():
            raise NoDirection
        axes = axes[:, kept] / np.sqrt(shares[kept])
        self.parts = parts @ axes
        self.size = int(kept.sum())
        self.signs = None
        if with_signs:
            contrasts = (by_unit - by_unit.mean(axis=0)) @ axes
            lengths = np.sqrt((contrasts**2).sum(axis=(0, 2), keepdims=True))
            with contextlib.suppress(NoDirection):
                self.signs = Statistic(design, contrasts / np.maximum(lengths, 1e-8))

    def __call__(self, assignments: np.ndarray) -> np.ndarray:
        """Return the statistic of each assignment."""
        found = []
        units = np.arange(assignments.shape[1])
        for some in np.array_split(assignments, min(self.size, len(assignments))):
            parts = self.parts[some, units]
            totals = parts.sum(axis=1)[..., None]
            variances = (1 - SHRINKAGE) * parts.mT @ parts + SHRINKAGE * np.eye(self.size)
            found.append((totals * np.linalg.solve(variances, totals)).sum(axis=(1, 2)))
        if self.signs is None:
            return np.concatenate(found)
        return np.maximum(np.concatenate(found), self.signs(assignments) - SIGN_HANDICAP)


class NoDirection(Exception):
    """Reassigning the treatment changes no score."""


@dataclass(frozen=True)
class Reassigned:
    """The real assignment's statistic, among those that the design could have given.

    Attributes
    ----------
    values, chances : numpy.ndarray
        The statistics, the real one among them, and the chance of each. A martingale has none.
    size : int
        The number of directions.
    """

    observed: float
    values: np.ndarray
    chances: np.ndarray
    log_e_value: float
    size: int

    @property
    def p_value(self) -> float:
        """The chance of a statistic at least as large as the real one."""
        if not len(self.values):
            return evalues.p_value(self.log_e_value)
        p_value = math.fsum(self.chances[self.values >= self.observed * (1 - TIE) - TIE])
        return min(round(p_value, 15), 1.0)

    def excess(self, alpha: float) -> float:
        """Measure the evidence, nearly continuously, so that it is positive just if it rejects."""
        if len(self.values):
            # Ties with the real assignment move with it, and so cannot be the critical value.
            is_tied = np.abs(self.values - self.observed) <= TIE * (1 + self.observed)
            order = np.argsort(np.where(is_tied, -np.inf, -self.values))
            critical = self.values[order[np.argmax(np.cumsum(self.chances[order]) > alpha + TIE)]]
            distance = math.sqrt(max(self.observed, 0)) - math.sqrt(max(critical, 0))
        else:
            distance = math.asinh(self.log_e_value + math.log(alpha))
        return math.copysign(abs(distance) + TIE, alpha - self.p_value)


@dataclass(frozen=True)
class Randomization:
    """The test of a design, for any scores. It always draws the same assignments."""

    design: Assignment
    draws: int
    seed: int
    with_signs: bool

    @property
    def is_enumerated(self) -> bool:
        """Whether every possible assignment is used."""
        return not self.design.is_adaptive and self.design.log_count < math.log(self.draws + 1.5)

    @cached_property
    def _every(self) -> tuple[np.ndarray, np.ndarray]:
        return self.design.every()

    def statistic(self, by_entry: np.ndarray, design: Assignment | None = None) -> Statistic:
        """Add up scores of shape (n_arms, n_entries, n_directions) by unit, and studentise them."""
        design = design or self.design
        by_unit = np.zeros((len(by_entry), len(design.arm), by_entry.shape[2]))
        np.add.at(by_unit.swapaxes(0, 1), design.unit, by_entry.swapaxes(0, 1))
        return Statistic(design, by_unit, self.with_signs)

    def __call__(self, by_entry: np.ndarray, progressbar: bool = False) -> Reassigned:
        """Compare the real assignment with the others."""
        design = self.design
        statistic = self.statistic(by_entry)
        observed = float(statistic(design.arm[None])[0])
        if design.is_adaptive:
            # Validity: the real propensities depend on the arms, so they must not scale the bets.
            even = self.statistic(by_entry, design.with_even_chances())
            log_e = log_e_value(design, even.parts)
            if even.signs:
                both = [log_e, log_e_value(design, even.signs.parts)]
                log_e = float(logsumexp(both, b=[1 - SIGN_WEIGHT, SIGN_WEIGHT]))
            return Reassigned(observed, np.zeros(0), np.zeros(0), log_e, statistic.size)
        if self.is_enumerated:
            assignments, chances = self._every
            values = statistic(assignments)
        else:
            batches = enumerate(design.drawn(self.draws, seeded_rng(self.seed, TRIALS)), 1)
            total = math.ceil(self.draws / design.batch_size)
            shown = tracked(batches, lambda pair: pair[0], total, progressbar, "Assigning again")
            values = np.concatenate([[observed], *(statistic(batch) for _, batch in shown)])
            chances = np.full(self.draws + 1, 1 / (self.draws + 1))
        # Half of a score statistic stands for the log of a likelihood ratio.
        log_e = observed / 2 - float(logsumexp(values / 2, b=chances))
        return Reassigned(observed, values, chances, log_e, statistic.size)
