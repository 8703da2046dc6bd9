"""Entries by their printed names, such as `dose[mid]` or `beta[a, 2]`."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from pymc_universal._core.text import listed
from pymc_universal._likelihood.bounds import Between, Layout, variable_names

Index = tuple[int, ...]


def read_index(text: str, layout: Layout) -> tuple[Index, str]:
    """Read the labels in the brackets with which `text` starts. Return too the text after them."""
    if not layout.shape:
        raise ValueError(f"`{layout.name}` is one number, so it has no entries.")
    index = []
    rest = text[1:]
    for axis in layout.labels:
        # A label may itself hold brackets or commas, so the longest that fits is the one meant.
        labels = [str(label) for label in axis]
        present = sorted((label for label in labels if label in rest), key=len, reverse=True)
        for label in present:
            if found := re.match(rf"""\s*(['"]?){re.escape(label)}\1\s*([,\]])""", rest):
                break
        else:
            break
        if labels.count(label) > 1:
            raise ValueError(f"`{layout.name}` has several entries labelled {label!r}.")
        index.append(labels.index(label))
        rest = rest[found.end() :]
        if found[2] == "]":
            return tuple(index), rest
    typed = layout.name + "".join(text.partition("]")[:2])
    raise ValueError(f"There is no entry `{typed}`. The entries are {listed(layout.entries())}.")


def find(
    text: Any, names: Collection[str], layout: Callable[[str], Layout]
) -> tuple[Layout, Index] | None:
    """Return the variable and the place of the one entry that some text names, if it does."""
    if not isinstance(text, str) or text in names:
        return None
    owner = max((name for name in names if text.startswith(f"{name}[")), key=len, default=None)
    if owner is None:
        return None
    found = layout(owner)
    index, rest = read_index(text.removeprefix(owner), found)
    return (found, index) if len(index) == len(found.shape) and not rest.strip() else None


def by_variable(
    given: Mapping[Any, Any], names: Collection[str], layout: Callable[[str], Layout]
) -> dict[str, Any]:
    """Gather what is said of single entries into bounds on their variables."""
    named = dict(zip(variable_names(given), given.values(), strict=True))
    entries = {text: entry for text in named if (entry := find(text, names, layout))}
    gathered = {name: value for name, value in named.items() if name not in entries}
    for text, (own, index) in entries.items():
        lower, upper = own.bounds(gathered.get(own.name, Between()))
        low, high = Layout(text, (), (), ()).bounds(named[text])
        lower[index], upper[index] = np.maximum(lower[index], low), np.minimum(upper[index], high)
        if lower[index] > upper[index]:
            raise ValueError(f"`{text}` is given twice, with values that disagree.")
        gathered[own.name] = Between(lower, upper)
    return gathered
