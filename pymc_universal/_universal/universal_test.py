"""The front door: the most powerful valid test of a null."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, docstrings, evalues
from pymc_universal._core.guarantees import weakest
from pymc_universal._core.text import listed, shown
from pymc_universal._exact.tests import RangeTest
from pymc_universal._fit.estimators.estimate import fix_point
from pymc_universal._likelihood.bounds import variable_names
from pymc_universal._model.prepare import estimates, preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.full_fits import fit_subsample
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._universal.design import Design
from pymc_universal._universal.exact import Chosen, ExactDesign
from pymc_universal._universal.plan import NO_TEST, OWN_ESTIMATES, TAILS, WHOLE_ERROR_RATE
from pymc_universal._universal.request import Request
from pymc_universal._universal.result import UniversalResult

#: Relative distance from a null's bound that counts as rounding.
ON_BOUND = 1e-6


@docstrings.shared
def universal_test(
    null: pm.Model | Mapping[Any, Any],
    *,
    model: pm.Model | None = None,
    method: str = "auto",
    robust: bool = True,
    groups: Any = None,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> UniversalResult:
    """Test a null, with an error rate that holds at every sample size.

    The test rejects if its p-value is at most `alpha`. If the null is true, that happens with
    probability at most `alpha`. The model need not be sampled. Its priors affect only the power,
    except for the distribution of any group effects.

    The method is chosen from the model's structure, the covariates and the sizes, and the result
    says which it is. A null about one number of a regression or of a Normal mixed model gets an
    exact p-value, as does any null that is a Normal linear model within another. That is nearly as
    sharp as the classical test. For any other null the p-value is one over an e-value.

    Parameters
    ----------
    {null, model, method, robust, groups, potentials, integrate}
    {alpha, random_seed, progressbar, cores}

    Returns
    -------
    UniversalResult
        The p-value, the decision, an e-value, the estimate and the method.

    Raises
    ------
    UnsupportedModelError
        If the guarantee would not hold for this model.
    NullFitError
        If the null's best member cannot be established.

    See Also
    --------
    confidence_set : Every value that this test does not reject.
    split_lrt : The split test, with a choice of estimator, splits and smoothing.

    References
    ----------
    {universal_inference}

    Berger and Boos (1994). "P values maximized over a confidence set for the nuisance parameter".
    Journal of the American Statistical Association.

    {group_invariance}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(300, 4))
    >>> y = rng.poisson(np.exp(x @ [0.3, 0.0, 0.2, -0.2]))
    >>> with pm.Model():
    ...     rate = pm.math.exp(pm.Normal("a") + x @ pm.Normal("b", shape=4))
    ...     _ = pm.Poisson("y", rate, observed=y)
    ...     result = pu.universal_test({"b": {0: 0}}, random_seed=1)
    >>> result.reject, result.method
    (True, 'the exact tail of the efficient score, by convolution')

    Were that coefficient 0, this would happen for at most 5% of data sets.
    """
    if null is None:
        raise preparation.not_a_null(null)
    request = Request.of(
        model,
        method=method,
        robust=robust,
        groups=groups,
        potentials=potentials,
        integrate=integrate,
        alpha=alpha,
        random_seed=random_seed,
        progressbar=progressbar,
        cores=cores,
    )
    return run(null, request)


def run(null: Any, request: Request, *, with_estimate: bool = True) -> UniversalResult:
    """Read a null, choose its e-value and any exact p-value, and find them."""
    plain = Comparison.of(*preparation.read(null, request.model, request.options))
    comparison = plain.bounded(request.smoothing, fit_subsample, request.seed)
    chosen = ExactDesign(comparison, request, request.seed).of_null()
    design = Design(comparison, request.scheme, request.seed, chosen.method if chosen else None)
    evidence = design.evidence()
    found = evidence.run(request.threshold, request.for_each)
    report = comparison.report(evidence.units, found.fits)
    result = UniversalResult(
        log_e_value=found.log_e_value,
        alpha=request.alpha,
        method=design.plan.method,
        reason=design.plan.reason,
        null=comparison.null.statement,
        alternative=listed(comparison.model.alternative.dist_names),
        estimate=_estimate(plain, chosen) if with_estimate else {},
        report=replace(report, maximum=evidence.guarantee),
        smoothing=comparison.smoothing,
        random_seed=request.seed,
        _at=lambda point: found.at(_member(comparison.null, point)),
    )
    if chosen is None:
        return result
    tail = chosen.run(found.log_e_value)
    is_alone = chosen.method in WHOLE_ERROR_RATE and not chosen.needs_e_value
    of_e_value = "proved" if is_alone else result.guarantee

    def at(point: Mapping[Any, Any]) -> float:
        return tail.at(_member(comparison.null, point))

    if NO_TEST in design.plan.weights:
        log_e_value = evalues.calibrated(tail.value)
        result = replace(result, log_e_value=log_e_value, _at=lambda p: evalues.calibrated(at(p)))
    return replace(
        result,
        method=chosen.method,
        reason=TAILS[chosen.method],
        report=replace(report, maximum=weakest([chosen.test.guarantee, of_e_value]), units=""),
        exact_p_value=float(tail.value),
        widened=tail.widened or None,
        _p_value_at=at,
    )


def _estimate(comparison: Comparison, chosen: Chosen | None) -> dict[str, float]:
    """Return the tested entries' estimates. Some exact tests have found their own."""
    if chosen and chosen.method in OWN_ESTIMATES and isinstance(chosen.test, RangeTest):
        labels = estimates.labelled_places(comparison, comparison.null.bounds)
        return dict.fromkeys(labels, chosen.test.entry.estimate)
    return estimates.from_all_rows(comparison)


def _member(null: Null, point: Mapping[Any, Any]) -> np.ndarray:
    """Return the natural values of a point, having checked that it is in the null."""
    if not isinstance(point, Mapping):
        raise TypeError(f"`point` must be a dict from names to values, not {shown(point)}.")
    parameters = null.likelihood.parameters
    given = {name: lower for name, (lower, upper) in null.bounds.items() if (lower == upper).all()}
    given |= dict(zip(variable_names(point), point.values(), strict=True))
    layouts = {name: null.model.layout(name) for name in parameters.variables}
    # The null goes past the priors' bounds, and so may its members.
    everywhere = np.full(len(parameters.lower), np.inf)
    unbounded = replace(parameters, lower=-everywhere, upper=everywhere)
    natural = fix_point(unbounded, layouts, given, "`point`")
    natural = np.where(np.isnan(natural), parameters.centre, natural)
    for name, (lower, upper) in null.bounds.items():
        if name in parameters.variables:
            values = natural[parameters.variables[name].natural]
        else:
            values = null.model.function(name).values(parameters.base, natural)
        nearest = np.clip(values, lower.ravel(), upper.ravel())
        if not np.allclose(values, nearest, rtol=ON_BOUND, atol=ON_BOUND):
            raise ValueError(f"`point` is not in the null, which says: {null.statement}.")
    return natural
