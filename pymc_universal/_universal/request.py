"""The arguments that tests, sets and simulations share, read in one way."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pymc_universal._core import arguments
from pymc_universal._core.splits import Scheme, Subsample, as_scheme, names_units
from pymc_universal._model.prepare import preparation, rewriting
from pymc_universal._split.method import Map
from pymc_universal._split.running import on_cores
from pymc_universal._universal.plan import N_SPLITS, wants_split


@dataclass(frozen=True)
class Request:
    """A model, and how it is to be tested.

    Attributes
    ----------
    scheme : Scheme or None
        The splits, if the user has asked for the split test.
    is_exact, robust : bool
        Whether exact p-values are used where they apply, and are widened to the sandwich's.
    """

    model: Any
    options: preparation.Options
    scheme: Scheme | None
    smoothing: Any
    alpha: float
    seed: int
    cores: int
    progressbar: bool
    is_exact: bool
    robust: bool

    @classmethod
    def of(
        cls,
        model: Any,
        *,
        groups: Any,
        potentials: Mapping[str, str] | None,
        integrate: Any,
        alpha: float,
        random_seed: arguments.Seed,
        progressbar: bool,
        cores: int,
        method: str,
        robust: bool = True,
        estimator: Any = "auto",
        splits: Any = None,
        smoothing: Any = "auto",
        backend: str = "auto",
    ) -> Self:
        """Check the arguments of a public function."""
        alpha = arguments.proportion("alpha", alpha)
        cores = arguments.count("cores", cores)
        seed = arguments.seed(random_seed)
        scheme = None
        if wants_split(method, estimator, splits):
            scheme = Subsample(N_SPLITS) if splits is None else as_scheme(splits)
        options = preparation.Options(
            estimator,
            groups,
            potentials,
            integrate,
            backend,
            any_units=scheme is None or not names_units(scheme),
            any_priors=scheme is None,
        )
        model = rewriting.model_in_use(model)
        is_exact = method == "auto" and scheme is None
        robust = arguments.flag("robust", robust)
        return cls(
            model, options, scheme, smoothing, alpha, seed, cores, progressbar, is_exact, robust
        )

    @property
    def threshold(self) -> float:
        """The log e-value at which a null is rejected."""
        return -math.log(self.alpha)

    @property
    def for_each(self) -> Map:
        """A map over the cores."""
        return on_cores(self.cores, self.progressbar)
