"""The directions in which an alternative leaves a Normal linear null."""

import numpy as np
from scipy import sparse

from pymc_universal._invariant import linear_nulls, sparse_columns
from pymc_universal._invariant.linear_nulls import NotInvariant
from pymc_universal._invariant.regression import Basis, LinearNull, span
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._model.analysis import equivariance, linear
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.prepare.hypothesis import Null

TANGENT_STEP = 1e-3  # of a tested value, over which the mean's slope is measured


def columns(model: CompiledModel, likelihood: Likelihood, null: LinearNull) -> np.ndarray | None:
    """Return the whitened columns of a linear alternative with the null's scale; None for another.

    Shape (n_terms, n_natural + 1). The last is the change of offset. Effects have no column.
    """
    if linear.not_linear(model.model_graph):
        return None
    if linear.has_known_scale(model.model_graph) == null.scaled:
        return None
    moments = linear_nulls.moments_in_order(model, likelihood)
    centre = likelihood.parameters.centre
    offset, weights = moments(centre)
    ratio = weights / null.weights
    if not np.allclose(ratio, ratio[:1] if null.scaled else 1):
        return None
    slopes = linear.slopes(lambda at: moments(at)[0], centre)
    shift = np.where(np.isclose(offset, null.offset, 1e-12, 0), 0, offset - null.offset)
    return np.c_[slopes, shift] / null.weights[:, None]


def added_span(
    model: CompiledModel, likelihood: Likelihood, null: LinearNull
) -> tuple[Basis, int] | None:
    """Return a basis for what such an alternative adds, and the dimensions that it adds.

    With group effects the basis spans the null's columns too, which lets it stay sparse.
    """
    dense = columns(model, likelihood, null)
    if dense is None:
        return None
    if model.transform.n_effects:
        moments = linear_nulls.moments_in_order(model, likelihood)
        centre, size = likelihood.parameters.centre, model.transform.n_effects
        effects = sparse_columns.span(lambda at: moments(centre, at)[0], size, null.weights)
        if effects is None:
            return None
        groups, others = effects
        with_null = sparse.hstack([groups, span(null.columns, beyond=groups)], format="csc")
        added = span(np.c_[dense, others], beyond=with_null)
        basis = sparse.hstack([with_null, added], format="csc")
        n_added = basis.shape[1] - null.columns.shape[1]
        if not null.scaled and n_added and groups.shape[1] == len(null.offset):
            return basis, n_added  # An effect for each row, with known scales, gives Cochran's Q.
    else:
        basis = span(dense, beyond=null.columns)
        n_added = basis.shape[1]
    if not n_added:
        raise NotInvariant(
            "The alternative adds nothing to the null's linear model. If the null differs only by "
            "the bounds of its priors, use `split_lrt`."
        )
    return (basis, n_added) if n_added < null.degrees else None


@np.errstate(all="ignore")
def tangent_span(null: Null, found: LinearNull) -> np.ndarray | None:
    """Return the ways in which a nonlinear mean leaves the null, at the null's least-squares fit.

    Validity: these read the outcomes only through the fitted values, which under the null are
    independent of the residuals. So they may be tested as if they were fixed covariates, as in
    Tukey's test for non-additivity.
    """
    design = linear_nulls.design_of(null)
    lengths = np.linalg.norm(design.columns, axis=0) + np.finfo(float).tiny
    fitted = found.fitted(found.whitened(linear_nulls.outcomes_in_order(null.likelihood)))
    coefficients = np.linalg.lstsq(design.columns / lengths, fitted)[0] / lengths
    best = design.reference + design.moves @ coefficients
    steps = np.diag(TANGENT_STEP * np.where(best == 0, 1, best))[~np.isnan(null.region.fixed)]
    mean = design.moments(best)[0]
    changes = [(design.moments(best + step)[0] - mean) / found.weights for step in steps]
    if not changes or not np.isfinite(changes).all():
        return None
    added = span(np.column_stack(changes), beyond=found.columns)
    return added if 0 < added.shape[1] < found.degrees else None


def moves_with(model: CompiledModel, likelihood: Likelihood, null: LinearNull) -> bool:
    """Tell whether a model can follow every shift and stretch of the outcomes that a null can.

    The likelihood ratio is then the same under every member of the null. No outcome is read.
    """
    found = equivariance.locations(model.transform)
    parameters = likelihood.parameters
    if found is None or (null.scaled and not found.free_scales):
        return False
    is_linear = np.zeros(len(parameters.lower), dtype=bool)
    for name in found.linear:
        variable = parameters.variables[name]
        is_linear[variable.natural] = variable.kind != "simplex"
    effects = linear_nulls.arbitrary_effects(model)

    def tables(natural: np.ndarray) -> list[np.ndarray]:
        whole = found.function(parameters.base, natural, effects)
        pairs = zip(whole, likelihood.outcomes, strict=True)
        return [table[outcome.columns[0]] for table, outcome in pairs]

    def locations(natural: np.ndarray) -> np.ndarray:
        return np.concatenate([table.ravel() for table in tables(natural)])

    # The other parameters take values with nothing special about them.
    z = parameters.base + np.linspace(0.11, 0.23, len(parameters.base))
    origin = np.where(is_linear, 0.0, parameters.natural(z, parameters.nothing_fixed()))
    # A term has a location for each component of a mixture.
    pairs = zip(tables(origin), likelihood.outcomes, strict=True)
    copies = np.concatenate([np.full(o.values.size, table.shape[-1]) for table, o in pairs])
    wanted = np.repeat(null.columns * null.weights[:, None], copies, axis=0)
    if null.scaled:
        wanted = np.c_[wanted, locations(origin) - np.repeat(null.offset, copies)]
    own = span(linear.slopes(locations, origin, np.eye(len(origin))[:, is_linear]))
    return bool(np.isfinite(wanted).all()) and not span(wanted, beyond=own).shape[1]
