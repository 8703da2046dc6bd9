"""The size and power of a test, by simulation from the user's own model."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._core import arguments, docstrings, evalues
from pymc_universal._core.errors import NullFitError, UnsupportedModelError
from pymc_universal._core.parallel import parallel_map
from pymc_universal._core.seeds import seeded_rng
from pymc_universal._core.splits import Explicit, SplitsLike
from pymc_universal._core.text import listed
from pymc_universal._exact.pivot import PivotTest
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood import entries
from pymc_universal._likelihood.bounds import variable_names
from pymc_universal._likelihood.interface import Likelihood, number_units
from pymc_universal._likelihood.outcome import Outcome
from pymc_universal._model.prepare import full_fits
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.full_fits import Unbounded
from pymc_universal._simulation.results import Power
from pymc_universal._simulation.simulator import Simulator, Truth
from pymc_universal._universal.design import Design
from pymc_universal._universal.evidence import Evidence
from pymc_universal._universal.exact import Chosen, ExactDesign
from pymc_universal._universal.plan import TAILS
from pymc_universal._universal.request import Request


@docstrings.shared
def simulate_power(
    null: pm.Model | Mapping[Any, Any],
    *,
    truth: Mapping[Any, Any],
    model: pm.Model | None = None,
    n_sims: int = 200,
    vary: Mapping[Any, Any] | None = None,
    sample_sizes: Iterable[int] | None = None,
    method: str = "auto",
    robust: bool = True,
    estimator: estimate.EstimatorLike = "auto",
    splits: SplitsLike | None = None,
    groups: Any = None,
    smoothing: Smoothing | str | None = "auto",
    potentials: Mapping[str, str] | None = None,
    integrate: str | Iterable[str] | None = "auto",
    alpha: float = 0.05,
    random_seed: arguments.Seed = None,
    progressbar: bool = True,
    cores: int = 1,
    backend: str = "auto",
) -> Power:
    """Find how often a test rejects on data drawn from the model at a given truth.

    That is the test's size if the truth meets the null, and otherwise its power. The model's
    covariates are used as they are. Its outcomes give only their shape, so placeholders will do.

    Parameters
    ----------
    {null}
    truth : dict
        A value for each of the model's parameters. Group effects that are left out are drawn
        afresh for each data set.
    {model}
    n_sims : int, default 200
        The data sets to draw for each truth and sample size.
    vary : dict, optional
        For a curve over effect size: one variable, with the values that it takes in turn, such as
        ``{"slope": [0, 0.2, 0.4]}`` or ``{"beta": {"age": [0, 0.2, 0.4]}}``.
    sample_sizes : list of int, optional
        For a curve over the number of rows, whose covariates are resampled from the model's. The
        rows must be independent.
    {method, robust, estimator}
        A function of indices cannot see the simulated data.
    {splits}
        To give any, even 32, asks for the split test.
    {groups, smoothing, potentials, integrate}
    {alpha, random_seed, progressbar, cores, backend}

    Returns
    -------
    Power
        The rejection rate with its interval, and every simulated p-value and log e-value.

    See Also
    --------
    plan_mean_test : The sample size for a test of a mean.

    References
    ----------
    {universal_inference}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(100))
    ...     power = pu.simulate_power({"mu": 0}, truth={"mu": 0.8}, n_sims=20, random_seed=1)
    >>> power.rejection_rate
    1.0
    """
    request = Request.of(
        model,
        method=method,
        robust=robust,
        estimator=estimator,
        splits=splits,
        groups=groups,
        smoothing=smoothing,
        potentials=potentials,
        integrate=integrate,
        alpha=alpha,
        random_seed=random_seed,
        progressbar=progressbar,
        cores=cores,
        backend=backend,
    )
    n_sims, seed, scheme = arguments.count("n_sims", n_sims), request.seed, request.scheme
    if callable(estimator):
        raise ValueError("An `estimator` that is a function of indices cannot see simulated data.")
    # Sample sizes count the user's own rows.
    options = request.options if sample_sizes is None else replace(request.options, any_units=False)
    simulator = Simulator(null, model, options)
    read = simulator.alternative
    simulator.check_drawable(read)
    label, values, truths = _truths(simulator, truth, vary)
    sizes = _sizes(simulator, sample_sizes, groups is not None or isinstance(scheme, Explicit))

    def draw(truth: Truth, rng: np.random.Generator) -> Comparison:
        return Comparison.of(read, simulator.other, simulator.redraw(read, truth, rng))

    # Whether to smooth is settled once, so that every data set has the same test.
    settled = draw(truths[0], seeded_rng(seed)).bounded(smoothing, full_fits.screen, seed).smoothing
    rows = max(map(len, simulator.null.likelihood.outcomes))

    methods: dict[str, None] = {}
    pivots: dict[str, list[float]] = {}

    def tests() -> Iterator[_Test]:
        for truth, size, number in itertools.product(truths, sizes or [rows], range(n_sims)):
            rng, copies = seeded_rng(seed, size, number), []
            for _ in range(math.ceil(size / rows)):
                drawn = draw(truth, rng)
                copies.append(drawn.smoothed(settled) if settled else drawn)
            own = arguments.seed(rng)
            comparison = _pooled(copies, size, own) if sizes else copies[0]
            chosen = ExactDesign(comparison, request, own).of_null()
            design = Design(comparison, scheme, own, chosen is not None)
            methods[(chosen or design.plan).method] = None
            if chosen and isinstance(chosen.test, PivotTest):
                chosen = replace(chosen, test=chosen.test.sharing(pivots))
            yield _Test(design.evidence(), chosen)

    shape = [length for length in (len(values), len(sizes), n_sims) if length]
    found = parallel_map(
        partial(_Test.run, threshold=request.threshold),
        tests(),
        total=math.prod(shape),
        cores=request.cores,
        progressbar=progressbar,
        label="Simulating",
    )
    layouts = {name: read.rewritten.compiled().layout(name) for name in truths[0]}
    words = [line for name, v in truths[0].items() for line in layouts[name].describe(v, v)]
    log_e_values, p_values = np.reshape(np.transpose(found), (2, *shape))
    return Power(
        log_e_values,
        request.alpha,
        simulator.null.statement,
        listed([line for line in words if not line.startswith(f"{label} =")]),
        label,
        values,
        np.array(sizes, dtype=int),
        seed,
        None if scheme else listed(list(methods)),
        p_values if set(methods) & set(TAILS) else None,
    )


@dataclass(frozen=True)
class _Test:
    """The test of one data set, in a form that can be sent to a worker."""

    evidence: Evidence
    exact: Chosen | None

    def run(self, threshold: float) -> tuple[float, float]:
        """Return the log e-value, or NaN if the null could not be maximised, and the p-value."""
        try:
            log_e_value = self.evidence.run(threshold).log_e_value
        except Unbounded:
            log_e_value = -math.inf
        except NullFitError:
            log_e_value = math.nan
        known = -math.inf if math.isnan(log_e_value) else log_e_value
        return log_e_value, self.exact.run(known).value if self.exact else evalues.p_value(known)


def _truths(simulator: Simulator, truth: Any, vary: Any) -> tuple[str, np.ndarray, list[Truth]]:
    """Return the name of what varies, its values, and the whole truth at each."""
    read = simulator.alternative
    if vary is None or not isinstance(truth, Mapping):
        return "", np.zeros(0), [simulator.truth(read, truth)]
    path = []
    while isinstance(vary, Mapping) and len(vary) == 1:
        ((key, vary),) = vary.items()
        path.append(key)
    if not path or isinstance(vary, Mapping) or np.ndim(vary) == 0 or not len(vary):
        raise ValueError('`vary` must give one variable a list of values: `{"slope": [0, 0.5]}`.')
    values, (name,) = arguments.floats("`vary`", vary), variable_names(path[:1])
    truth, compiled = read.rewritten.by_variable(truth), read.rewritten.compiled()
    if entry := entries.find(name, compiled.testable, compiled.layout):
        name, labels = entry[0].name, entry[0].labels
        path = [name, *(axis[i] for axis, i in zip(labels, entry[1], strict=True))]
    layout = simulator.layout(read, name)
    # A Deterministic in the truth, as in a fitted point, would be stale at every other value.
    kept = {
        k: v
        for k, v in truth.items()
        if k not in compiled.model_graph.deterministics or name not in compiled.parents(k)
    }
    truths = []
    for value in values:
        lower, upper = layout.bounds({tuple(path[1:]): value} if path[1:] else value)
        if (lower != upper).any() and name not in truth:
            raise ValueError(f"`truth` lacks the other entries of `{name}`.")
        whole = np.where(lower == upper, lower, layout.bounds(truth.get(name, 0))[0])
        truths.append(simulator.truth(read, kept | {name: whole}))
    label = f"{name}[{', '.join(map(str, path[1:]))}]" if path[1:] else name
    return label, values, truths


def _sizes(simulator: Simulator, given: Any, grouped: bool) -> list[int]:
    if given is None:
        return []
    sizes = [arguments.count("sample_sizes", size, minimum=4) for size in np.ravel(given).tolist()]
    both = (simulator.alternative, simulator.other)
    dists = (obs for each in both for obs in each.rewritten.model_graph.observed)
    linked = any(each.rewritten.effects for each in both) or any(
        s.dependence != "none" for s in dists
    )
    if grouped or linked:
        raise UnsupportedModelError(
            "`sample_sizes` resamples rows, and these are tied together by groups, time or given "
            "splits. Set covariates of each size on the model, and call this once for each."
        )
    return sizes


def _pooled(copies: list[Comparison], size: int, seed: int) -> Comparison:
    first = copies[0]
    null = pooled([each.null.likelihood for each in copies], size, seed)
    alternative = pooled([each.alternative for each in copies], size, seed)
    return replace(first, alternative=alternative, null=replace(first.null, likelihood=null))


def pooled(copies: Sequence[Likelihood], size: int, seed: int) -> Likelihood:
    """Choose `size` rows at random from several data sets; fewer, for a shorter variable."""
    first = copies[0]
    longest = max(map(len, first.outcomes))
    outcomes = []
    for each in zip(*(likelihood.outcomes for likelihood in copies), strict=True):
        # Variables of one length get the same rows, since they may be paired.
        order = np.random.default_rng(seed).permutation(len(each) * len(each[0]))
        chosen = _joined(each).take(order[: max(round(size * len(each[0]) / longest), 2)])
        outcomes.append(replace(chosen, rows=np.arange(len(chosen)), length=len(chosen)))
    # Units are numbered in the alternative's order.
    first_units, strata = number_units([len(outcomes[i]) for i in np.argsort(first.order)])
    own = tuple(first_units[i] for i in first.order)
    return replace(first, outcomes=tuple(outcomes), first_units=own, strata=strata)


def _joined(outcomes: Sequence[Outcome]) -> Outcome:
    first = outcomes[0]
    columns = zip(*(outcome.columns for outcome in outcomes), strict=True)
    return replace(
        first,
        columns=tuple(map(np.concatenate, columns, first.axes)),
        rows=np.concatenate([outcome.rows for outcome in outcomes]),
        continuous=np.concatenate([outcome.continuous for outcome in outcomes]),
    )
