"""The result of `confidence_set`."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_universal._core import arguments, evalues
from pymc_universal._core.canvas import Axes
from pymc_universal._core.intervals import hull, written
from pymc_universal._core.result import MAX_SHOWN, Facts
from pymc_universal._core.schema import Dims, Labelled, Schema, array, by_split, dict_of, tuple_of
from pymc_universal._core.splits import Splits
from pymc_universal._core.text import coverage, listed, plural, why_no_estimate, widened_entries
from pymc_universal._fit.report import (
    ASSUMES,
    BY_SPLITS,
    HasReport,
    ModelReport,
    smoothing_fact,
)
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._sets.plots import draw
from pymc_universal._sets.profile import EntrySet


def _shape(pieces: np.ndarray) -> str:
    """Name the shape of a set."""
    if not len(pieces):
        return "empty"
    marks = []
    if np.isinf(pieces).any():
        marks.append("unbounded")
    if len(pieces) > 1:
        marks.append("disconnected")
    return ", ".join(marks) or "interval"


@dataclass(frozen=True)
class VariableSets:
    """The sets of one variable's entries, in row-major order from `first` in `owner`."""

    shape: tuple[int, ...]
    labels: tuple[str, ...]
    sections: tuple[EntrySet, ...]
    owner: str
    first: int
    dims: Dims = ()


ENTRY_SET = Schema(
    "estimate unresolved pieces curve is_exact widened large_sample why_wide failure"
).of(EntrySet)
VARIABLE_SETS = Schema(
    "shape labels owner first dims", fields={"entries": "sections"}, entries=tuple_of(ENTRY_SET)
).of(VariableSets)


class HasSets(HasReport):
    """A result with a confidence set for each of some entries."""

    @abstractmethod
    def _entries(self) -> list[tuple[str, EntrySet]]:
        """List each entry's label and set."""

    @property
    def widened(self) -> dict[str, str]:
        """The entries whose intervals were widened to the sandwich's, each with the reason."""
        return {label: each.widened for label, each in self._entries() if each.widened}

    @property
    def large_sample(self) -> dict[str, tuple[float, float]]:
        """Wald's interval, which has no guarantee, for each set that is over twice as wide."""
        return {label: each.large_sample for label, each in self._entries() if each.large_sample}

    @property
    def failed(self) -> dict[str, str]:
        """The entries whose sets are their whole ranges as a search failed, each with the cause."""
        return {label: each.failure for label, each in self._entries() if each.failure}

    def _caveats(self) -> Facts:
        """Say which entries have no estimate, a wide set or a widened one, and why."""
        entries = self._entries()
        by_reason = defaultdict(list)
        for label, each in entries:
            if each.why_wide:
                by_reason[each.why_wide].append(label)
        wide = (
            "over twice as wide as the large-sample interval, which has no guarantee and may "
            "cover less often than it claims."
        )
        estimates = {label: each.estimate for label, each in entries if not each.failure}
        return [
            *[
                ("Failed", f"{label}: its set is its whole range. {cause}")
                for label, cause in self.failed.items()
            ],
            ("No estimate", why_no_estimate(estimates)),
            ("Wide", f"{listed(list(self.large_sample))}: {wide}" if by_reason else ""),
            *[
                ("Why wide", f"{listed(labels)}: {reason}" if len(by_reason) > 1 else reason)
                for reason, labels in by_reason.items()
            ],
            widened_entries(self.widened),
        ]


def beside(found: EntrySet) -> str:
    """Write the large-sample interval that follows a wide set; empty for any other."""
    if found.large_sample is None:
        return ""
    return f"; large-sample, with no guarantee: {written(np.array([found.large_sample]))}"


@dataclass(frozen=True, repr=False, eq=False)
class ConfidenceSet(HasSets, kind="confidence_set"):
    """The result of `confidence_set`: every value that the test does not reject.

    Unless `simultaneous=False` was passed, the joint set and all the intervals hold at once: with
    probability at least ``1 - alpha``, every one of them contains its true value.

    Attributes
    ----------
    alpha : float
        One minus the coverage.
    method : str or None
        The tests that were inverted; None for the split test.
    splits : sequence of numpy.ndarray
        The D0 indices of each split, for the split test.
    log_numerators : numpy.ndarray
        The log-density that each split's estimate gave its D0.
    smoothing : Smoothing or None
        The smoothing that was used, if any.
    widened : dict
        The entries whose intervals were widened to the sandwich's, each with the reason.
    large_sample : dict
        Wald's interval, which has no guarantee, for each set that is over twice as wide.
    failed : dict
        The entries whose sets are their whole ranges as a search failed, each with the cause.
    random_seed : int
        Pass this to get the same result again.
    """

    alpha: float
    variables: dict[str, VariableSets]
    estimator: str
    splits: Splits
    log_numerators: np.ndarray
    smoothing: Smoothing | None
    bandwidths: np.ndarray
    report: ModelReport
    random_seed: int
    method: str | None = None
    separate: bool | None = None  # whether each entry's set holds only on its own
    _test: Callable[[Mapping[Any, Any], bool], float] | None = None  # needs the model; not saved
    _draws: Callable[[Any, str], np.ndarray] | None = None  # likewise; it computes contrasts

    _schema = Schema(
        "alpha estimator random_seed method separate",
        variables=dict_of(VARIABLE_SETS),
        log_numerators=array("split"),
        **BY_SPLITS,
    )

    def _variables(self) -> dict[str, Any]:
        summary = self.summary()
        found = {"log_numerators": by_split(self.log_numerators)}
        for column in ("estimate", "lower", "upper"):
            found[column] = Labelled(summary[column], (("entry", summary.index),))
        for name, variable in self.variables.items():
            for end, values in zip(("lower", "upper"), self.interval(name), strict=True):
                found[f"{end}_{name}"] = Labelled(values, variable.dims)
        return found

    def _variable(self, name: Any) -> VariableSets:
        name = getattr(name, "name", name)
        if name in self.variables:
            return self.variables[name]
        for each in self.variables.values():
            if name in each.labels:
                i = each.labels.index(name)
                return VariableSets((), (name,), (each.sections[i],), each.owner, each.first + i)
        raise ValueError(f"This set is for {listed(list(self.variables))}, not `{name}`.")

    def interval(self, name: str) -> tuple[Any, Any]:
        """Return the smallest intervals that hold a variable's set.

        Parameters
        ----------
        name : str
            One of `var_names`, or one of their entries as `summary` labels it.

        Returns
        -------
        lower, upper : float or numpy.ndarray
            In the variable's shape. An end is infinite if the set is unbounded, and both are NaN
            if it is empty.
        """
        variable = self._variable(name)
        ends = np.array([hull(section.pieces) for section in variable.sections])
        return ends[:, 0].reshape(variable.shape)[()], ends[:, 1].reshape(variable.shape)[()]

    def pieces(self, name: str) -> dict[str, list[tuple[float, float]]]:
        """Return the disjoint intervals that make up the set of each of a variable's entries.

        Parameters
        ----------
        name : str
            One of `var_names`, or one of their entries as `summary` labels it.

        Returns
        -------
        dict
            From each entry's label, as in `summary`, to a list of ``(lower, upper)``.
        """
        variable = self._variable(name)
        pairs = zip(variable.labels, variable.sections, strict=True)
        return {label: list(map(tuple, section.pieces.tolist())) for label, section in pairs}

    def log_e_value(self, point: Mapping[Any, Any]) -> float:
        """Return the evidence against some values, with every other parameter profiled out.

        Parameters
        ----------
        point : dict
            Values for some or all of `var_names`, written as for a null.

        Returns
        -------
        float
            The log e-value, which is infinite outside the parameters' support. It plays no part in
            the set of an entry that has exact p-values.
        """
        return self._log_evidence(point, decides=False)

    def p_value(self, point: Mapping[Any, Any]) -> float:
        """Return the p-value against some values, adjusted as the sets are.

        Parameters
        ----------
        point : dict
            Values for some or all of `var_names`, written as for a null.

        Returns
        -------
        float
            The smallest `alpha` at which they would be outside the set.
        """
        return evalues.p_value(self._log_evidence(point, decides=True))

    def _log_evidence(self, point: Mapping[Any, Any], decides: bool) -> float:
        if not isinstance(point, Mapping):
            raise TypeError(
                f"`point` must be a dict from names to values, not {type(point).__name__}."
            )
        for name in point:
            self._variable(name)
        if self._test is None:
            raise ValueError(
                "A loaded set has its intervals but not its model, so it cannot test new points. "
                f"Call `confidence_set` again with `random_seed={self.random_seed}`."
            )
        return self._test(point, decides)

    def contains(self, point: Mapping[Any, Any]) -> bool:
        """Tell whether some values are jointly in the set.

        Parameters
        ----------
        point : dict
            Values for some or all of `var_names`, written as for a null.

        Returns
        -------
        bool
            Whether their p-value is above `alpha`.
        """
        return self._log_evidence(point, decides=True) < -math.log(self.alpha)

    def plot(
        self,
        entries: str | Iterable[str] | None = None,
        *,
        kind: str = "intervals",
        posterior: Any = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the intervals, one entry's evidence, or the joint region of two entries.

        Parameters
        ----------
        entries : str or list of str, optional
            Variables, or entries as `summary` labels them. By default, all.
        kind : {"intervals", "profile", "region"}, default "intervals"
            "profile" takes one entry. "region" takes two, and tests a grid of 169 points.
        posterior : DataTree, InferenceData or Dataset, optional
            Draws to show beside the sets: equal-tailed intervals at the same level, or points.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        count = arguments.choice("kind", kind, {"intervals": None, "profile": 1, "region": 2})
        places = {
            label: (name, i)
            for name, variable in self.variables.items()
            for i, label in enumerate(variable.labels)
        }
        chosen: list[str] = []
        for each in [entries] if isinstance(entries, str) else entries or self.variables:
            chosen += [each] if each in places else self._variable(each).labels
        if count and len(chosen) != count:
            raise ValueError(f"A {kind} needs exactly {count} of {listed(list(places))}.")
        return draw(self, ax, kind, {label: places[label] for label in chosen}, posterior)

    def _entries(self) -> list[tuple[str, EntrySet]]:
        """List each entry's label and set. Labels repeat if the model's coordinates do."""
        variables = self.variables.values()
        # An entry that was asked for both alone and with its variable is listed once.
        by_place = {
            (each.owner, each.first + i): pair
            for each in variables
            for i, pair in enumerate(zip(each.labels, each.sections, strict=True))
        }
        return list(by_place.values())

    def summary(self) -> pd.DataFrame:
        """Return each entry's maximum-likelihood estimate, and the ends and shape of its set."""
        entries = self._entries()
        rows = [(each.estimate, *hull(each.pieces), _shape(each.pieces)) for _, each in entries]
        columns = ["estimate", "lower", "upper", "set"]
        return pd.DataFrame(rows, [label for label, _ in entries], columns)

    def _headline(self) -> str:
        labels = [label for label, _ in self._entries()]
        if len(labels) == 1:
            return f"{coverage(self.alpha)} confidence set for {labels[0]}"
        how = "each on its own" if self.separate else "simultaneously"
        return f"{coverage(self.alpha)} confidence sets, which hold {how}"

    def _facts(self) -> Facts:
        entries = self._entries()
        empty = any(not len(each.pieces) for _, each in entries)
        unresolved = sum(each.unresolved for _, each in entries)
        rejected = "Every value is rejected, which is evidence against the model itself."
        splits = f"{plural(len(self.splits), 'split')}; estimator: {self.estimator}"
        untested = f"{plural(unresolved, 'value')} could not be tested, and stayed in."
        return [
            *[
                (label, f"{written(each.pieces)}; estimate {each.estimate:.4g}{beside(each)}")
                for label, each in entries[:MAX_SHOWN]
            ],
            ("…", "See `summary()` for the rest." if len(entries) > MAX_SHOWN else ""),
            *self._caveats(),
            ("Empty", rejected if empty else ""),
            ("Untested", untested if unresolved else ""),
            ("Method", f"{self.method or splits}; random_seed={self.random_seed}"),
            ASSUMES,
            smoothing_fact(self.smoothing, self.bandwidths),
            *self.report.facts(all(each.is_exact for _, each in entries)),
        ]
