"""The optimisers, on problems whose supremum is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from pymc_universal._optimize import ellipsoid
from pymc_universal._optimize.constrained import maximise_subject_to
from pymc_universal._optimize.local import enter, maximise
from pymc_universal._optimize.newton import ascend
from pymc_universal._optimize.problem import Box, Constraints, Problem

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SEEDS = st.integers(0, 2**32)


def box(size, lower=-np.inf, upper=np.inf, curved=False):
    return Box(np.full(size, lower, float), np.full(size, upper, float), np.full(size, curved))


def quadratic(design, target):
    return lambda z: (-((design @ z - target) ** 2).sum() / 2, (target - design @ z) @ design)


def assert_reaches(peak, supremum, within=1e-6):
    """The value and its gap must cover the supremum, and not by much."""
    assert peak.verified
    assert supremum - 1e-8 <= peak.value + peak.gap <= supremum + within


@given(SEEDS, st.integers(1, 12))
def test_least_squares_in_any_units(seed, size):
    rng = np.random.default_rng(seed)
    columns, target = rng.normal(size=(40, size)) + 30, rng.normal(size=40)
    best = quadratic(columns, target)(np.linalg.lstsq(columns, target)[0])[0]
    problem = Problem(quadratic(columns * 10 ** rng.uniform(-6, 6, size), target), box(size))
    assert_reaches(ascend(problem, np.zeros(size)), best)


@given(SEEDS)
def test_least_squares_within_bounds(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(20, 5)), 3 * rng.normal(size=20)
    best = optimize.lsq_linear(design, target, (0, 0.5), method="bvls")
    peak = maximise(Problem(quadratic(design, target), box(5, 0, 0.5)), np.full(5, 0.2))
    assert_reaches(peak, -best.cost)


def test_a_curved_valley():
    problem = Problem(lambda z: (-optimize.rosen(z), -optimize.rosen_der(z)), box(3))
    assert_reaches(maximise(problem, np.array([-1.2, 1, -1])), 0)


def test_a_saddle_is_left():
    def objective(z):
        return -(z[0] ** 2) - (z[1] ** 2 - 1) ** 2, np.array(
            [-2 * z[0], -4 * z[1] * (z[1] ** 2 - 1)]
        )

    assert_reaches(maximise(Problem(objective, box(2)), np.zeros(2)), 0)


def test_a_supremum_at_infinity_and_a_start_on_a_plateau():
    falling = Problem(lambda z: (-np.exp(z[0]), -np.exp(z)), box(1, curved=True))
    assert_reaches(maximise(falling, np.ones(1)), 0)

    def objective(z):
        return -((np.exp(z[0]) - 2) ** 2), -2 * (np.exp(z) - 2) * np.exp(z)

    assert_reaches(maximise(Problem(objective, box(1, curved=True)), np.array([-40.0])), 0)


def test_a_gradient_of_nan_is_replaced_by_differences():
    problem = Problem(lambda z: (-((z - 3) ** 2).sum(), np.full(2, np.nan)), box(2))
    assert_reaches(maximise(problem, np.zeros(2)), 0)


@given(SEEDS)
def test_a_kink(seed):
    points = np.random.default_rng(seed).normal(size=(21, 3))
    problem = Problem(
        lambda z: (-np.abs(points - z).sum(), np.sign(points - z).sum(axis=0)), box(3)
    )
    best = problem.objective(np.median(points, axis=0))[0]
    assert_reaches(maximise(problem, np.full(3, 5.0)), best)
    assert_reaches(ellipsoid.polish(problem, np.ones(3)), best)


def inside_a_disc(centre):
    def violation(z):
        return min(1 - (z - centre) @ (z - centre), 0), -2 * (z - centre)

    def objective(z):
        return (z.sum() if violation(z)[0] == 0 else -np.inf), np.ones(2)

    return Problem(objective, box(2), violation, has_edge=True)


def test_a_peak_on_a_wall_from_a_start_outside_it():
    assert_reaches(maximise(inside_a_disc(np.array([5.0, 7])), np.zeros(2)), 12 + np.sqrt(2))


def test_no_way_in_is_verified_only_if_there_is_none():
    def nowhere(z):
        return -np.inf, np.full(1, np.nan)

    empty = Problem(nowhere, box(1), lambda z: (-1 - z @ z, -2 * z))
    assert enter(empty, np.ones(1)).verified
    assert not enter(Problem(nowhere, box(1), lambda z: (0.0, 0 * z)), np.ones(1)).verified


def test_an_unbounded_objective_is_never_verified():
    assert not maximise(Problem(lambda z: (z[0], np.ones(1)), box(1)), np.zeros(1)).verified


@given(SEEDS, st.booleans())
def test_a_constraint(seed, equality):
    target = np.random.default_rng(seed).normal(size=3)
    sphere = Constraints(
        lambda z, weights: (np.array([z @ z]), 2 * weights[0] * z),
        np.array([1.0 * equality]),
        np.ones(1),
    )
    distance = np.linalg.norm(target) - 1
    peak = maximise_subject_to(Problem(quadratic(np.eye(3), target), box(3)), sphere, np.ones(3))
    assert_reaches(peak, -((distance if equality else max(distance, 0)) ** 2) / 2, 1e-5)


@pytest.mark.parametrize("bend", [0, 1])
def test_a_ridge_that_narrows_as_it_rises_is_followed_to_its_end(bend):
    """Two rates must keep their difference as they grow, and the supremum of 0 is never reached."""

    def objective(z):
        first, second = np.exp(z)
        off = first - second - 3 - bend * z[0]
        gradient = [5 / first - 100 * off * (first - bend), 100 * off * second]
        return -50 * off**2 - 5 / first, np.array(gradient)

    peak = ascend(Problem(objective, box(2, curved=True)), np.array([1.0, 0.0]))
    assert peak.verified and peak.value > -1e-5


@pytest.mark.parametrize("start", [[3.0, 0.1], [0.1, -2.0], [-1.0, 1.0], [0.0, 0.0]])
def test_a_circle_is_followed_past_its_folds(start):
    target = np.array([1.0, 2.0])

    def objective(z):
        return -np.sum((z - target) ** 2) / 2, target - z

    def radius(z, weights):
        return np.array([z @ z]), 2 * weights[0] * z

    box = Box(np.full(2, -np.inf), np.full(2, np.inf), np.zeros(2, bool))
    circle = Constraints(radius, np.ones(1), np.ones(1))
    peak = maximise_subject_to(Problem(objective, box), circle, np.array(start))
    assert peak.verified
    assert peak.value == pytest.approx(-((np.sqrt(5) - 1) ** 2) / 2, abs=1e-6)


def test_a_basis_that_has_overflowed_is_replaced_at_a_bound():
    top = np.array([-1.0, 2.0])
    problem = Problem(lambda z: (-(z - top) @ (z - top), -2 * (z - top)), box(2, lower=0))
    peak = ascend(problem, np.array([0.0, 1.0]), np.array([[np.inf, 1.0], [0.0, 1.0]]))
    np.testing.assert_allclose(peak.z, [0, 2], atol=1e-4)
