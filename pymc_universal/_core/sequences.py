"""The results of sequential tests and confidence sequences, with or without a model.

A model's checkpoint is opaque here, so that the model-free methods need nothing of the model layer.
`_sequential.checkpoint` adds its entry to both schemas.
"""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from pymc_universal._core.canvas import (
    Axes,
    canvas,
    legend,
    plot_bands,
    plot_log_e_values,
    shared_name,
    threshold,
)
from pymc_universal._core.guarantees import Guarantee, asymptotic_fact
from pymc_universal._core.intervals import written
from pymc_universal._core.result import MAX_SHOWN, Evidence, Facts, Result
from pymc_universal._core.schema import Dims, Labelled, Schema, array
from pymc_universal._core.streams import STREAM, Stream
from pymc_universal._core.text import coverage, estimate_fact, from_log, listed, plural


class ModelRun(Protocol):
    """What a result reads of the checkpoint from which a model's run resumes."""

    @property
    def unit(self) -> str:
        """What the times count."""

    @property
    def report(self) -> Any:
        """What was done to the model, with its `maximum` and `guarantee`."""

    @property
    def smoothing(self) -> Any:
        """The `Smoothing` that was used, if any."""

    def facts(self) -> Facts:
        """Put it in words."""


class Sequential(Result):
    """A result with a path of looks, which resumes from a model's checkpoint or from a stream."""

    method: str
    times: np.ndarray
    checkpoint: ModelRun | None = None
    stream: Stream | None

    @property
    def guarantee(self) -> Guarantee:
        """How far the error rate is guaranteed."""
        if self.checkpoint:
            return self.checkpoint.report.guarantee
        # An old file may have no stream, and so does not record the family.
        return self.stream.guarantee if self.stream else "searched"

    @property
    def exact(self) -> bool:
        """Whether the guarantee holds at every sample size: false only for `FiniteVariance`."""
        return self.guarantee != "asymptotic"

    @property
    def maximum(self) -> str:
        """Whether a model's maxima were "proved" to be the highest, or "searched" for."""
        return self.checkpoint.report.maximum if self.checkpoint else ""

    @property
    def _unit(self) -> str:
        return self.checkpoint.unit if self.checkpoint else "observation"

    def _how(self) -> Facts:
        looks = f"None yet: every {self._unit} so far is in the burn-in."
        if len(self.times):
            looks = f"{len(self.times):,}, up to {plural(int(self.times[-1]), self._unit)}"
        settings = self.checkpoint.facts() if self.checkpoint else []
        return [
            ("Looks", looks),
            ("Method", self.method),
            asymptotic_fact(self.guarantee),
            *settings,
        ]


@dataclass(frozen=True, repr=False, eq=False)
class SequentialResult(Evidence, Sequential, kind="sequential_test"):
    """The result of `sequential_lrt`, or of a test of a mean, a difference or a quantile.

    If the null is true, the chance that the e-value ever reaches ``1 / alpha`` is at most `alpha`.

    Attributes
    ----------
    times : numpy.ndarray
        The number of observations seen at each look; with `entry_times`, of events.
    log_e_values : numpy.ndarray
        The log e-value at each look.
    stopping_time : int or None
        The first of `times` at which it reached the threshold.
    reject : bool
        Whether it ever did.
    p_value : float
        One over the highest e-value so far, which is valid whenever you stop.
    e_value, log_e_value : float
        At the last look.
    estimate : dict or None
        A model's fit to all the rows, for each entry that the null restricts.
    null, method : str
        What was tested and how, in words.
    """

    times: np.ndarray
    log_e_values: np.ndarray
    alpha: float
    null: str
    method: str
    checkpoint: ModelRun | None = None
    estimate: dict[str, float] | None = None
    stream: Stream | None = None

    _schema = Schema(
        "alpha null method estimate",
        fields={"time": "times"},
        time=array("time"),
        log_e_values=array("time"),
        stream=STREAM,
    )

    def _variables(self) -> dict[str, Any]:
        return {"log_e_values": Labelled(self.log_e_values, (("time", self.times),))}

    @property
    def log_e_value(self) -> float:  # type: ignore[override]
        """The log e-value at the last look."""
        return float(self.log_e_values[-1]) if len(self.times) else 0.0

    @property
    def _log_evidence(self) -> float:
        return float(self.log_e_values.max(initial=0))

    @property
    def stopping_time(self) -> int | None:
        """The number of observations at the first crossing, if there was one."""
        crossed = self.log_e_values >= -math.log(self.alpha)
        return int(self.times[crossed.argmax()]) if crossed.any() else None

    @property
    def smoothing(self) -> Any:
        """The `Smoothing` that was used, if any."""
        return self.checkpoint.smoothing if self.checkpoint else None

    def summary(self) -> pd.DataFrame:
        """Return the log e-value and the anytime-valid p-value at each look."""
        highest = np.maximum.accumulate(np.maximum(self.log_e_values, 0))
        columns = {
            "log_e_value": self.log_e_values,
            "p_value": np.exp(-highest),
            "reject": highest >= -math.log(self.alpha),
        }
        return pd.DataFrame(columns, index=pd.Index(self.times, name="time"))

    def _headline(self) -> str:
        return f"Sequential test of the null: {self.null}"

    def _facts(self) -> Facts:
        crossing = "Not crossed; more data may be added"
        if self.stopping_time is not None:
            crossing = f"First crossed at {plural(self.stopping_time, self._unit)}"
        return [
            *self._verdict(),
            estimate_fact(self.estimate),
            ("Path", f"{crossing}. The highest e-value was {from_log(self._log_evidence)}."),
            *self._how(),
        ]

    def _draw(self, ax: Axes) -> Axes:
        ax = canvas(ax, f"Evidence against {self.null}", f"{self._unit}s", "log e-value")
        times = self.times
        values = self.log_e_values
        ax.plot(times, values, drawstyle="steps-post", color="C0", label="e-process")
        if np.isposinf(values).any():
            plot_log_e_values(ax, times[values.argmax() :][:1], np.array([np.inf]), "conclusive")
        threshold(ax, self.alpha)
        stop = self.stopping_time
        if stop is not None:
            ax.axvline(stop, color="C1", linewidth=1, label=f"first crossing, at {stop:,}")
        if self.estimate:
            _, first_few = estimate_fact(dict(list(self.estimate.items())[:3]))
            ax.plot([], [], " ", label=f"estimate: {first_few}")  # a line of the legend alone
        return legend(ax)


@dataclass(frozen=True, repr=False, eq=False)
class ConfidenceSequence(Sequential, kind="confidence_sequence"):
    """The result of `confidence_sequence`, or a sequence for a mean, a difference or a quantile.

    With probability at least ``1 - alpha``, the true value is in every one of the intervals.

    Attributes
    ----------
    times : numpy.ndarray
        The number of observations seen at each look; with `entry_times`, of events.
    lower, upper : numpy.ndarray
        The nested intervals: a look along the first axis, then the variable's shape. Both are NaN
        once the set is empty.
    labels : tuple of str
        The name of each entry.
    pieces : tuple of numpy.ndarray
        For each entry, the disjoint intervals that make up its set at the last look.
    estimate : dict or None
        A model's fit to all the rows, for each entry.
    empty : bool
        Whether every value of some entry has been rejected.
    """

    times: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    alpha: float
    labels: tuple[str, ...]
    pieces: tuple[np.ndarray, ...]
    method: str
    checkpoint: ModelRun | None = None
    dims: Dims = ()
    estimate: dict[str, float] | None = None
    stream: Stream | None = None

    _schema = Schema(
        "alpha labels pieces method dims estimate",
        fields={"time": "times"},
        time=array("time"),
        lower=array("time"),
        upper=array("time"),
        stream=STREAM,
    )

    def _variables(self) -> dict[str, Any]:
        dims = (("time", self.times), *self.dims)
        return {"lower": Labelled(self.lower, dims), "upper": Labelled(self.upper, dims)}

    @property
    def empty(self) -> bool:
        """Whether every value has been rejected, which is evidence against the assumptions."""
        return any(not len(each) for each in self.pieces)

    def summary(self) -> pd.DataFrame:
        """Return the interval at each look."""
        ends = {"lower": self.lower.ravel(), "upper": self.upper.ravel()}
        index = pd.MultiIndex.from_product([self.times, self.labels], names=["time", "entry"])
        return pd.DataFrame(ends, index=index.droplevel("entry") if self.lower.ndim == 1 else index)

    def _headline(self) -> str:
        return f"{coverage(self.alpha)} confidence sequence for {listed(self.labels, 3)}"

    def _facts(self) -> Facts:
        wrong = "the model" if self.checkpoint else "a constant value in this family"
        rejected = f"Every value has been rejected, which is evidence against {wrong}."
        sets = list(zip(self.labels, map(written, self.pieces), strict=True))
        return [
            *sets[:MAX_SHOWN],
            estimate_fact(self.estimate),
            ("Empty", rejected if self.empty else ""),
            *self._how(),
        ]

    def _draw(self, ax: Axes) -> Axes:
        title = f"{coverage(self.alpha)} confidence sequence"
        ax = canvas(ax, title, f"{self._unit}s", shared_name(self.labels))
        ends = np.array([self.lower, self.upper]).reshape(2, len(self.times), len(self.labels))
        estimates = [(self.estimate or {}).get(label, math.nan) for label in self.labels]
        plot_bands(ax, self.times, ends, self.labels, estimates, 0.0)
        return legend(ax)
