"""Records as netCDF: arrays as variables, and everything else as JSON. Nothing in a file is run."""

import io
import itertools
import json
import math
import numbers
import os
import re
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pymc_universal._core import integrity, migrations
from pymc_universal._core.schema import Labelled, UnknownEntry

FORMAT = "pymc-universal"
VERSION = 3
REMEDY = "Restore it from a copy, or compute the result again."
MAX_NAME = 60  # characters of up to four bytes, within netCDF's limit of 256 bytes


def to_tree(kind: str, variables: Mapping[str, Any], record: Mapping[str, Any]) -> xr.DataTree:
    """Lay out the variables that a reader wants, and the record from which `load` starts."""
    writer = _Writer(set(variables))
    for name, value in variables.items():
        writer.add(name, value if isinstance(value, Labelled) else Labelled(value), shared=False)
    text = json.dumps(writer.encode(record, ()))
    attrs = {"format": FORMAT, "format_version": VERSION, "kind": kind, "record": text}
    # One node holds it all, so that `to_dataset` loses nothing.
    dataset = xr.Dataset(writer.variables, attrs=attrs)
    dataset.attrs[integrity.ATTRIBUTE] = integrity.of_contents(dataset)
    return xr.DataTree(dataset)


class _Writer:
    """Gathers arrays as variables. A user's names may clash with each other, and with ours."""

    def __init__(self, reserved: set[str]) -> None:
        self.reserved = reserved
        self.variables: dict[str, xr.Variable] = {}
        self.sizes: dict[str, int] = {}

    def encode(self, value: Any, path: tuple[str, ...]) -> Any:
        """Return a record's JSON, in which a key that starts with one `$` marks what JSON lacks."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, np.ndarray):
            value = Labelled(value)
        if isinstance(value, Labelled):
            values = np.asarray(value.values)
            if not values.size:
                return {"$empty": [values.shape, values.dtype.name]}
            return {"$variable": self.add("_".join(path), value, shared=True)}
        if isinstance(value, Mapping):
            return {re.sub(r"^\$", "$$", k): self.encode(v, (*path, k)) for k, v in value.items()}
        if isinstance(value, tuple | list):
            return [self.encode(each, (*path, str(i))) for i, each in enumerate(value)]
        raise TypeError(
            f"A {type(value).__name__} in `{'.'.join(path)}` cannot be saved. Use text or numbers."
        )

    def add(self, wanted: str, array: Labelled, shared: bool) -> str:
        """Add a variable and return its name. If `shared`, an equal one of that name will do."""
        values = np.array(array.values)
        for name in _names(wanted):
            if shared and self._holds(name, values):
                return name
            if name not in self.variables and name not in self.sizes:
                break
        self.reserved.add(name)
        dims: list[str] = []
        for axis, size in enumerate(values.shape):
            dim, labels = array.dims[axis] if axis < len(array.dims) else (None, None)
            dims.append(self._dim(dim or f"{name}_dim_{axis}", size, labels, dims))
        self.variables[name] = xr.Variable(dims, values)
        return name

    def _holds(self, name: str, values: np.ndarray) -> bool:
        old = self.variables.get(name)
        if old is None or old.dtype != values.dtype:
            return False
        return np.array_equal(old.values, values, equal_nan=values.dtype.kind == "f")

    def _dim(self, wanted: str, size: int, labels: Any, taken: list[str]) -> str:
        """Join a dim of the same name, size and labels, or else start one."""
        labels = None if labels is None else _coordinate(labels)
        for dim in _names(wanted):
            if dim in taken or (dim in self.reserved and dim not in self.sizes):
                continue
            if dim not in self.sizes:
                self.sizes[dim] = size
                if labels is not None:
                    self.variables[dim] = xr.Variable(dim, labels)
            if self.sizes[dim] == size and (labels is None or self._holds(dim, labels)):
                break
        return dim


def _names(wanted: str) -> Iterator[str]:
    """Offer names that netCDF allows. The record keeps the user's own in full."""
    name = re.sub(r"\W", "_", wanted)[:MAX_NAME]
    return itertools.chain([name], (f"{name}_{i}" for i in itertools.count(2)))


def _coordinate(labels: Any) -> np.ndarray:
    if isinstance(labels, np.ndarray) or all(isinstance(each, numbers.Real) for each in labels):
        values = np.array(labels)
        if values.dtype.kind in "iuf":
            return values
    # netCDF's text is UTF-8 with no zero byte.
    return np.array([re.sub("[\0\ud800-\udfff]", "?", str(each)) for each in labels], dtype=str)


def write(tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write a tree beside its destination, then move it into place."""
    path = Path(path).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {path.parent} does not exist.")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        tree.to_netcdf(partial, engine="h5netcdf")
        seal = integrity.seal(partial.read_bytes())
        with partial.open("ab") as file:
            file.write(seal)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], build: Callable[[str, Any], Any]) -> Any:
    """Read a file of any version so far, and `build` a result from its kind and its record."""
    path = Path(path).expanduser()
    dataset = _parsed(path)
    attrs = dataset.attrs
    if str(attrs.get("format")) != FORMAT:
        raise ValueError(f"{path} is a netCDF file, but not a result that pymc-universal saved.")
    version = str(attrs.get("format_version"))
    if not version.isdecimal() or not int(version):
        raise ValueError(f"{path} is damaged: its format version is {version!r}.")
    if int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to version "
            f"{VERSION}. Upgrade pymc-universal to load it."
        )
    # Version 3 is version 2 with a checksum.
    has_checksum = int(version) >= 3 or integrity.ATTRIBUTE in attrs
    if has_checksum and str(attrs.get(integrity.ATTRIBUTE)) != integrity.of_contents(dataset):
        raise ValueError(
            f"{path} is damaged, or was edited after it was saved: its contents do not match their "
            f"checksum. {REMEDY}"
        )
    try:
        if version == "1":
            return build(*migrations.from_version_1(dataset))
        record = _decode(json.loads(attrs["record"]), dataset)
        if version == "2":
            return build(*migrations.from_version_2(attrs["kind"], record))
        return build(attrs["kind"], record)
    except UnknownEntry as error:
        raise ValueError(
            f"{path} holds {error}, which this release does not know. Upgrade pymc-universal to "
            f"load it.{'' if has_checksum else ' It has no checksum, so it may also be damaged.'}"
        ) from None
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged ({error!r}).") from None


def _parsed(path: Path) -> xr.Dataset:
    content = path.read_bytes()
    cause = integrity.damage(content)
    if cause is None:
        try:
            with warnings.catch_warnings():  # Some releases of xarray add a filter as they read.
                return xr.load_dataset(io.BytesIO(content), engine="h5netcdf")
        except Exception as error:  # Wrong bytes make the readers raise errors of every kind.
            cause = str(error)
    raise ValueError(f"{path} is cut short, damaged or not a netCDF file ({cause}). {REMEDY}")


def _decode(node: Any, dataset: xr.Dataset) -> Any:
    if isinstance(node, list):
        return tuple(_decode(part, dataset) for part in node)
    if not isinstance(node, dict):
        return node
    if "$float" in node:
        return float(node["$float"])
    if "$empty" in node:
        shape, dtype = node["$empty"]
        return np.array([], dtype).reshape(shape)
    if "$variable" in node:
        return dataset[node["$variable"]].to_numpy().copy()
    return {key.removeprefix("$"): _decode(value, dataset) for key, value in node.items()}
