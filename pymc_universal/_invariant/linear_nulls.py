"""Reading a null, or an alternative, as a Gaussian linear model."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._invariant.regression import LinearNull, span
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.analysis import equivariance, linear
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.prepare.hypothesis import Null

MAX_ENTRIES = 50_000_000  # of the dense matrix of a model's group effects
#: Validity: residuals this small, as a share of the outcomes, are rounding error and not noise.
EXACT_FIT = 1e-13
#: Validity: the same for a sum of columns, as a share of their own lengths.
CANCELLED = 1e-14
TANGENT_STEP = 1e-3  # of a tested value, over which the mean's slope is measured


class NotInvariant(UnsupportedModelError):
    """The invariant test does not apply."""


class NotLinear(NotInvariant):
    """The null is not a Gaussian linear model."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The null is not a Gaussian linear model: {reason}. Use `split_lrt`, "
            "which takes any null."
        )


def read(null: Null) -> LinearNull:
    """Return the null's `distributions`, having checked that the data leave some noise to test."""
    found, likelihood = distributions(null), null.likelihood
    if found.degrees < (2 if found.scaled else 1):
        raise ValueError(
            "Too few rows: the null has about as many coefficients as there are outcomes."
        )
    outcomes = [likelihood.outcomes[i] for i in np.argsort(likelihood.order)]
    white = found.whitened(flat_values(outcomes))
    left = white - found.columns @ (found.columns.T @ white)
    if found.scaled and np.abs(left).max() <= EXACT_FIT * np.abs(white).max():
        raise UnsupportedModelError(
            "The null fits the outcomes exactly, so there is no noise to test."
        )
    return found


def _fixed_names(null: Null) -> list[str]:
    variables, fixed = null.likelihood.parameters.variables, null.region.fixed
    return [name for name, each in variables.items() if not np.isnan(fixed[each.natural]).any()]


def _members(null: Null) -> tuple[np.ndarray, np.ndarray]:
    """Return one member's natural values, and the moves to the others: (n_natural, n_moves)."""
    model, likelihood, fixed = null.model, null.likelihood, null.region.fixed
    parameters = likelihood.parameters
    if reason := linear.not_linear(model.model_graph, _fixed_names(null)):
        raise NotLinear(reason)
    if likelihood.ordered:
        raise NotLinear("a covariate holds earlier outcomes")
    reference, free = parameters.natural(parameters.base, fixed), np.isnan(fixed)
    moves = np.eye(len(fixed))[:, free]
    for name, (lower, upper) in null.bounds.items():
        kept = (lower == upper).ravel()
        if (np.isfinite([lower, upper]).any(axis=0).ravel() != kept).any():
            raise NotLinear(f"`{name}` is bounded, not fixed")
        if name in parameters.variables and parameters.variables[name].kind == "elementwise":
            continue
        function = model.function(name)
        if not function.affine or function.quotient:
            raise NotLinear(f"`{name}` is not linear in the coefficients")
        values = partial(function.values, parameters.base)
        slopes, target = _slopes(values, reference, moves)[kept], lower.ravel()[kept]
        reference = reference + moves @ np.linalg.lstsq(slopes, target - values(reference)[kept])[0]
        if not np.allclose(values(reference)[kept], target):
            raise NotLinear(f"no coefficients give `{name}` that value")
        moves = moves @ _level_moves(slopes)
    return reference, moves


def _level_moves(slopes: np.ndarray) -> np.ndarray:
    """Return a basis of the null space by elimination, which keeps each entry's digits."""
    rank, order = np.linalg.matrix_rank(slopes), linalg.qr(slopes, mode="r", pivoting=True)[1]
    solved, free = order[:rank], np.sort(order[rank:])
    moves = np.eye(slopes.shape[1])[:, free]
    moves[solved] = -np.linalg.lstsq(slopes[:, solved], slopes[:, free])[0]
    return moves


def distributions(null: Null) -> LinearNull:
    """Return every distribution in the null, and any more that only its priors' bounds rule out."""
    model, likelihood = null.model, null.likelihood
    reference, moves = _members(null)
    moments = _in_order(model, likelihood)
    offset, weights = moments(reference)
    if not (np.isfinite(offset).all() and (weights > 0).all() and np.isfinite(weights).all()):
        raise NotLinear("its scale is not positive at the centre of its priors")
    # Arbitrary values, at which an effect that can move the mean does so.
    generic = reference + moves @ np.sin(1.0 + np.arange(moves.shape[1]))
    effects = np.cos(1.0 + np.arange(model.transform.n_effects))
    if (moments(generic, effects)[0] != moments(generic)[0]).any():
        raise NotLinear("it has group effects")
    columns = _design(moments, reference, moves) / weights[:, None]
    scaled = not linear.has_known_scale(model.model_graph, _fixed_names(null))
    return LinearNull(offset, weights, span(columns), scaled)


@np.errstate(all="ignore")
def tangent_columns(null: Null, found: LinearNull) -> np.ndarray | None:
    """Return the ways in which a nonlinear mean leaves the null, at the null's least-squares fit.

    Validity: these read the outcomes only through the fitted values, which under the null are
    independent of the residuals. So they may be tested as if they were fixed covariates, as in
    Tukey's test for non-additivity.
    """
    reference, moves = _members(null)
    moments = _in_order(null.model, null.likelihood)
    design = _design(moments, reference, moves) / found.weights[:, None]
    lengths = np.linalg.norm(design, axis=0) + np.finfo(float).tiny
    white = found.whitened(flat_values(null.likelihood.outcomes))
    fitted = found.columns @ (found.columns.T @ white)
    best = reference + moves @ (np.linalg.lstsq(design / lengths, fitted)[0] / lengths)
    steps = np.diag(TANGENT_STEP * np.where(best == 0, 1, best))[~np.isnan(null.region.fixed)]
    changes = [(moments(best + step)[0] - moments(best)[0]) / found.weights for step in steps]
    if not changes or not np.isfinite(changes).all():
        return None
    added = span(np.column_stack(changes), beyond=found.columns)
    return added if 0 < added.shape[1] < found.degrees else None


def alternative_columns(
    model: CompiledModel, likelihood: Likelihood, null: LinearNull
) -> np.ndarray | None:
    """Return the whitened columns of a linear alternative with the null's scale; None for another.

    There is one for each natural value and each group effect. The last is the change of offset.
    """
    parameters, count = likelihood.parameters, model.transform.n_effects
    if linear.not_linear(model.model_graph) or count * len(null.offset) > MAX_ENTRIES:
        return None
    moments, centre = _in_order(model, likelihood), parameters.centre
    offset, weights = moments(centre)
    ratio = weights / null.weights
    if linear.has_known_scale(model.model_graph) == null.scaled:
        return None
    if not np.allclose(ratio, ratio[:1] if null.scaled else 1):
        return None
    columns = [
        _slopes(lambda at: moments(at)[0], centre, np.eye(len(centre))),
        _slopes(lambda at: moments(centre, at)[0], np.zeros(count), np.eye(count)),
        np.where(np.isclose(offset, null.offset, 1e-12, 0), 0, offset - null.offset)[:, None],
    ]
    return np.hstack(columns) / null.weights[:, None]


def added_columns(
    model: CompiledModel, likelihood: Likelihood, null: LinearNull
) -> np.ndarray | None:
    """Return what such an alternative adds to the null, as orthonormal columns."""
    columns = alternative_columns(model, likelihood, null)
    if columns is None:
        return None
    added = span(columns, beyond=null.columns)
    if not added.shape[1]:
        raise NotInvariant(
            "The alternative adds nothing to the null's linear model. If the null differs only by "
            "the bounds of its priors, use `split_lrt`."
        )
    return added if added.shape[1] < null.degrees else None


def moves_with(model: CompiledModel, likelihood: Likelihood, null: LinearNull) -> bool:
    """Tell whether a model can follow every shift and stretch of the outcomes that a null can.

    The likelihood ratio is then the same under every member of the null. No outcome is read.
    """
    found, parameters = equivariance.locations(model.transform), likelihood.parameters
    if found is None or (null.scaled and not found.free_scales):
        return False
    linear = np.zeros(len(parameters.lower), dtype=bool)
    for name in found.linear:
        linear[parameters.variables[name].natural] = parameters.variables[name].kind != "simplex"
    effects = np.cos(1.0 + np.arange(model.transform.n_effects))

    def locations(natural: np.ndarray) -> np.ndarray:
        tables = found.function(parameters.base, natural, effects)
        return np.concatenate(
            [t[o.columns[0]].ravel() for t, o in zip(tables, likelihood.outcomes, strict=True)]
        )

    # The other parameters take values with nothing special about them.
    z = parameters.base + np.linspace(0.11, 0.23, len(parameters.base))
    origin = np.where(linear, 0.0, parameters.natural(z, parameters.nothing_fixed()))
    tables = found.function(parameters.base, origin, effects)
    pairs = zip(tables, likelihood.outcomes, strict=True)
    copies = np.concatenate([np.full(o.values.size, table.shape[-1]) for table, o in pairs])
    wanted = np.repeat(null.columns * null.weights[:, None], copies, axis=0)
    if null.scaled:
        wanted = np.c_[wanted, locations(origin) - np.repeat(null.offset, copies)]
    own = span(_slopes(locations, origin, np.eye(len(origin))[:, linear]))
    return bool(np.isfinite(wanted).all()) and not span(wanted, beyond=own).shape[1]


def _in_order(model: CompiledModel, likelihood: Likelihood) -> Callable[..., np.ndarray]:
    """Return a function from natural values to moments, with terms in the alternative's order."""
    moments, outcomes = model.moments(), likelihood.outcomes
    owner = np.repeat(likelihood.order, [outcome.values.size for outcome in outcomes])
    order, base = np.argsort(owner, kind="stable"), likelihood.parameters.base
    return lambda natural, effects=None: moments(outcomes, base, natural, effects)[:, order]


def _design(
    moments: Callable[[np.ndarray], np.ndarray], reference: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    """Return each move's change to the means: none, if collinear columns cancel in it."""
    used = moves.any(axis=1)
    columns = _slopes(lambda at: moments(at)[0], reference, np.eye(len(moves))[:, used])
    if np.array_equal(moves[used], np.eye(used.sum())):
        return columns
    sizes = np.linalg.norm(columns, axis=0) @ np.abs(moves[used])
    changes = columns @ moves[used]
    return changes * (np.linalg.norm(changes, axis=0) > CANCELLED * sizes)


def _slopes(
    function: Callable[[np.ndarray], np.ndarray], at: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    """Return an affine function's slopes. A long step keeps its constant from blurring them."""
    here, step = function(at), 2.0**100
    columns = [(function(at + step * move) - here) / step for move in moves.T]
    return np.column_stack([np.zeros((len(here), 0)), *columns])
