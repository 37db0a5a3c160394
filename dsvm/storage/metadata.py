"""The `zarr.json` documents of Zarr format 3.

dsvm writes these itself because it must see each chunk's bytes to checksum them, and because
importing Zarr takes far longer than saving a small model.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsvm.storage.location import Location

DOCUMENT = "zarr.json"


def write_group(folder: Location, fields: dict[str, Any] | None = None) -> None:
    """Make `folder` a group, with `fields` as its attribute "dsvm"."""
    _write(folder, group_document(fields))


def group_document(fields: dict[str, Any] | None) -> bytes:
    attributes = {} if fields is None else {"dsvm": fields}
    return to_json({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def read_group(folder: Location) -> dict[str, Any] | None:
    """The fields that `write_group` left in `folder`; None if it is no group of dsvm's."""
    return group_fields((folder / DOCUMENT).read())


def group_fields(content: bytes | None) -> dict[str, Any] | None:
    try:
        fields = json.loads(content or b"", object_hook=_restore)["attributes"]["dsvm"]
    except (ValueError, KeyError, TypeError):
        return None
    return fields if isinstance(fields, dict) else None


def write_array(
    folder: Location,
    shape: tuple[int, ...],
    dtype: np.dtype,
    chunk_rows: int,
    compressed: bool,
    dimensions: Sequence[str],
) -> None:
    """Describe an array that is cut along its rows. The object type stands for text."""
    text = dtype.kind == "O"
    codecs: list[dict[str, Any]] = [
        {"name": "vlen-utf8", "configuration": {}}
        if text
        else {"name": "bytes", "configuration": {"endian": "little"}}
    ]
    if compressed:
        blosc = {"cname": "lz4", "clevel": 5, "shuffle": "noshuffle", "typesize": 1, "blocksize": 0}
        codecs.append({"name": "blosc", "configuration": blosc})
    chunk_shape = [max(1, size) for size in (chunk_rows, *shape[1:])]
    fields = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": "string" if text else dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": "" if text else dtype.type(0),
        "codecs": codecs,
        "dimension_names": list(dimensions),
    }
    _write(folder, to_json(fields))


def to_json(value: Any) -> bytes:
    """Strict JSON. Infinity and NaN, which it lacks, become `{"$float": "inf"}` and so on."""
    return json.dumps(_plain(value), allow_nan=False).encode()


def _write(folder: Location, document: bytes) -> None:
    (folder / DOCUMENT).write(document)
    folder.sync()


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value


def _restore(fields: dict[str, Any]) -> Any:
    return float(fields["$float"]) if fields.keys() == {"$float"} else fields
