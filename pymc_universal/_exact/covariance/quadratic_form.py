"""The tail of a weighted sum of χ² variables, whose weights may have either sign.

With K for the sum's cumulant generating function, the tail at q is a contour integral of
exp(K(z) - q z) / z. Along the path of steepest descent the integrand is real and positive, so
nothing cancels, however small the tail.
"""

import math

import numpy as np
from scipy import optimize

STEP, REACH = 0.125, 14.0  # of the trapezoid rule, in the arcsinh of the path's height
MAX_STEPS = 60  # of Newton's method, for the path
FARTHEST = 1e12  # that the saddlepoint is sought, if no weight is positive


@np.errstate(all="ignore")
def tail(weights: np.ndarray, degrees: np.ndarray, q: float) -> float:
    """Bound from above the chance that Σ weights · χ²(degrees) is at least `q`.

    Validity: the rule is applied with two steps, and their difference is added.
    """
    size = math.sqrt(degrees @ weights**2)
    rates, q = 2 * weights / size, q / size

    def slope(log_x: float) -> float:
        x = math.exp(log_x)
        return degrees @ (rates / (1 - rates * x)) / 2 - q - 1 / x

    highest = math.log((1 - 1e-12) / max(rates.max(), 1 / FARTHEST))
    if slope(highest) <= 0:
        # Chernoff's bound holds at any point, and is all but 0 here.
        x = math.exp(highest)
        return math.exp(min(-degrees @ np.log1p(-rates * x) / 2 - q * x, 0.0))
    saddle = math.exp(optimize.brentq(slope, -math.log(FARTHEST), highest))
    # From here on z is measured from the saddlepoint, in widths of the integrand's peak.
    log_peak = -degrees @ np.log1p(-rates * saddle) / 2 - q * saddle - math.log(saddle)
    rates = np.append(rates / (1 - rates * saddle), -1 / saddle)
    powers = np.append(degrees / 2, 1.0)
    width = 1 / math.sqrt(powers @ rates**2)
    angles = np.arange(0, REACH, STEP)
    terms = np.cosh(angles) * _along_path(width * rates, powers, width * q, np.sinh(angles))
    fine, coarse = (each * STEP * (terms[::each].sum() - 0.5) for each in (1, 2))
    return min(math.exp(log_peak) * width * (fine + abs(fine - coarse)) / math.pi, 1.0)


def _along_path(rates: np.ndarray, powers: np.ndarray, q: float, heights: np.ndarray) -> np.ndarray:
    """Return Π (1 - rates · z)^-powers · exp(-q z) where it is real, at each height of z from 0.

    Its phase rises with the real part of z, so each height has at most one such point.
    """
    lowest, highest = (sign * math.pi * (powers @ (sign * rates > 0)) for sign in (-1, 1))
    is_reached = (heights > 0) & (0.999 * lowest < q * heights) & (q * heights < 0.999 * highest)
    y = heights[is_reached]
    # The real part is y sinh(u).
    u, low, high = np.zeros(len(y)), np.full(len(y), -40.0), np.full(len(y), 40.0)
    imaginary = np.outer(y, rates)
    for _ in range(MAX_STEPS):
        real = 1 - imaginary * np.sinh(u)[:, None]
        squares = real**2 + imaginary**2
        phases = np.arctan2(imaginary, real) @ powers - q * y
        steps = -phases / (np.cosh(u) * ((imaginary**2 / squares) @ powers))
        logs = -np.log(squares) @ powers / 2 - q * y * np.sinh(u)
        is_settled = np.abs(steps) < 1e-7
        if is_settled.all():
            break
        low, high = np.where(phases < 0, u, low), np.where(phases < 0, high, u)
        ahead = u + np.clip(steps, -3, 3)
        u = np.where(is_settled | ((low < ahead) & (ahead < high)), ahead, (low + high) / 2)
    found = np.zeros(len(heights))
    found[0], found[is_reached] = 1.0, np.exp(np.minimum(logs, 0))
    return found
