"""Writes to object storage that succeed only if the file is as it was seen."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

# Each takes a file system and a path. It notes the file's version, and gives a function that
# replaces that version and no other.
Replace = Callable[[bytes], object]


def _on_s3(filesystem: Any, path: str) -> Replace:
    tag = filesystem.info(path, refresh=True)["ETag"]
    return lambda content: filesystem.pipe_file(path, content, IfMatch=tag)


def _on_azure(filesystem: Any, path: str) -> Replace:
    from azure.core import MatchConditions

    condition = {
        "etag": filesystem.info(path, refresh=True)["etag"],
        "match_condition": MatchConditions.IfNotModified,
    }
    return lambda content: filesystem.pipe_file(path, content, **condition)


def _on_google(filesystem: Any, path: str) -> Replace:
    """Only the newest gcsfs has an upload that takes a generation."""
    (bucket, key, _), generation = filesystem.split_path(path), filesystem.info(path)["generation"]
    address = filesystem.base.replace("/storage/v1/", f"/upload/storage/v1/b/{quote(bucket)}/o")
    query = {"uploadType": "media", "name": key, "ifGenerationMatch": generation}
    return lambda content: filesystem.call("POST", address, data=content, **query)


REPLACERS = {
    **dict.fromkeys(("s3", "s3a"), _on_s3),
    **dict.fromkeys(("gs", "gcs"), _on_google),
    **dict.fromkeys(("az", "abfs", "abfss"), _on_azure),
}


def conditional_write(protocol: str, filesystem: Any, path: str, exists: bool) -> Replace:
    if exists:
        with suppress(FileNotFoundError):
            return REPLACERS[protocol](filesystem, path)
    return lambda content: filesystem.pipe_file(path, content, mode="create")
