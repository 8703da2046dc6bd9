"""Tests with the power of classical ones, for the nulls that allow it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._entry import linear_nulls, preparation, subject, surveys
from pymc_universal._entry.comparison import Comparison
from pymc_universal._entry.worlds import World
from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model.compiled import Prior
from pymc_universal._model.linear import flat_values
from pymc_universal._model.null import listed
from pymc_universal._model.region import restrict
from pymc_universal._numerics import arguments
from pymc_universal._numerics.parallel import parallel_map
from pymc_universal._numerics.regression import LinearFamily
from pymc_universal._numerics.splits import SplitsLike, Subsample, as_scheme
from pymc_universal._statistic.invariant import EquivariantSplits, needs_positive
from pymc_universal._statistic.monte_carlo import Case, Ratio, standardised
from pymc_universal._statistic.results.classical import InvariantResult, MonteCarloResult
from pymc_universal._statistic.split import TRIALS


def invariant_test(
    null: pm.Model | Mapping[Any, Any],
    *,
    model: pm.Model | None = None,
    splits: SplitsLike = 64,
    potentials: Mapping[str, str] | None = None,
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
) -> InvariantResult:
    """Test a Gaussian linear null, with no loss of power for its coefficients or its scale.

    The guarantee is that of `split_lrt`. Against added columns or group effects, the e-value has a
    closed form and nothing is split. Against any other alternative, each split is standardised by
    the null's fit to D1.

    Parameters
    ----------
    null, model
        As for `split_lrt`. Under the null, the outcomes must be Normal, with a mean that is linear
        in the free parameters and at most one unknown scale. Bounds set by priors are ignored.
    splits : int, scheme or list of arrays, default 64
        As for `split_lrt`, if the alternative is not linear.
    potentials, alpha, random_seed, progressbar, cores
        As for `split_lrt`.

    Returns
    -------
    InvariantResult
        The e-value, the p-value and the decision.

    Raises
    ------
    UnsupportedModelError
        If the null is not a Gaussian linear model.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> x = np.linspace(-1, 1, 50)
    >>> with pm.Model():
    ...     mean = pm.Normal("a") + pm.Normal("b") * x
    ...     y = np.random.default_rng(0).normal(x)
    ...     _ = pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    ...     result = pu.invariant_test({"b": 0})
    >>> result.reject
    True
    """
    alpha, cores = arguments.proportion("alpha", alpha), arguments.count("cores", cores)
    seed, scheme = arguments.seed(random_seed), as_scheme(splits)
    if null is None:
        raise subject.not_a_null(null)
    read, _, tested = subject.read(null, model, subject.Options(potentials=potentials))
    family, likelihood = linear_nulls.family(tested), read.likelihood(read.alternative)
    if likelihood.ordered or read.source.reads_outcomes:
        raise UnsupportedModelError(
            "The alternative has outcomes among its covariates, so it cannot be shifted and "
            "stretched as this test needs. Use `split_lrt`."
        )
    # Read with nothing in question, so that the form has every coefficient and effect.
    whole = subject.Subject(read.model, read.options)
    added = linear_nulls.added_columns(
        whole.alternative, whole.likelihood(whole.alternative), family
    )
    if added is not None:
        logs = [family.log_e_value(flat_values(likelihood.outcomes), added)]
    else:
        if isinstance(scheme, Subsample) and scheme.fraction is None:
            # Nothing is fitted on D0, so D1 needs only enough rows for the alternative.
            size = restrict(likelihood.parameters, {}, {}).dimension
            scheme = replace(
                scheme, fraction=float(np.clip(1 - 4 * size / likelihood.n_units, 0.4, 0.7))
            )
        comparison = Comparison(likelihood, tested, None, None)
        experiment = preparation.design(read, comparison, scheme, 0, seed).experiment
        logs = parallel_map(
            EquivariantSplits(experiment, family, needs_positive(likelihood)),
            range(len(experiment.splits)),
            cores=cores,
            progressbar=progressbar,
            label="Fitting D1",
        )
    return InvariantResult(
        np.array(logs),
        alpha,
        tested.statement,
        listed(read.alternative.families),
        family.columns.shape[1],
        0 if added is None else added.shape[1],
        seed,
    )


def monte_carlo_lrt(
    null: pm.Model | Mapping[Any, Any],
    *,
    model: pm.Model | None = None,
    draws: int = 999,
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
    backend: str = "auto",
) -> MonteCarloResult:
    """Compare the classical likelihood ratio with its values on data drawn from the null.

    This is exact if the null is one distribution, or if it is a Gaussian linear model and the ratio
    does not depend on its parameters. Otherwise it is the parametric bootstrap, which has no
    guarantee at any finite sample size. The result says which.

    Parameters
    ----------
    null, model
        As for `split_lrt`.
    draws : int, default 999
        The data sets to draw. The smallest possible p-value is ``1 / (draws + 1)``.
    potentials, integrate, alpha, random_seed, progressbar, cores, backend
        As for `split_lrt`.

    Returns
    -------
    MonteCarloResult
        The p-value, the decision, and whether the test is `exact`.

    Examples
    --------
    >>> import pymc as pm, pymc_universal as pu
    >>> with pm.Model():
    ...     _ = pm.Poisson("y", pm.Exponential("rate", 1), observed=[4, 6, 3, 7])
    ...     result = pu.monte_carlo_lrt({"rate": 1}, draws=99, random_seed=1)
    >>> result.p_value, result.exact
    (0.01, True)
    """
    alpha, cores = arguments.proportion("alpha", alpha), arguments.count("cores", cores)
    draws, seed = arguments.count("draws", draws), arguments.seed(random_seed)
    world = World(null, model, subject.Options("auto", None, potentials, integrate, backend))
    read, origin, tested = world.alternative, world.other, world.null
    world.check_drawable(origin)
    prior = read.alternative.prior(read.options.engine)
    observed = Case(0, read.likelihood(read.alternative), tested.likelihood)

    if pivot := _pivot(world, observed, prior, seed):
        ratio, family, statistic = pivot
        basis = "pivot"

        def cases() -> Iterator[Case]:
            for number in range(1, draws + 1):
                noise = arguments.stream(seed, TRIALS, number).standard_normal(len(family.offset))
                yield standardised(Case(number, observed.alternative), family, noise)
    else:
        fit, ratio = surveys.survey(tested, seed), Ratio(tested.region, prior, seed)
        statistic, parameters = ratio(observed), tested.likelihood.parameters
        point = parameters.point(*fit.point(tested.region))
        truth = {name: point[name] for name in parameters.variables if name in point}
        basis = "bootstrap" if tested.region.box.free.any() else "point"

        def cases() -> Iterator[Case]:
            for number in range(1, draws + 1):
                drawn = world.redraw(
                    origin, truth, arguments.stream(seed, TRIALS, number)
                ).likelihood
                yield Case(number, read.likelihood(read.alternative), drawn)

    simulated = parallel_map(
        ratio, cases(), total=draws, cores=cores, progressbar=progressbar, label="Simulating"
    )
    return MonteCarloResult(statistic, np.array(simulated), alpha, tested.statement, basis, seed)


def _pivot(
    world: World, observed: Case, prior: Prior, seed: int
) -> tuple[Ratio, LinearFamily, float] | None:
    """Compute the ratio from a linear null's residuals, whose law is the same for all its members.

    That is an exact test of any alternative. It is the one that was asked for if the alternative
    can shift and stretch as the null can, which is decided without looking at the outcomes.
    """
    try:
        family = linear_nulls.family(world.null)
    except linear_nulls.NotLinear:
        return None
    dependent = world.alternative.source.reads_outcomes or observed.alternative.ordered
    if dependent or not world.null.region.box.free.any():
        return None
    if not linear_nulls.moves_with(world.alternative.alternative, observed.alternative, family):
        return None
    ratio, y = Ratio(family, prior, seed), flat_values(observed.alternative.outcomes)
    return ratio, family, ratio(standardised(observed, family, family.whitened(y)))
