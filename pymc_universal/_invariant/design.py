"""From a comparison to an invariant test: in closed form if it can be, and otherwise by splits."""

from dataclasses import replace

import numpy as np

from pymc_universal._core.splits import Scheme, Subsample
from pymc_universal._invariant import alternatives, linear_nulls
from pymc_universal._invariant.method import ClosedForm, EquivariantSplits, needs_positive
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.prepare import preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._split.design import default_test


def linear_null_of(comparison: Comparison) -> LinearNull:
    """Read the null as a Gaussian linear model. Raises `NotLinear` if it is not one."""
    linear_null = linear_nulls.read(comparison.null)
    if comparison.alternative.ordered or comparison.model.alternative.model_graph.reads_outcomes:
        raise linear_nulls.NotInvariant(
            "The alternative has outcomes among its covariates, so it cannot be shifted and "
            "stretched as this test needs. Use `split_lrt`."
        )
    return linear_null


def closed_form(comparison: Comparison, linear_null: LinearNull) -> ClosedForm | None:
    """Return the test against added columns or group effects, if that is what the model adds."""
    model, likelihood = comparison.model, comparison.alternative
    compiled = model.alternative
    if model.marginalization.maximised:
        # With nothing in question, the effects are integrated, and so count as columns.
        compiled = preparation.PreparedModel(model.model, model.options).alternative
        parameters = compiled.likelihood(model.unit_dim, model.options.engine).bind().parameters
        likelihood = replace(likelihood, parameters=parameters)
    added = alternatives.added_span(compiled, likelihood, linear_null)
    if added is None:
        return None
    return ClosedForm(linear_null, *added, flat_values(likelihood.outcomes))


def tangent(comparison: Comparison, linear_null: LinearNull) -> ClosedForm | None:
    """Return the test against a nonlinear mean's first-order departure from the null."""
    null = comparison.null
    if comparison.model.alternative is not null.model:
        return None
    added = alternatives.tangent_span(null, linear_null)
    if added is None:
        return None
    return ClosedForm(linear_null, added, added.shape[1], flat_values(null.likelihood.outcomes))


def equivariant(
    comparison: Comparison, linear_null: LinearNull, scheme: Scheme, seed: int
) -> EquivariantSplits:
    """Return the test against any other alternative."""
    likelihood = comparison.alternative
    if isinstance(scheme, Subsample) and scheme.fraction is None:
        # Nothing is fitted on D0, so D1 needs only enough rows for the alternative.
        fraction = float(np.clip(1 - 4 * comparison.size / likelihood.n_units, 0.4, 0.7))
        scheme = replace(scheme, fraction=fraction)
    test = default_test(comparison, scheme, 0, seed)
    return EquivariantSplits(test, linear_null, needs_positive(likelihood))
