"""Columns that were computed from the varied one outside the model, and must change with it.

An exact polynomial, common transform or product with another column is computed again. What is
plainly derived in some other way is refused, since to hold it still would give a wrong effect.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pymc_universal._effects.scenarios import Column, Scenarios
from pymc_universal._effects.tolerances import EXACT, FEWEST_SPARE, SMOOTH
from pymc_universal._invariant.regression import project_out, span

TRANSFORMS: tuple[Callable, ...] = np.log, np.log1p, np.sqrt, np.reciprocal


def recomputed(
    varied: Column, scenarios: Scenarios, others: Sequence[Column], plain: Sequence[np.ndarray]
) -> dict[int, np.ndarray]:
    """Return those of the `others` that change, by place. Each has shape (n_scenarios, n_rows).

    `plain` holds the covariates that cannot be set, each with shape (n_rows, n_columns).
    """
    table = np.column_stack([np.zeros(len(varied.values)), *(c.values for c in others), *plain])
    table = np.nan_to_num(table[:, 1:].astype(float))
    x = np.array([varied.values, *scenarios.values])
    found: dict[int, np.ndarray] = {}
    for basis in _functions_of(x, varied.is_factor):
        found = _fitted(basis, table) | found
    lines = next(_functions_of(x, varied.is_factor))
    sources = {}
    for j in (j for j in np.flatnonzero(table.std(axis=0)) if j not in found):
        products = _fitted(np.dstack([lines, lines * table[:, j, None]]), table)
        for k in products.keys() - found.keys():
            if not np.allclose(products[k], table[:, k], atol=EXACT * table[:, k].std()):
                sources[k] = j, products[k]
    found |= {k: values for k, (_, values) in sources.items()}
    for k in np.flatnonzero(table.std(axis=0)).tolist():
        if k in found:
            # With arms coded -1 and 1, either of two columns may be the product.
            is_lost = k >= len(others) or (k in sources and sources[k][0] in sources)
        else:
            is_lost = _is_derived(varied, table[:, k])
        if is_lost:
            whose = f"`{others[k].name}`" if k < len(others) else "A plain array of the model"
            raise ValueError(
                f"{whose} was computed from `{varied.name}` outside the model, so it would not "
                f"follow when that is varied. Compute it from `{varied.name}` inside the model, or "
                "in a Bambi formula."
            )
    return found


def _functions_of(x: np.ndarray, is_factor: bool) -> Iterator[np.ndarray]:
    """Yield bases, the simplest first. From shape (n_sets, n_rows) to (n_sets, n_rows, size)."""
    if is_factor:
        yield 1.0 * (x[..., None] == np.array(list(dict.fromkeys(x[0]))))
        return
    x = x.astype(float)
    standard = (x - x[0].mean()) / x[0].std()
    # Any column is a polynomial in a few values, which says nothing of the values between them.
    n_values = len(np.unique(x[0]))
    highest = n_values - 1 if np.isin(x[1:], x[0]).all() else n_values - 2
    for degree in range(1, np.clip(highest, 1, 4) + 1):
        yield np.polynomial.polynomial.polyvander(standard, degree)
    for transform in TRANSFORMS:
        with np.errstate(all="ignore"):
            values = transform(x)
        if np.isfinite(values).all():
            yield np.dstack([np.ones(x.shape), values])


def _fitted(basis: np.ndarray, table: np.ndarray) -> dict[int, np.ndarray]:
    """Find the columns that lie in the span of the first set, and carry them to the other sets."""
    own = span(basis[0])
    if len(table) < own.shape[1] + FEWEST_SPARE:
        return {}
    is_exact = np.abs(project_out(table, own)).max(axis=0) < EXACT * table.std(axis=0)
    # The rows must also fix the formula wherever it is carried to.
    if not is_exact.any() or span(np.concatenate(basis)).shape[1] > own.shape[1]:
        return {}
    values = basis[1:] @ np.linalg.lstsq(basis[0], table[:, is_exact])[0]
    return dict(zip(np.flatnonzero(is_exact).tolist(), np.moveaxis(values, 2, 0), strict=True))


def _is_derived(varied: Column, column: np.ndarray) -> bool:
    """Recognise a spline's basis, or a product with a column that the model does not have."""
    levels = list(dict.fromkeys(varied.values))
    if varied.is_factor or len(levels) == 2:
        arms = (varied.values == level for level in levels)
        is_continuous = len(np.unique(column)) > 4 * FEWEST_SPARE
        return is_continuous and any(
            np.array_equal(column == 0, arm) and arm.sum() > FEWEST_SPARE for arm in arms
        )
    x, firsts = np.unique(varied.values.astype(float), return_index=True)
    if len(x) < 5 + FEWEST_SPARE:
        return False
    # The fourth divided difference of a cubic is 0.
    xs, ys = sliding_window_view(x / x.std(), 5), sliding_window_view(column[firsts], 5)
    weights = 1 / (xs[..., None] - xs[:, None] + np.eye(5)).prod(axis=2)
    errors = np.abs((weights * ys).sum(axis=1)) / np.abs(weights).sum(axis=1)
    is_cubic = errors[np.ptp(ys, axis=1) > 0] < SMOOTH * column.std()
    return bool(is_cubic.sum() > max(FEWEST_SPARE, len(is_cubic) / 2))
