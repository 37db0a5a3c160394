"""dsvm's fields in a Zarr group. A commit compares and swaps the bytes of this document."""

import json
import math
from contextlib import suppress
from typing import Any

import numpy as np

from dsvm.stores.location import Location

DOCUMENT = "zarr.json"
ZARR_DOCUMENTS = (DOCUMENT, ".zgroup", ".zarray")  # one of them marks any Zarr store


def write_group(folder: Location, fields: dict[str, Any] | None = None) -> None:
    """Make `folder` a group, with `fields` as its attribute "dsvm"."""
    (folder / DOCUMENT).write(group_document(fields))
    folder.sync()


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


def to_json(value: Any) -> bytes:
    """Strict JSON. Infinity and NaN, which it lacks, become `{"$float": "inf"}` and so on."""
    with suppress(TypeError, ValueError):  # a wide schema is plain, and slow to copy
        return json.dumps(value, allow_nan=False).encode()
    return json.dumps(_plain(value), allow_nan=False).encode()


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
