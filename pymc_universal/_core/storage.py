"""Records as netCDF: arrays as variables, and everything else as JSON. Nothing in a file is run."""

import dataclasses
import json
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

FORMAT = "pymc-universal"
VERSION = 1
RENAMED = {
    '"class": "Handling"': '"class": "ModelReport"',
    '"class": "Position"': '"class": "Progress"',
    '"class": "Section"': '"class": "EntrySet"',
    '"class": "Variable"': '"class": "VariableSets"',
    '"handling": ': '"report": ',
}


def to_tree(record: Any, axis: str) -> xr.DataTree:
    """Lay out a dataclass. The first dim of its own arrays is called `axis`."""
    writer = _Writer(axis)
    text = json.dumps(writer.encode(record, ()))
    attrs = {"format": FORMAT, "format_version": VERSION, "record": text}
    return xr.DataTree(xr.Dataset(writer.arrays, attrs=attrs))


class _Writer:
    def __init__(self, axis: str) -> None:
        self.axis = axis
        self.arrays: dict[str, tuple[list[str], np.ndarray]] = {}
        self.length: int | None = None

    def encode(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, np.ndarray):
            return self._array(value, path, own=len(path) == 1)
        if isinstance(value, pd.DataFrame):
            columns = {key: value[key].to_numpy() for key in value}
            return {"table": {k: self._array(v, (*path, k), own=True) for k, v in columns.items()}}
        if dataclasses.is_dataclass(value):
            names = [
                each.name for each in dataclasses.fields(value) if each.metadata.get("saved", True)
            ]
            fields = {name: self.encode(getattr(value, name), (*path, name)) for name in names}
            return {"class": type(value).__name__, "fields": fields}
        if isinstance(value, Mapping):
            return {
                "dict": [
                    [self.encode(k, path), self.encode(v, (*path, str(k)))]
                    for k, v in value.items()
                ]
            }
        if isinstance(value, tuple | list) and value and all(isinstance(v, dict) for v in value):
            stacked = {key: np.array([point[key] for point in value]) for key in value[0]}
            arrays = {k: self._array(v, (*path, k), own=len(path) == 1) for k, v in stacked.items()}
            return {"points": arrays, "count": len(value)}
        if isinstance(value, tuple | list):
            return [self.encode(each, (*path, str(i))) for i, each in enumerate(value)]
        raise TypeError(
            f"A {type(value).__name__} in `{'.'.join(path)}` cannot be saved. Use text or numbers."
        )

    def _array(self, value: np.ndarray, path: tuple[str, ...], own: bool) -> Any:
        if not value.size or not value.ndim:
            return {"values": value.tolist(), "dtype": value.dtype.name, "shape": value.shape}
        # A user's name may hold characters that netCDF does not allow. The record has it in full.
        name = re.sub(r"[^A-Za-z0-9_]", "_", "_".join(path)).lstrip("_")[:200]
        name = f"{name}_{len(self.arrays)}" if name in self.arrays else name
        dims = [f"{name}_dim_{i}" for i in range(value.ndim)]
        if own and self.length in (None, len(value)):
            self.length, dims[0] = len(value), self.axis
        self.arrays[name] = (dims, value.copy())
        return {"variable": name}


def write(tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write a tree beside its destination, then move it into place."""
    path = Path(path).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {path.parent} does not exist.")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        tree.to_netcdf(partial, engine="h5netcdf")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], classes: Mapping[str, type]) -> Any:
    """Read a record that is made of the given classes only."""
    path = Path(path).expanduser()
    with path.open("rb") as file:
        try:
            dataset = xr.load_dataset(file, engine="h5netcdf")
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ValueError(
                f"{path} is cut short, damaged or not a netCDF file ({error})."
            ) from None
    attrs = dataset.attrs
    if str(attrs.get("format")) != FORMAT:
        raise ValueError(f"{path} is a netCDF file, but not a result that pymc-universal saved.")
    if str(version := attrs.get("format_version")) != str(VERSION):
        raise ValueError(
            f"{path} has format version {version}, and this release reads version {VERSION}. "
            "Upgrade pymc-universal to load it."
        )
    try:
        record = attrs["record"]
        for old, new in RENAMED.items():
            record = record.replace(old, new)
        return _decode(json.loads(record), dataset, classes)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged, or holds a kind of result from a newer release ({error!r})."
        ) from None


def _decode(node: Any, dataset: xr.Dataset, classes: Mapping[str, type]) -> Any:
    def each(part: Any) -> Any:
        return _decode(part, dataset, classes)

    if isinstance(node, list):
        return tuple(map(each, node))
    if not isinstance(node, dict):
        return node
    if "variable" in node:
        return dataset[node["variable"]].to_numpy()
    if "values" in node:
        return np.array(node["values"], node["dtype"]).reshape(node["shape"])
    if "table" in node:
        return pd.DataFrame({key: each(column) for key, column in node["table"].items()})
    if "dict" in node:
        return {each(key): each(value) for key, value in node["dict"]}
    if "points" in node:
        arrays = {key: each(array) for key, array in node["points"].items()}
        return tuple({key: array[i] for key, array in arrays.items()} for i in range(node["count"]))
    return classes[node["class"]](**{key: each(value) for key, value in node["fields"].items()})
