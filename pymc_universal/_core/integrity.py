"""Checksums of a saved result, and the checks that come before its bytes are parsed.

There are two checksums. That of the contents survives a copy made with xarray. That of the bytes
ends the file, so that damage is found before HDF5 reads it, which it may never finish doing.
"""

import hashlib
import json
import re

import numpy as np
import xarray as xr

ATTRIBUTE = "checksum"
SEAL_MARK = b"\npymc-universal sha256 "
SEAL_LENGTH = len(SEAL_MARK) + 64
#: The start of a collection in HDF5's global heap, which holds text: a signature, a version, three
#: reserved bytes, and the collection's size.
HEAP = re.compile(rb"GCOL\x01...(.{8})", re.DOTALL)
HEAP_HEADER = 16  # bytes, before a collection and before each of its objects


def of_contents(dataset: xr.Dataset) -> str:
    """Return the SHA-256 of every attribute but the checksum, and of every variable."""
    attrs = {name: str(value) for name, value in dataset.attrs.items() if name != ATTRIBUTE}
    digest = hashlib.sha256(json.dumps(attrs, sort_keys=True).encode())
    for name in sorted(map(str, dataset.variables)):
        variable = dataset.variables[name]
        kind, values = _portable(variable.to_numpy())
        own = {key: str(value) for key, value in variable.attrs.items()}
        header = [name, variable.dims, variable.shape, kind, own]
        digest.update(json.dumps(header, sort_keys=True).encode() + values)
    return digest.hexdigest()


def _portable(values: np.ndarray) -> tuple[str, bytes]:
    """Return a type and bytes that are the same on any machine, and after a trip through netCDF."""
    if values.dtype.kind in "biu":
        return "integer", values.astype("<i8").tobytes()
    if values.dtype.kind == "f":
        # NaN has many bit patterns.
        return "float", np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes()
    if values.dtype.kind in "mM":
        return "time", values.astype(f"<{values.dtype.kind}8[ns]").tobytes()
    return "text", json.dumps([str(each) for each in values.flat]).encode()


def seal(content: bytes) -> bytes:
    """Return what is to follow a file's bytes. Readers of netCDF ignore it."""
    return SEAL_MARK + hashlib.sha256(content).hexdigest().encode()


def damage(content: bytes) -> str | None:
    """Say what is wrong with a file's bytes, if that can be seen without parsing them."""
    body = content[:-SEAL_LENGTH]
    end = content[-SEAL_LENGTH:]
    if end.startswith(SEAL_MARK):
        return None if end == seal(body) else "its bytes do not match their checksum"
    if not all(_is_whole(content, found) for found in HEAP.finditer(content)):
        return "its text is not stored as it should be"
    return None


def _is_whole(content: bytes, collection: re.Match[bytes]) -> bool:
    """Tell whether a collection's objects fill it. If not, HDF5 can loop over them for ever."""
    place = collection.start() + HEAP_HEADER
    end = collection.start() + int.from_bytes(collection[1], "little")
    if end > len(content):
        return False
    while place + HEAP_HEADER <= end:
        size = int.from_bytes(content[place + 8 : place + HEAP_HEADER], "little")
        is_free_space = content[place : place + 2] == b"\0\0"
        if is_free_space:
            return place + size == end
        place += HEAP_HEADER + size + (-size) % 8
    return place <= end
