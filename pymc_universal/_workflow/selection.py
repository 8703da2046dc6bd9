"""Choosing among nested models."""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pymc as pm

from pymc_universal._core import arguments, docstrings
from pymc_universal._core.canvas import Axes, plot_bars
from pymc_universal._core.guarantees import Guarantee, weakest
from pymc_universal._core.result import Facts, Result
from pymc_universal._core.schema import Labelled, Schema, tuple_of
from pymc_universal._core.splits import SplitsLike, as_scheme
from pymc_universal._core.text import from_log, listed
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.bounds import variable_names
from pymc_universal._model.prepare import rewriting
from pymc_universal._split.result import SplitResult
from pymc_universal._split.split_lrt import split_lrt


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Result, kind="model_selection"):
    """The result of `select_model`.

    Attributes
    ----------
    selected : hashable
        The key of the first model that was not rejected in favour of the next.
    keys : tuple
        All the keys, in order.
    tests : tuple of SplitResult
        The test of each model against the next, up to the selected one.
    alpha : float
        A bound on the chance of selecting a model larger than the smallest true one.
    random_seed : int
        Pass this to get the same result again.
    """

    keys: tuple[Hashable, ...]
    tests: tuple[SplitResult, ...]
    alpha: float
    random_seed: int

    _schema = Schema("keys alpha random_seed", tests=tuple_of(SplitResult._schema.of(SplitResult)))

    def _variables(self) -> dict[str, Any]:
        summary = self.summary()
        dims = (("model", self.keys[: len(self.tests)]),)
        names = ("e_value", "log_e_value", "p_value", "reject")
        found = {name: Labelled(summary[name], dims) for name in names}
        return found | {"selected": str(self.selected)}

    @property
    def guarantee(self) -> Guarantee:
        """The weakest of those of the tests."""
        return weakest(test.guarantee for test in self.tests)

    @property
    def selected(self) -> Hashable:
        """The key of the selected model."""
        return self.keys[sum(test.reject for test in self.tests)]

    def summary(self) -> pd.DataFrame:
        """Return the test of each model against the next."""
        rows = [
            {"against": key} | test._figures()
            for key, test in zip(self.keys[1:], self.tests, strict=False)
        ]
        return pd.DataFrame(rows, index=list(self.keys[: len(rows)]))

    def _headline(self) -> str:
        return f"Selected model: {self.selected}"

    def _facts(self) -> Facts:
        steps = []
        for null, larger, test in zip(self.keys, self.keys[1:], self.tests, strict=False):
            verdict = "rejected" if test.reject else "not rejected"
            if test.smoothing:
                verdict += " (smoothed)"
            text = f"e-value {from_log(test.log_e_value)}, {verdict}"
            steps.append((f"{null} against {larger}", text))
        guarantee = (
            f"The chance of selecting too large a model is at most {self.alpha:g}. The selected "
            "one may be too small: it is the first that the data do not rule out."
        )
        return [*steps, ("Guarantee", guarantee), ("Seed", f"random_seed={self.random_seed}")]

    def _draw(self, ax: Axes) -> Axes:
        labels = [f"{self.keys[i]} against {self.keys[i + 1]}" for i in range(len(self.tests))]
        values = [test.log_e_value for test in self.tests]
        return plot_bars(ax, self._headline(), labels, values, self.alpha)


@docstrings.shared
def select_model(
    models: Mapping[Hashable, pm.Model],
    *,
    estimator: str = "auto",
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
) -> Selection:
    """Test each model against the next, and select the first that is not rejected.

    The chance of selecting a model that comes after a true one is at most `alpha`, with no
    correction for the number of tests: passing the first true model needs it to be rejected.

    Parameters
    ----------
    models : dict
        Models of the same data, from the smallest to the largest.
    {estimator, splits, groups, smoothing, potentials, integrate}
    alpha : float, default 0.05
        The bound on that chance.
    {random_seed, progressbar, cores, backend}

    Returns
    -------
    Selection
        The selected key, and the tests that led to it.

    See Also
    --------
    split_lrt : The test of one model against the next.

    References
    ----------
    {universal_inference}

    Examples
    --------
    >>> import numpy as np, pymc as pm, pymc_universal as pu
    >>> x = np.linspace(-1, 1, 80)
    >>> y = np.random.default_rng(0).normal(3 * x)
    >>> models = {}
    >>> for degree in range(3):
    ...     with pm.Model() as models[degree]:
    ...         b = pm.Normal("b", 0, 5, shape=degree + 1)
    ...         _ = pm.Normal("y", np.vander(x, degree + 1) @ b, 1, observed=y)
    >>> pu.select_model(models, random_seed=1).selected
    1
    """
    if not isinstance(models, Mapping) or not all(map(rewriting.is_model, models.values())):
        raise TypeError("`models` must be a dict from names to models, with the smallest first.")
    if len(models) < 2:
        raise ValueError("`models` needs at least two models to choose between.")
    alpha = arguments.proportion("alpha", alpha)
    seed = arguments.seed(random_seed)
    scheme = as_scheme(splits)
    wanted = _to_integrate(integrate, models.values(), potentials)
    tests = []
    for smaller, larger in itertools.pairwise(models.values()):
        read = [rewriting.read_model(each, potentials) for each in (smaller, larger)]
        own = {k: v for k, v in (potentials or {}).items() if any(k in each.names for each in read)}
        chosen = "auto" if wanted is None else [name for name in wanted if name in read[1].names]
        tests.append(
            split_lrt(
                smaller,
                model=larger,
                estimator=estimator,
                splits=scheme,
                groups=groups,
                smoothing=smoothing,
                potentials=own,
                integrate=chosen,
                alpha=alpha,
                random_seed=seed,
                progressbar=progressbar,
                cores=cores,
                backend=backend,
            )
        )
        if not tests[-1].reject:
            break
    return Selection(tuple(models), tuple(tests), alpha, seed)


def _to_integrate(
    integrate: Any, models: Iterable[Any], potentials: Mapping[str, str] | None
) -> list[str] | None:
    """Name the effects to integrate out of each model that has them. None stands for "auto"."""
    if isinstance(integrate, str):
        if integrate == "auto":
            return None
        integrate = [integrate]
    names = variable_names(integrate or ())
    known = {name for model in models for name in rewriting.read_model(model, potentials).names}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"`integrate` names {listed(unknown)}, which none of the models has.")
    return names
