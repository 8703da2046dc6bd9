"""Where a row's outcome can lie, and a scale that makes its continuous part the whole line."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import special

SMALL_COUNTS = 16  # that are summed even in a row whose larger counts are integrated


class Support(NamedTuple):
    """The whole numbers, the line, a half-line on one side of `edge`, or from 0 up to `edge`.

    If it `has_atom`, the edge has a chance of its own, as a censoring bound does. Such an edge may
    differ by row.
    """

    kind: Literal["counts", "real", "above", "below", "up to"]
    edge: np.ndarray | float = 0.0
    has_atom: bool = False

    @property
    def is_discrete(self) -> bool:
        """Whether it is the whole numbers."""
        return self.kind == "counts"

    def of_rows(self, rows: np.ndarray) -> "Support":
        """Keep the edges of some rows, which may repeat."""
        return self._replace(edge=self.edge[rows]) if isinstance(self.edge, np.ndarray) else self

    def unstretched(self, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outcomes at some points of the line, and the log of their slopes."""
        if self.kind == "real":
            return line, np.zeros(len(line))
        if self.kind == "up to":
            log_slopes = special.log_expit(line) + special.log_expit(-line) + np.log(self.edge)
            return self.edge * special.expit(line), log_slopes
        if self.kind == "counts":
            return np.exp(line) + SMALL_COUNTS - 0.5, line
        return self.edge + np.exp(line) * (1 if self.kind == "above" else -1), line

    def stretched(self, y: np.ndarray) -> np.ndarray:
        """Invert that for continuous outcomes."""
        if self.kind == "real":
            return y
        return special.logit(y / self.edge) if self.kind == "up to" else np.log(abs(y - self.edge))

    @property
    def inside(self) -> float:
        """An arbitrary outcome."""
        return 1.0 if self.is_discrete else self.unstretched(np.array([0.3]))[0].item()

    @property
    def outside(self) -> list[np.ndarray | float]:
        """Some numbers that are no outcomes, if it is continuous."""
        if self.kind == "up to":
            return [-0.3 * self.edge, 1.3 * self.edge]
        return {"above": [self.edge - 0.3], "below": [self.edge + 0.3]}.get(self.kind, [])


def candidates(atoms: list[float] | None) -> list[Support]:
    """List the supports that a law with these atoms may have, the narrowest first.

    `atoms` is None for a discrete law.
    """
    if atoms is None:
        return [Support("counts")]
    if not atoms:
        return [Support("up to", 1.0), Support("above"), Support("real")]
    atom, *others = atoms
    bounded = [Support("up to", atom, True)] if atom > 0 else []
    return [] if others else [*bounded, Support("above", atom, True), Support("below", atom, True)]
