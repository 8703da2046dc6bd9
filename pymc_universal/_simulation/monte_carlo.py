"""The classical likelihood ratio, compared with its values on data drawn from the null."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.parallel import batched, parallel_map
from pymc_universal._core.seeds import TRIALS, seeded_rng
from pymc_universal._exact.classical_ratio import (
    ClassicalRatio,
    DataSet,
    RatiosTogether,
    standardised,
)
from pymc_universal._invariant import alternatives, linear_nulls
from pymc_universal._invariant.regression import LinearNull
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.outcome import flat_values
from pymc_universal._model.prepare import estimates, full_fits, preparation
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._simulation.results import MonteCarloResult
from pymc_universal._simulation.simulator import Simulator

VALUES_A_BATCH = 40_000  # outcomes, over all the data sets that are fitted together


@docstrings.shared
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
    {null, model}
    draws : int, default 999
        The data sets to draw. The smallest possible p-value is ``1 / (draws + 1)``.
    {potentials, integrate, alpha, random_seed, progressbar, cores, backend}

    Returns
    -------
    MonteCarloResult
        The p-value, the decision, and whether the test is `exact`.

    See Also
    --------
    split_lrt : A test whose error rate holds for any null.

    References
    ----------
    McLachlan (1987). "On bootstrapping the likelihood ratio test statistic for the number of
    components in a normal mixture". Applied Statistics.

    Examples
    --------
    >>> import pymc as pm, pymc_universal as pu
    >>> with pm.Model():
    ...     _ = pm.Poisson("y", pm.Exponential("rate", 1), observed=[4, 6, 3, 7])
    ...     result = pu.monte_carlo_lrt({"rate": 1}, draws=99, random_seed=1)
    >>> result.p_value, result.exact
    (0.01, True)
    """
    alpha = arguments.proportion("alpha", alpha)
    cores = arguments.count("cores", cores)
    draws = arguments.count("draws", draws)
    seed = arguments.seed(random_seed)
    options = preparation.Options("auto", None, potentials, integrate, backend)
    simulator = Simulator(null, model, options)
    read = simulator.alternative
    origin = simulator.other
    tested = simulator.null
    simulator.check_drawable(origin)
    prior = read.alternative.prior(read.options.engine)
    observed = DataSet(0, read.likelihood(read.alternative), tested.likelihood)

    if pivot := _pivot(simulator, observed, prior, seed):
        ratio, linear_null, statistic = pivot
        basis = "pivot"

        def data_sets() -> Iterator[DataSet]:
            for number in range(1, draws + 1):
                noise = seeded_rng(seed, TRIALS, number).standard_normal(len(linear_null.offset))
                yield standardised(DataSet(number, observed.alternative), linear_null, noise)
    else:
        fit = full_fits.fit_all_rows(tested, seed)
        ratio = ClassicalRatio(tested.region, prior, seed)
        statistic = ratio(observed)
        parameters = tested.likelihood.parameters
        point = parameters.point(*fit.point(tested.region))
        truth = {name: point[name] for name in parameters.variables if name in point}
        basis = "bootstrap" if tested.region.box.free.any() else "point"

        # In a plain regression nothing but the outcomes changes, so no more need be read again.
        is_plain = read.alternative is tested.model and tested.likelihood.one_peak
        draw = read.alternative.draw() if is_plain else None

        def data_sets() -> Iterator[DataSet]:
            z, fixed = fit.point(tested.region)
            # They are drawn in order and in this process, so one generator serves on any `cores`.
            rows = tested.likelihood.on().fix(fixed)
            rng = seeded_rng(seed, TRIALS)
            for number in range(1, draws + 1):
                if draw is not None:
                    drawn = replace(tested.likelihood, outcomes=draw(rows, z, rng).outcomes)
                    yield DataSet(number, drawn, drawn)
                else:
                    own = seeded_rng(seed, TRIALS, number)
                    drawn = simulator.redraw(origin, truth, own).likelihood
                    yield DataSet(number, read.likelihood(read.alternative), drawn)

    size = _batch_size(observed.alternative)
    simulated = parallel_map(
        RatiosTogether(ratio),
        batched(data_sets(), size),
        total=math.ceil(draws / size),
        cores=cores,
        progressbar=progressbar,
        label="Simulating",
    )
    estimate = estimates.from_all_rows(Comparison.of(read, origin, tested))
    return MonteCarloResult(
        statistic, np.concatenate(simulated), alpha, tested.statement, basis, seed, estimate
    )


def _batch_size(likelihood: Likelihood) -> int:
    if not likelihood.one_peak:
        return 1
    return math.ceil(VALUES_A_BATCH / sum(each.values.size for each in likelihood.outcomes))


def _pivot(
    simulator: Simulator, observed: DataSet, prior: Prior, seed: int
) -> tuple[ClassicalRatio, LinearNull, float] | None:
    """Compute the ratio from a linear null's residuals, whose law is the same for all its members.

    That is an exact test of any alternative. It is the one that was asked for if the alternative
    can shift and stretch as the null can, which is decided without looking at the outcomes.
    """
    try:
        linear_null = linear_nulls.read(simulator.null)
    except linear_nulls.NotLinear:
        return None
    model_graph = simulator.alternative.rewritten.model_graph
    dependent = model_graph.reads_outcomes or observed.alternative.ordered
    if dependent or not simulator.null.region.box.free.any():
        return None
    if not alternatives.moves_with(
        simulator.alternative.alternative, observed.alternative, linear_null
    ):
        return None
    ratio = ClassicalRatio(linear_null, prior, seed)
    y = flat_values(observed.alternative.outcomes)
    return ratio, linear_null, ratio(standardised(observed, linear_null, linear_null.whitened(y)))
