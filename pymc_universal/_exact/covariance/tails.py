"""The exact tail of the t statistic at each φ, by conditional Monte Carlo, and its supremum.

Given the residuals, the estimate's error is Normal, so only the residuals are simulated. The
observed ones join the pool. Given the pool, each of its members is as likely to be the observed
one, so the mean of their conditional tails is an exact p-value for any number of draws. It is also
smooth in φ, since the random numbers are shared, and it can be far below 1 / draws.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import optimize, special

from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.seeds import TRIALS, seeded_rng
from pymc_universal._exact.coordinates import EntryValue
from pymc_universal._exact.covariance.statistic import Covariance, Fits, Lattice
from pymc_universal._exact.sandwich import Clusters, Sandwich, Widening
from pymc_universal._exact.tests import confined
from pymc_universal._exact.tolerances import (
    CONFINING_SHARE,
    END_MARGIN,
    EVALUATIONS,
    LIMIT,
    N_CANDIDATES,
    TAIL_MARGIN,
    TAIL_SHARE,
)
from pymc_universal._invariant.regression import LeastSquares
from pymc_universal._likelihood.outcome import flat_values

WORK = 4e7  # multiplications for each member, which set the number of draws
FEWEST_DRAWS, MOST_DRAWS = 100, 2000
LARGEST = 1e6  # statistic, beyond which an interval is the whole line
EDGE_STEP = 0.5  # nats, to which an edge is rounded down, so that searches share their members
MAX_ROUNDS = 8  # of testing a critical value, and raising it


@dataclass(frozen=True)
class Member:
    """The simulation at one φ.

    Attributes
    ----------
    errors : numpy.ndarray
        The mean error of each fit, given its residuals. Shape (n_sets, n_fitted).
    error_root : numpy.ndarray
        The factor of the covariance about that mean.
    """

    fits: Fits
    errors: np.ndarray
    error_root: np.ndarray


class Simulation:
    """The members that have been tried, which all the entries of a model share."""

    def __init__(self, lattice: Lattice, clusters: Clusters, seed: int) -> None:
        self.lattice, self.model, self._clusters, self._seed = (
            lattice,
            lattice.model,
            clusters,
            seed,
        )
        self._log_e_values: dict[bytes, float] = {}
        self._candidates: dict[float, list[np.ndarray]] = {}
        self._members: dict[bytes, Member | None] = {}

    @cached_property
    def observed(self) -> Fits:
        """The fit to the observed residuals."""
        return self.lattice.fit(self.model.residuals[None])

    @cached_property
    def _log_numerator(self) -> float:
        return self.lattice.log_mixture(self.model.residuals)

    def log_e_value(self, covariance: Covariance | None) -> float:
        """Return the evidence of the residuals against a member."""
        if covariance is None:
            return -math.inf
        own = covariance.log_density(self.model.residuals, self.lattice.is_scaled)
        return self._log_numerator - float(own)

    @cached_property
    def _noise(self) -> np.ndarray:
        """Whitened residuals. Shape (n_draws, n_residuals)."""
        multiplicities = self.model.multiplicities
        work = len(self.lattice.points) * len(multiplicities) ** 2
        shape = int(np.clip(WORK / work, FEWEST_DRAWS, MOST_DRAWS)), len(multiplicities)
        rng = seeded_rng(self._seed, TRIALS)
        return np.sqrt(rng.chisquare(multiplicities, shape)) * rng.choice([-1, 1], shape)

    def simulate(self, covariance: Covariance | None) -> Member | None:
        """Draw residuals from a member, add the observed ones, and fit them all."""
        if covariance is None:
            return None
        white = np.r_[self._noise, (covariance.whitener @ self.model.residuals)[None]]
        if self.lattice.is_scaled:
            white /= np.sqrt(np.sum(white**2, axis=1, keepdims=True) / self.degrees)
        fits = self.lattice.fit(white @ covariance.root.T)
        errors = white @ covariance.regression.T - fits.corrections
        return Member(fits, errors, covariance.error_root)

    @property
    def degrees(self) -> float:
        """Those of the error given the pool, which holds only directions if the scale is free."""
        return self.model.multiplicities.sum() if self.lattice.is_scaled else math.inf

    def at(self, x: np.ndarray) -> tuple[Member | None, float]:
        """Return the simulation and the log e-value at some coordinates of φ."""
        key = x.tobytes()
        if key not in self._members:
            covariance = self.lattice.covariance(x)
            self._members[key] = self.simulate(covariance)
            self._log_e_values[key] = self.log_e_value(covariance)
        return self._members[key], self._log_e_values[key]

    def moved(self, x: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Move the free coordinates by some of their units."""
        moved = x.copy()
        moved[self.lattice.free] += steps * self.lattice.units[self.lattice.free]
        return moved

    @cached_property
    def best(self) -> np.ndarray:
        """The coordinates of the REML estimate, near enough."""
        lattice = self.lattice
        start = lattice.points[self.observed.chosen[0]][0]
        if not lattice.free.any():
            return start

        def loss(steps: np.ndarray) -> float:
            covariance = lattice.covariance(self.moved(start, steps))
            return 1e10 if covariance is None else self.log_e_value(covariance)

        origin = np.zeros(lattice.free.sum())
        bounds = [(-LIMIT, LIMIT)] * len(origin)
        found = optimize.minimize(loss, origin, method="SLSQP", bounds=bounds, tol=1e-3)
        return self.moved(start, found.x) if found.fun < loss(origin) else start

    def candidates(self, most_log_e_value: float) -> list[np.ndarray]:
        """List members that the residuals allow: the best, and others that are far apart.

        A tail is often heaviest at the edge of their set. So that is sought beyond each of those,
        and along each coordinate.
        """
        most = EDGE_STEP * math.floor(most_log_e_value / EDGE_STEP - 0.5)
        if most not in self._candidates:
            lattice, best = self.lattice, self.best
            kept = [x for x, each in lattice.points if self.log_e_value(each) < most + EDGE_STEP]
            spread = [best]
            while kept and len(spread) <= N_CANDIDATES:
                gaps = (np.array(kept)[:, None] - np.array(spread)) / lattice.units
                spread.append(kept.pop(np.linalg.norm(gaps, axis=2).min(axis=1).argmax()))
            axes = np.eye(lattice.free.sum())
            rays = [((x - best) / lattice.units)[lattice.free] for x in spread if (x != best).any()]
            distinct = np.unique(
                [each / np.abs(each).max() for each in (*rays, *axes, *-axes)], axis=0
            )
            self._candidates[most] = spread + [self._edge(each, most) for each in distinct]
        return self._candidates[most]

    def _edge(self, ray: np.ndarray, most: float) -> np.ndarray:
        """Go from the best member until the log e-value reaches a level, or to the limit."""

        def excess(length: float) -> float:
            covariance = self.lattice.covariance(self.moved(self.best, length * ray))
            return math.asinh(self.log_e_value(covariance) - most) if covariance else 50.0

        if excess(0) >= 0:
            return self.best
        length = LIMIT if excess(LIMIT) < 0 else optimize.brentq(excess, 0, LIMIT, rtol=0.03)
        return self.moved(self.best, length * ray)

    @cached_property
    def generalised(self) -> tuple[LeastSquares, Sandwich] | None:
        """Generalised least squares at the REML estimate, row by row, and its sandwich."""
        model = self.model
        if self.lattice.covariance(self.best) is None:
            return None
        scale, loadings = model.rows.covariance(model.rows.natural(self.best))
        y = flat_values(model.rows.likelihood.outcomes) - model.offset
        table = np.c_[y, model.design] / scale[:, None]
        # The symmetric root of the precision mixes only rows that share effects.
        scaled = loadings.multiply(1 / scale[:, None]).tocsr()
        squares, axes = np.linalg.eigh((scaled.T @ scaled).toarray())
        roots = np.sqrt(1 + np.maximum(squares, 0))
        table -= scaled @ ((axes / (roots * (1 + roots))) @ (axes.T @ (scaled.T @ table)))
        fit = LeastSquares(table[:, 1:], table[:, 0], self.lattice.is_scaled)
        residuals = fit.residuals / fit.sigma
        return fit, Sandwich(fit.basis, residuals, self._clusters, 0.0, self.lattice.is_scaled)


@dataclass(frozen=True)
class SimulatedTails:
    """The tests of one coefficient or contrast, `value(origin) + slopes @ β`."""

    simulation: Simulation
    value: EntryValue
    slopes: np.ndarray
    guarantee: ClassVar[Guarantee] = "searched"
    is_confined: ClassVar[bool] = True

    @cached_property
    def _contrast(self) -> np.ndarray:
        return self.simulation.model.fit.loadings(self.slopes[None])[0]

    @cached_property
    def _offset(self) -> float:
        return self.value(self.simulation.model.rows.origin)

    @cached_property
    def estimate(self) -> float:
        """The generalised least-squares estimate."""
        plain = self.simulation.model.fit.estimates(self.slopes[None])[0][0]
        return float(
            self._offset + plain - self.simulation.observed.corrections[0] @ self._contrast
        )

    @cached_property
    def _error(self) -> float:
        return float(self.simulation.lattice.errors(self.simulation.observed, self._contrast)[0])

    def _tail(self, member: Member | None) -> Callable[[float], float]:
        """Return the chance at a member that the statistic exceeds any value. Its law is even."""
        if member is None:
            return lambda t: 1.0
        spread = np.linalg.norm(self._contrast @ member.error_root)
        errors = self.simulation.lattice.errors(member.fits, self._contrast) / spread
        shifts = np.outer([1, -1], member.errors @ self._contrast / spread)
        degrees = self.simulation.degrees
        if math.isinf(degrees):
            return lambda t: float(special.ndtr(shifts - t * errors).mean())
        return lambda t: float(special.stdtr(degrees, shifts - t * errors).mean())

    def _highest(self, t: float, n_sides: int) -> tuple[float, list[np.ndarray]]:
        """Search φ for a statistic's highest p-value. Return too the points that were tried."""
        simulation = self.simulation
        p_values: dict[bytes, float] = {}

        def loss(x: np.ndarray) -> float:
            member, log_e_value = simulation.at(x)
            p_values[x.tobytes()] = float(confined(n_sides * self._tail(member)(t), log_e_value))
            return -_log(p_values[x.tobytes()])

        start = min(
            simulation.candidates(loss(simulation.best) - math.log(CONFINING_SHARE)), key=loss
        )
        if size := int(simulation.lattice.free.sum()):
            simplex = np.r_[np.zeros((1, size)), 0.7 * np.eye(size)]
            options = dict(
                initial_simplex=simplex, maxfev=EVALUATIONS * size**1.5, xatol=0.4, fatol=2e-3
            )
            optimize.minimize(
                lambda steps: loss(simulation.moved(start, steps)),
                simplex[0],
                method="Nelder-Mead",
                bounds=[(-LIMIT, LIMIT)] * size,
                options=options,
            )
        tried = sorted(p_values, key=p_values.__getitem__, reverse=True)
        return self._margin * p_values[tried[0]], [np.frombuffer(key) for key in tried]

    @property
    def _margin(self) -> float:
        """The factor on a p-value for what the search may have left, along each coordinate."""
        return TAIL_MARGIN ** max(1, 2 * int(self.simulation.lattice.free.sum()) - 1)

    def p_value(self, value: float, side: int, n_sides: int) -> float:
        """Test the null that the entry is not beyond `value` on this side."""
        t = side * (self.estimate - value) / self._error
        return self._highest(t, n_sides)[0] if t > 0 else 1.0

    def p_value_at(self, natural: np.ndarray, side: int, n_sides: int) -> float:
        """Test one member of the model."""
        simulation, model = self.simulation, self.simulation.model
        rows = model.rows
        factor = model.factor(np.where(rows.frame.any(axis=1), rows.origin, natural))
        covariance = None if factor is None else Covariance(factor, model.multiplicities)
        t = side * (self.estimate - self.value(natural)) / self._error
        tail = self._tail(simulation.simulate(covariance))(t)
        return float(confined(n_sides * tail, simulation.log_e_value(covariance)))

    def end(self, level: float, side: int) -> float:
        """Return an end of the interval. One critical value serves every value of the entry."""
        if level not in self._critical_values:
            self._critical_values[level] = self._critical_value(level)
        return self.estimate - side * self._critical_values[level] * self._error

    @cached_property
    def _critical_values(self) -> dict[float, float]:
        return {}

    def _critical_value(self, level: float) -> float:
        """Raise the critical value to that of each member tried, until the test rejects it."""
        simulation = self.simulation
        wanted = TAIL_SHARE * level / 2 / self._margin
        found, tried = 0.0, [simulation.best]
        for number in range(MAX_ROUNDS):
            for member, log_e_value in map(simulation.at, tried):
                tail = self._tail(member)
                is_kept = confined(math.inf, log_e_value) > level / self._margin
                if (is_kept or not found) and tail(found) > wanted:
                    found = _root(tail, wanted) * (1 + END_MARGIN * number)
            if math.isinf(found):
                break
            p_value, tried = self._highest(found, 2)
            if p_value <= level:
                return found * (1 + END_MARGIN / 2)
        return math.inf

    def widening(self) -> Widening | None:
        """Return the sandwich's test, if the data call for it."""
        if self.simulation.generalised is None:
            return None
        fit, sandwich = self.simulation.generalised
        spread = sandwich.spread(fit.sigma * fit.loadings(self.slopes[None]).T)
        estimate = self._offset + fit.estimates(self.slopes[None])[0][0]
        return Widening(estimate, spread) if spread else None


def _root(tail: Callable[[float], float], chance: float) -> float:
    """Return the statistic at which a tail has fallen to some chance."""
    if tail(LARGEST) > chance:
        return math.inf
    ends = np.log([1 / LARGEST, LARGEST])
    return math.exp(
        optimize.brentq(lambda u: _log(tail(math.exp(u)) / chance), *ends, xtol=1e-4) + 1e-4
    )


def _log(chance: float) -> float:
    return math.log(max(chance, np.finfo(float).tiny))
