"""What a sequential result keeps, so that its process can go on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_universal._core.result import Facts
from pymc_universal._core.schema import Schema, array, dict_of, tuple_of
from pymc_universal._core.sequences import ConfidenceSequence, SequentialResult
from pymc_universal._core.text import plural
from pymc_universal._fit.report import ASSUMES, REPORT, SMOOTHING, ModelReport, smoothing_fact
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._likelihood.parameters import Point
from pymc_universal._sequential.follow_up import FollowUp
from pymc_universal._sequential.process import Progress
from pymc_universal._sequential.totals import BurnIn

ESTIMATORS = {"point": "fixed point", "density": "user's density", "function": "user's function"}


@dataclass(frozen=True)
class Draws:
    """Weighted posterior draws, by name and on the natural scale."""

    values: Point
    log_weights: np.ndarray
    r_hat: float
    ess: float


@dataclass(frozen=True)
class Fingerprint:
    """What identifies one model, and its rows so far.

    Attributes
    ----------
    outcomes : dict
        A hash of each observed variable's rows.
    covariates : dict
        For each observed variable, a hash of each of the user's columns that has a value a row.
    points, values : tuple
        Points by name on the natural scale, and at each the log-likelihood of the rows, followed
        by the ends of any supports that depend on the point.
    """

    outcomes: dict[str, str]
    covariates: dict[str, tuple[str, ...]]
    points: tuple[dict[str, tuple[float, ...]], ...]
    values: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Checkpoint:
    """What it takes to resume a process, and to know that it is the same one.

    Attributes
    ----------
    progress : Progress
        How far it has got. Its particles are kept as `draws`.
    settings : dict
        Everything that must not change, as plain values. One that is absent counts as None.
    statement : str
        The null in words, for messages.
    fingerprints : tuple of Fingerprint
        Those of the alternative and of the null.
    version_1 : dict or None
        What a version 1 file has in place of the fingerprints, until its run is resumed.
    steps : dict or None
        Those that moving numerators have taken, or the rows that set an invariant run's priors.
    follow_up : FollowUp or None
        For lifetimes with entry times, the data as they have been used.
    totals : BurnIn or None
        For a stream of totals, the test of the burn-in.
    """

    progress: Progress
    batch_size: int | None
    burn_in: int | None
    random_seed: int
    settings: dict[str, Any]
    statement: str
    smoothing: Smoothing | None
    report: ModelReport
    fingerprints: tuple[Fingerprint, ...] = ()
    draws: Draws | None = None
    version_1: dict[str, Any] | None = None
    steps: dict[str, Any] | None = None
    follow_up: FollowUp | None = None
    totals: BurnIn | None = None

    @property
    def unit(self) -> str:
        """What the times count."""
        return "observation" if self.follow_up is None else "event"

    def facts(self) -> Facts:
        """Put it in words."""
        estimator = self.settings["estimator"]
        burn_in = plural(sum(self.progress.start), self.unit)
        totals = ""
        if self.totals is not None:
            burn_in = f"a part of each of the first {burn_in}"
            totals = "Add new counts as new rows. To add them to old rows would void the guarantee."
        settings = (
            f"burn-in of {burn_in}; estimator: "
            f"{ESTIMATORS.get(estimator, estimator)}; random_seed={self.random_seed}"
        )
        widths = np.concatenate([np.zeros(0), *self.progress.bandwidths])
        smoothing = smoothing_fact(self.smoothing, widths, "the burn-in")
        return [
            ("Settings", settings),
            ("Totals", totals),
            smoothing,
            ASSUMES,
            *self.report.facts(),
        ]


CHECKPOINT = Schema(
    "batch_size burn_in random_seed settings statement version_1 steps",
    progress=Schema("start anchor seen log_numerator bandwidths").of(Progress),
    smoothing=SMOOTHING,
    follow_up=Schema("", entry_times=array("row"), snapshots=array("call", "row")).of(FollowUp),
    totals=Schema("seen log_numerator log_e_value").of(BurnIn),
    report=REPORT,
    fingerprints=tuple_of(Schema("outcomes covariates points values").of(Fingerprint)),
    draws=Schema("r_hat ess", values=dict_of(array("draw")), log_weights=array("draw")).of(Draws),
).of(Checkpoint)
SequentialResult._schema.add("checkpoint", CHECKPOINT)
ConfidenceSequence._schema.add("checkpoint", CHECKPOINT)
