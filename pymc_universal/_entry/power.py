"""The size and power of the split test, by simulation from the user's own model."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pymc_universal._entry import preparation, subject, surveys
from pymc_universal._entry.comparison import Comparison
from pymc_universal._entry.worlds import Truth, World
from pymc_universal._errors import UnsupportedModelError
from pymc_universal._model import hypothesis, simulation
from pymc_universal._model.null import listed
from pymc_universal._numerics import arguments
from pymc_universal._numerics.parallel import parallel_map
from pymc_universal._numerics.splits import Explicit, SplitsLike, as_scheme
from pymc_universal._statistic import estimators
from pymc_universal._statistic.results.power import Power
from pymc_universal._statistic.smoothing import Smoothing
from pymc_universal._statistic.split import Design


def simulate_power(
    null: pm.Model | Mapping[Any, Any],
    *,
    truth: Mapping[Any, Any],
    model: pm.Model | None = None,
    n_sims: int = 200,
    vary: Mapping[Any, Any] | None = None,
    sample_sizes: Iterable[int] | None = None,
    estimator: estimators.EstimatorLike = "auto",
    splits: SplitsLike = 32,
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
    """Find how often `split_lrt` rejects on data drawn from the model at a given truth.

    That is the test's size if the truth meets the null, and otherwise its power. The model's
    covariates are used as they are. Its outcomes give only their shape, so placeholders will do.

    Parameters
    ----------
    null, model
        As for `split_lrt`.
    truth : dict
        A value for each of the model's parameters. Group effects that are left out are drawn
        afresh for each data set.
    n_sims : int, default 200
        The data sets to draw for each truth and sample size.
    vary : dict, optional
        For a curve over effect size: one variable, with the values that it takes in turn, such as
        ``{"slope": [0, 0.2, 0.4]}`` or ``{"beta": {"age": [0, 0.2, 0.4]}}``.
    sample_sizes : list of int, optional
        For a curve over the number of rows, whose covariates are resampled from the model's. The
        rows must be independent.
    estimator, splits, groups, smoothing, potentials, integrate, alpha
        As for `split_lrt`, except that a function of indices cannot see the simulated data.
    random_seed, progressbar, cores, backend
        As for `split_lrt`.

    Returns
    -------
    Power
        The rejection rate with its interval, and every simulated log e-value.

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> with pm.Model():
    ...     _ = pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(100))
    ...     power = pu.simulate_power({"mu": 0}, truth={"mu": 0.8}, n_sims=20, random_seed=1)
    >>> power.rejection_rate
    1.0
    """
    alpha, cores = arguments.proportion("alpha", alpha), arguments.count("cores", cores)
    n_sims, seed = arguments.count("n_sims", n_sims), arguments.seed(random_seed)
    if callable(estimator):
        raise ValueError("An `estimator` that is a function of indices cannot see simulated data.")
    scheme, options = (
        as_scheme(splits),
        subject.Options(estimator, groups, potentials, integrate, backend),
    )
    world = World(null, model, options)
    read = world.alternative
    world.check_drawable(read)
    label, values, truths = _truths(world, truth, vary)
    sizes = _sizes(world, sample_sizes, groups is not None or isinstance(scheme, Explicit))

    def draw(
        truth: Truth, rng: np.random.Generator, smoothing: Any, first: bool = False
    ) -> Comparison:
        fit = surveys.screen if first else lambda null, seed: None
        return Comparison.of(
            read, world.other, world.redraw(read, truth, rng), smoothing, seed, fit
        )

    smoother = draw(truths[0], arguments.stream(seed), smoothing, first=True).smoother
    settled = smoother and smoother.smoothing
    rows = max(map(len, world.null.likelihood.outcomes))

    def designs() -> Iterator[Design]:
        for truth, size, number in itertools.product(truths, sizes or [rows], range(n_sims)):
            rng = arguments.stream(seed, size, number)
            copies = [draw(truth, rng, settled) for _ in range(math.ceil(size / rows))]
            own = arguments.seed(rng)
            comparison = _pooled(copies, size, own) if sizes else copies[0]
            yield preparation.design(read, comparison, scheme, world.null.region.dimension, own)

    shape = (*[len(truths)] * bool(label), *[len(sizes)] * bool(sizes), n_sims)
    found = parallel_map(
        Design.log_e_value,
        designs(),
        total=math.prod(shape),
        cores=cores,
        progressbar=progressbar,
        label="Simulating",
    )
    layouts = {name: read.source.form().layout(name) for name in truths[0]}
    words = [line for name, v in truths[0].items() for line in layouts[name].describe(v, v)]
    return Power(
        np.reshape(found, shape),
        alpha,
        world.null.statement,
        listed([line for line in words if not line.startswith(f"{label} =")]),
        label,
        values,
        np.array(sizes, dtype=int),
        seed,
    )


def _truths(world: World, truth: Any, vary: Any) -> tuple[str, np.ndarray, list[Truth]]:
    """Return the name of what varies, its values, and the whole truth at each."""
    read = world.alternative
    if vary is None or not isinstance(truth, Mapping):
        return "", np.zeros(0), [world.truth(read, truth)]
    path = []
    while isinstance(vary, Mapping) and len(vary) == 1:
        ((key, vary),) = vary.items()
        path.append(key)
    if not path or isinstance(vary, Mapping) or np.ndim(vary) == 0 or not len(vary):
        raise ValueError('`vary` must give one variable a list of values: `{"slope": [0, 0.5]}`.')
    values, (name,) = arguments.floats("`vary`", vary), hypothesis.variable_names(path[:1])
    truth, form = (
        dict(zip(hypothesis.variable_names(truth), truth.values(), strict=True)),
        read.source.form(),
    )
    layout = world.layout(read, name)
    # A Deterministic in the truth, as in a fitted point, would be stale at every other value.
    kept = {
        k: v
        for k, v in truth.items()
        if k not in form.reading.deterministics or name not in form.parents(k)
    }
    truths = []
    for value in values:
        lower, upper = layout.bounds({tuple(path[1:]): value} if path[1:] else value)
        if (lower != upper).any() and name not in truth:
            raise ValueError(f"`truth` lacks the other entries of `{name}`.")
        whole = np.where(lower == upper, lower, layout.bounds(truth.get(name, 0))[0])
        truths.append(world.truth(read, kept | {name: whole}))
    return name + f"[{', '.join(map(str, path[1:]))}]" * bool(path[1:]), values, truths


def _sizes(world: World, given: Any, grouped: bool) -> list[int]:
    if given is None:
        return []
    sizes = [arguments.count("sample_sizes", size, minimum=4) for size in np.ravel(given).tolist()]
    both = (world.alternative, world.other)
    laws = (seen for each in both for seen in each.source.reading.observed)
    linked = any(each.source.effects for each in both) or any(s.dependence != "none" for s in laws)
    if grouped or linked:
        raise UnsupportedModelError(
            "`sample_sizes` resamples rows, and these are tied together by groups, time or given "
            "splits. Set covariates of each size on the model, and call this once for each."
        )
    return sizes


def _pooled(copies: list[Comparison], size: int, seed: int) -> Comparison:
    first = copies[0]
    null = simulation.pooled([each.null.likelihood for each in copies], size, seed)
    alternative = simulation.pooled([each.alternative for each in copies], size, seed)
    return replace(first, alternative=alternative, null=replace(first.null, likelihood=null))
