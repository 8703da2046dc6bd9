"""The terms of a Bambi formula, which name the columns of its design matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_universal._model.read import bambi


@dataclass(frozen=True)
class Term:
    """One common term.

    Attributes
    ----------
    variables : list of str
        The columns of the user's table that it reads.
    columns : dict
        Its columns of the design matrix, by Bambi's label.
    is_basis : bool
        Whether it spreads a number over several columns, as a spline or a polynomial does.
    weights : str
        For an HSGP, whose basis is in no design matrix, how its coefficients' names begin.
    """

    variables: list[str]
    columns: dict[str, np.ndarray]
    is_basis: bool
    weights: str = ""


def read(model: Any) -> list[Term]:
    """List those of every parameter's formula."""
    found = []
    for component in bambi._components(model).values():
        for term in getattr(component, "terms", {}).values():
            variables = sorted(name for name in term.term.var_names if name in model.data)
            factors = getattr(term.term, "components", [])
            if type(term).__name__ == "HSGPTerm":
                found.append(Term(variables, {}, True, f"{term.alias or term.name}_weights"))
                continue
            if not factors:  # An intercept or a group effect has no columns to name.
                found.append(Term(variables, {}, False))
                continue
            values = np.asarray(term.data, dtype=float).reshape(len(term.data), -1)
            is_basis = any(
                each.kind == "numeric" and np.size(each.value) > len(values) for each in factors
            )
            columns = dict(zip(term.term.labels, values.T, strict=False))
            found.append(Term(variables, columns, is_basis and bool(variables)))
    return found
