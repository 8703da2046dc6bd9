"""How a result declares what it saves.

A record is plain data: numbers, text, None, arrays, tuples, and dicts with text for keys. A
`Schema` turns a dataclass into a record and back, under names that are part of the file format.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

#: The name and the labels of each axis of an array. Either may be None.
Dims = tuple[tuple[str | None, Any], ...]


@dataclasses.dataclass(frozen=True)
class Labelled:
    """An array, with the dims of its first axes. Any others are named after the array."""

    values: Any
    dims: Dims = ()


class Codec(NamedTuple):
    """The conversion of a value to plain data, and back. It is never given None."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


class UnknownEntry(Exception):
    """A file has something that this release does not know."""


PLAIN = Codec(lambda value: value, lambda value: value)


class Schema:
    """The entries that a dataclass has in a file.

    The names here never change. If a field is renamed, say so in `fields`. A new entry needs no
    new format version if its field has a default, which older files then get. With a default of
    None, the entry is written only when it is used, and only then do older releases refuse the
    file: to ignore it could be to misread the evidence.

    Parameters
    ----------
    plain : str
        The names of the entries that are plain data already, with spaces between.
    fields : dict, optional
        From an entry's name to its field, where the two differ.
    **codecs : Codec
        The other entries.
    """

    def __init__(
        self, plain: str, fields: Mapping[str, str] | None = None, **codecs: Codec
    ) -> None:
        self.codecs = dict.fromkeys(plain.split(), PLAIN) | codecs
        self.fields = {name: name for name in self.codecs} | dict(fields or {})

    def add(self, name: str, codec: Codec) -> None:
        """Declare an entry whose type is defined in a higher layer than the dataclass."""
        self.codecs[name] = codec
        self.fields[name] = name

    def write(self, value: Any) -> dict[str, Any]:
        """Turn a dataclass into a record."""
        optional = {field.name for field in dataclasses.fields(value) if field.default is None}
        record = {}
        for name, field in self.fields.items():
            entry = getattr(value, field)
            if entry is not None:
                record[name] = self.codecs[name].write(entry)
            elif field not in optional:
                record[name] = None
        return record

    def read(self, cls: type, record: Mapping[str, Any]) -> Any:
        """Turn a record into a dataclass."""
        values = {}
        for name, entry in record.items():
            if name not in self.codecs:
                raise UnknownEntry(f"the entry {name!r}")
            values[self.fields[name]] = None if entry is None else self.codecs[name].read(entry)
        return cls(**values)

    def of(self, cls: type) -> Codec:
        """Return the codec of a dataclass that is part of a result."""
        return Codec(self.write, lambda record: self.read(cls, record))


def array(*names: str) -> Codec:
    """Return the codec of an array whose first axes have these names."""
    dims = tuple((name, None) for name in names)
    return Codec(lambda values: Labelled(values, dims), np.asarray)


def tuple_of(codec: Codec) -> Codec:
    """Return the codec of several values."""
    return Codec(
        lambda values: tuple(map(codec.write, values)),
        lambda values: tuple(map(codec.read, values)),
    )


def dict_of(codec: Codec) -> Codec:
    """Return the codec of values that the user or the model named."""
    return Codec(
        lambda values: {name: codec.write(value) for name, value in values.items()},
        lambda values: {name: codec.read(value) for name, value in values.items()},
    )


def table(dim: str) -> Codec:
    """Return the codec of a DataFrame, as an array for each column."""
    return Codec(dict_of(array(dim)).write, pd.DataFrame)


def _stack(points: Sequence[Mapping[str, Any]]) -> Any:
    if not any(points):
        return points  # with no parameters, there is only their number to keep
    return {name: array("split").write([point[name] for point in points]) for name in points[0]}


def _unstack(arrays: Any) -> tuple[dict[str, Any], ...]:
    if isinstance(arrays, tuple):
        return arrays
    return tuple(dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True))


#: A point for each split, as an array for each parameter.
POINTS = Codec(_stack, _unstack)


def by_split(log_e_values: np.ndarray) -> Labelled:
    """Label an array that has a value for each split."""
    return Labelled(log_e_values, (("split", np.arange(len(log_e_values))),))


def labelled_points(
    prefix: str, points: Sequence[Mapping[str, Any]], dims: Mapping[str, Dims]
) -> dict[str, Labelled]:
    """Lay out the points of the splits along the model's own dims, where it has them."""
    return {
        f"{prefix}_{name}": Labelled([point[name] for point in points], (("split", None), *own))
        for name, own in dims.items()
    }
