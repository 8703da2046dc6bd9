"""Reading a null as a Normal linear model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._invariant.regression import LinearNull, span
from pymc_universal._invariant.tolerances import CANCELLED, EXACT_FIT
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.analysis import linear
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.prepare.hypothesis import Null

#: From natural values, and perhaps effects, to the means and the scales. Shape (2, n_terms).
Moments = Callable[..., np.ndarray]


class NotInvariant(UnsupportedModelError):
    """The invariant test does not apply."""


class NotLinear(NotInvariant):
    """The null is not a Gaussian linear model."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The null is not a Gaussian linear model: {reason}. Use `split_lrt`, "
            "which takes any null."
        )


@dataclass(frozen=True)
class Design:
    """A null whose members have the natural values ``reference + moves @ γ``.

    Attributes
    ----------
    reference, moves : numpy.ndarray
        Shapes (n_natural,) and (n_natural, n_moves).
    offset, weights : numpy.ndarray
        The mean and the scale at the reference. Shape (n_terms,).
    columns : numpy.ndarray
        Each move's change to the means, over the weights. Shape (n_terms, n_moves).
    scaled : bool
        Whether the scale has an unknown factor.
    """

    moments: Moments
    reference: np.ndarray
    moves: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    columns: np.ndarray
    scaled: bool


def read(null: Null) -> LinearNull:
    """Return the null's `distributions`, having checked that the data leave some noise to test."""
    found = distributions(null)
    if found.degrees < (2 if found.scaled else 1):
        raise ValueError(
            "Too few rows: the null has about as many coefficients as there are outcomes."
        )
    white = found.whitened(outcomes_in_order(null.likelihood))
    residuals = white - found.fitted(white)
    if found.scaled and np.abs(residuals).max() <= EXACT_FIT * np.abs(white).max():
        raise UnsupportedModelError(
            "The null fits the outcomes exactly, so there is no noise to test."
        )
    return found


def distributions(null: Null) -> LinearNull:
    """Return every distribution in the null, and any more that only its priors' bounds rule out."""
    design = design_of(null)
    return LinearNull(design.offset, design.weights, span(design.columns), design.scaled)


def design_of(null: Null) -> Design:
    """Read a null's design matrix, or raise `NotLinear`. No outcome is read."""
    model, likelihood = null.model, null.likelihood
    fixed_names = [
        name
        for name, variable in likelihood.parameters.variables.items()
        if not np.isnan(null.region.fixed[variable.natural]).any()
    ]
    if reason := linear.not_linear(model.model_graph, fixed_names):
        raise NotLinear(reason)
    if likelihood.ordered:
        raise NotLinear("a covariate holds earlier outcomes")
    reference, moves = _members(null)
    moments = moments_in_order(model, likelihood)
    offset, weights = moments(reference)
    if not (np.isfinite(offset).all() and (weights > 0).all() and np.isfinite(weights).all()):
        raise NotLinear("its scale is not positive at the centre of its priors")
    # Arbitrary values, at which an effect that can move the mean does so.
    generic = reference + moves @ np.sin(1.0 + np.arange(moves.shape[1]))
    if (moments(generic, arbitrary_effects(model))[0] != moments(generic)[0]).any():
        raise NotLinear("it has group effects")
    columns = _changes(moments, reference, moves) / weights[:, None]
    scaled = not linear.has_known_scale(model.model_graph, fixed_names)
    return Design(moments, reference, moves, offset, weights, columns, scaled)


def arbitrary_effects(model: CompiledModel) -> np.ndarray:
    """Return values of a model's effects that have nothing special about them."""
    return np.cos(1.0 + np.arange(model.transform.n_effects))


def moments_in_order(model: CompiledModel, likelihood: Likelihood) -> Moments:
    """Return a model's moments, with the terms in the alternative's order."""
    moments = model.moments()
    outcomes = likelihood.outcomes
    owner = np.repeat(likelihood.order, [outcome.values.size for outcome in outcomes])
    order = np.argsort(owner, kind="stable")
    base = likelihood.parameters.base
    return lambda natural, effects=None: moments(outcomes, base, natural, effects)[:, order]


def outcomes_in_order(likelihood: Likelihood) -> np.ndarray:
    """Return the outcomes in the same order. Shape (n_terms,)."""
    return flat_values([likelihood.outcomes[i] for i in np.argsort(likelihood.order)])


def affine_function(null: Null, name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return a variable's entries as a function of the natural values, or raise `NotLinear`."""
    parameters = null.likelihood.parameters
    variable = parameters.variables.get(name)
    if variable is not None and variable.kind == "elementwise":
        return lambda natural: natural[variable.natural]
    function = null.model.function(name)
    if not function.affine or function.quotient:
        raise NotLinear(f"`{name}` is not linear in the coefficients")
    return partial(function.values, parameters.base)


def _members(null: Null) -> tuple[np.ndarray, np.ndarray]:
    """Return one member's natural values, and the moves to the others: (n_natural, n_moves)."""
    parameters, fixed = null.likelihood.parameters, null.region.fixed
    reference = parameters.natural(parameters.base, fixed)
    moves = np.eye(len(fixed))[:, np.isnan(fixed)]
    for name, (lower, upper) in null.bounds.items():
        kept = (lower == upper).ravel()
        if (np.isfinite([lower, upper]).any(axis=0).ravel() != kept).any():
            raise NotLinear(f"`{name}` is bounded, not fixed")
        if name in parameters.variables and parameters.variables[name].kind == "elementwise":
            continue
        values = affine_function(null, name)
        slopes = linear.slopes(values, reference, moves)[kept]
        target = lower.ravel()[kept]
        reference = reference + moves @ np.linalg.lstsq(slopes, target - values(reference)[kept])[0]
        if not np.allclose(values(reference)[kept], target):
            raise NotLinear(f"no coefficients give `{name}` that value")
        moves = moves @ _null_space(slopes)
    return reference, moves


def _null_space(slopes: np.ndarray) -> np.ndarray:
    """Return a basis of the null space by elimination, which keeps each entry's digits."""
    rank = np.linalg.matrix_rank(slopes)
    order = linalg.qr(slopes, mode="r", pivoting=True)[1]
    solved = order[:rank]
    free = np.sort(order[rank:])
    moves = np.eye(slopes.shape[1])[:, free]
    moves[solved] = -np.linalg.lstsq(slopes[:, solved], slopes[:, free])[0]
    return moves


def _changes(moments: Moments, reference: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Return each move's change to the means: none, if collinear columns cancel in it."""
    used = moves.any(axis=1)
    columns = linear.slopes(lambda at: moments(at)[0], reference, np.eye(len(moves))[:, used])
    if np.array_equal(moves[used], np.eye(used.sum())):
        return columns
    sizes = np.linalg.norm(columns, axis=0) @ np.abs(moves[used])
    changes = columns @ moves[used]
    return changes * (np.linalg.norm(changes, axis=0) > CANCELLED * sizes)
