"""What every result has: a text view, an HTML view, a table and a file."""

import html
import math
import os
import re
import textwrap
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import pandas as pd
import xarray as xr

from pymc_universal._core import evalues, storage
from pymc_universal._core.canvas import Axes
from pymc_universal._core.guarantees import Guarantee
from pymc_universal._core.schema import Schema, UnknownEntry
from pymc_universal._core.text import from_log

Facts = list[tuple[str, str]]
MAX_SHOWN = 40  # entries that are printed or drawn; `summary` has them all
LINE_WIDTH = 80
MIN_TEXT_WIDTH = 40  # characters beside the labels, however long those are
SMALLEST_P_VALUE = 1e-300  # that is printed from a float, and not from its log

#: Every class of result, by the kind that its files name.
KINDS: dict[str, type["Result"]] = {}


class Result(ABC):
    """A frozen record that reads well in a terminal and in a notebook.

    A subclass names its kind, as in ``class Power(Result, kind="power")``, and declares its
    `_schema`. That is all that `load` needs. A kind is part of the file format, and never changes.
    """

    _kind: ClassVar[str]
    _schema: ClassVar[Schema]
    #: The attributes that are the headline numbers of `to_datatree`.
    _FIGURES: ClassVar[tuple[str, ...]] = ("alpha",)

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            if KINDS.get(kind, cls).__name__ != cls.__name__:
                raise TypeError(f"The kind {kind!r} belongs to {KINDS[kind].__name__}.")
            cls._kind = kind
            KINDS[kind] = cls

    @property
    @abstractmethod
    def guarantee(self) -> Guarantee:
        """How far the error rate is guaranteed: "proved", "searched", "asymptotic" or "none".

        "proved" holds at every sample size, and "searched" does so if a search found the highest
        peak. "asymptotic" holds only in large samples. "none" is for an estimate, a plan or a
        simulation, and for a result whose guarantee is not known.
        """

    def _figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._FIGURES}

    def _variables(self) -> dict[str, Any]:
        """Return the other variables of `to_datatree`, with each array `Labelled`."""
        return {}

    @abstractmethod
    def _headline(self) -> str:
        """Name the user's question."""

    @abstractmethod
    def _facts(self) -> Facts:
        """List the answer, and then how it was reached, as labels and text."""

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """Return the main figures as a table."""

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw this result, in the current Matplotlib or ArviZ style.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self._draw(ax)

    def _draw(self, ax: Axes) -> Axes:
        """Draw the picture of a result whose `plot` has no options."""
        raise NotImplementedError

    def to_datatree(self) -> xr.DataTree:
        """Return everything in this result as a tree, which can be attached to your own.

        Returns
        -------
        xarray.DataTree
            The headline numbers and the arrays as variables, with dims and coords. The rest is
            JSON in the attribute `record`.
        """
        variables = self._figures() | self._variables() | {"guarantee": self.guarantee}
        return storage.to_tree(self._kind, variables, self._schema.write(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result to a netCDF file, for `load`.

        Parameters
        ----------
        path : str or path-like
            The file. One that exists is replaced only once the new one is whole.
        """
        storage.write(self.to_datatree(), path)

    def __repr__(self) -> str:
        facts = [(label, text) for label, text in self._facts() if text]
        width = max((len(label) for label, _ in facts), default=0)
        lines = [
            textwrap.fill(
                text,
                max(LINE_WIDTH, width + 4 + MIN_TEXT_WIDTH),
                initial_indent=f"  {label:<{width}}  ",
                subsequent_indent=" " * (width + 4),
            )
            for label, text in facts
        ]
        return "\n".join([textwrap.fill(self._headline(), LINE_WIDTH), *lines])

    def _repr_html_(self) -> str:
        # `tex2jax_ignore` keeps a notebook from reading dollar signs in names as mathematics.
        cell = 'style="text-align:left;vertical-align:top"'
        rows = "".join(
            f"<tr><th {cell}>{html.escape(label)}</th><td {cell}>{_as_html(text)}</td></tr>"
            for label, text in self._facts()
            if text
        )
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<strong>{_as_html(self._headline())}</strong><table>{rows}</table></div>"
        )


def _as_html(text: str) -> str:
    """Set what is in backticks as code. It is escaped first, so a user's name is never markup."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


class Verdict(Result):
    """A result that rejects a null, or does not."""

    null: str
    alpha: float
    p_value: float

    @property
    def reject(self) -> bool:
        """Whether the p-value is at most `alpha`."""
        return self.p_value <= self.alpha

    def summary(self) -> pd.DataFrame:
        """Return the evidence and the decision as a table of one row."""
        return pd.DataFrame([self._figures()], index=[self.null])

    def _headline(self) -> str:
        return f"Test of the null: {self.null}"

    def _decision(self, null: str = "the null") -> tuple[str, str]:
        words = f"{null} at α = {self.alpha:g}."
        if self.reject:
            return "Decision", f"Reject {words}"
        return "Decision", f"Do not reject {words} That is not evidence for {null}."


class Evidence(Verdict):
    """A verdict that rests on an e-value."""

    log_e_value: float
    _FIGURES = ("e_value", "log_e_value", "p_value", "reject", "alpha")

    @property
    def e_value(self) -> float:
        """The evidence against the null. Its mean is at most 1 if the null is true."""
        return evalues.exp(self.log_e_value)

    @property
    def _log_evidence(self) -> float:
        """What is compared with the threshold."""
        return self.log_e_value

    @property
    def p_value(self) -> float:  # type: ignore[override]
        """The smallest level at which the null would be rejected."""
        return evalues.p_value(self._log_evidence)

    @property
    def reject(self) -> bool:
        """Whether the evidence reaches ``1 / alpha``."""
        return self._log_evidence >= -math.log(self.alpha)

    def _verdict(self, null: str = "the null") -> Facts:
        p_value = f"{self.p_value:.3g}"
        if self.p_value < SMALLEST_P_VALUE:
            p_value = from_log(-self._log_evidence)
        return [
            self._decision(null),
            ("e-value", f"{from_log(self.log_e_value)} (the threshold is {1 / self.alpha:g})"),
            ("p-value", p_value),
        ]


def from_record(kind: str, record: dict[str, Any]) -> Result:
    """Build the result that a file describes."""
    if kind not in KINDS:
        raise UnknownEntry(f"a result of the kind {kind!r}")
    result = KINDS[kind]._schema.read(KINDS[kind], record)
    # Entries of the wrong type are to fail here, and not in the user's hands.
    result._figures()
    result._variables()
    return result
