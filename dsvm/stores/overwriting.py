"""What a command may replace: only what it could have written, unless it is told to overwrite."""

import os
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

from dsvm.errors import Damaged, InputError, StorageError
from dsvm.model.fitted import Model
from dsvm.stores import models
from dsvm.stores.location import Location
from dsvm.stores.manifest import Manifest, check_writable, kind_at
from dsvm.stores.metadata import ZARR_DOCUMENTS, read_group

HEAD_BYTES = 2**20  # holds the header of 2,000 classes' predictions

IsOwn = Callable[[Location, bytes], bool]  # of a file and its first bytes


def check_file(output: Location, what: str, is_own: IsOwn, overwrite: bool) -> None:
    """An empty file, as mktemp makes it, holds nothing to lose."""
    if output.is_local and os.path.exists(output.url) and not os.path.isfile(output.url):
        kind = "a folder" if os.path.isdir(output.url) else "a device or a pipe"
        raise StorageError(f"{output} is {kind}. Give the name of a file.")
    if not overwrite and (head := output.read(HEAD_BYTES)) and not is_own(output, head):
        raise refusal(output, f"is not {what}")


def check_model(
    output: Location, inputs: Iterable[Any], overwrite: bool, compressed: bool = False
) -> None:
    """Raise now what `save_over` would, and refuse what it must not replace."""
    if overwrite and _is_in_the_way(output, models.KIND, inputs):
        return
    check_writable(output, models.KIND)
    if not overwrite and Manifest.is_committed(output):
        attributes = (read_group(output) or {}).get("attributes", {})
        if ("compression" in attributes) != compressed:
            raise refusal(output, f"is {'an exact' if compressed else 'a compressed'} model")


def save_over(model: Model, output: Location, inputs: Iterable[Any], overwrite: bool) -> Model:
    """Save to an output that has passed `check_model`."""
    if overwrite:
        models.check_begun(model)
        make_way(output, models.KIND, inputs)
    return models.save_model(model, output)


def make_way(output: Location, kind: str, inputs: Iterable[Any]) -> None:
    """Remove what a store of this kind could not replace in one step."""
    if _is_in_the_way(output, kind, inputs):
        output.remove()


def refusal(output: Location, why: str) -> StorageError:
    return StorageError(
        f"{output} exists and {why}, so it is not overwritten. Choose another path, or pass "
        "--overwrite."
    )


def resolved(path: Any) -> str:
    location = Location(path)
    return os.path.realpath(location.url) if location.is_local else str(location)


def _is_in_the_way(output: Location, kind: str, inputs: Iterable[Any]) -> bool:
    """Whether a file or another Zarr store is there. No other folder is ever removed."""
    if not (names := output.names()) or kind_at(output) == kind:
        return False
    own = resolved(output)
    for path in map(resolved, inputs):
        if fnmatchcase(own, path) or f"{path}/".startswith(f"{own}/") or own.startswith(f"{path}/"):
            raise InputError(
                f"{output} is an input, and would be gone before it is read. Choose another path."
            )
    if output.read(1) is None and not set(names) & set(ZARR_DOCUMENTS):
        try:
            check_writable(output, kind)  # a killed writer's lock or drafts are in nobody's way
        except Damaged:
            raise StorageError(
                f"{output} is a folder and no Zarr store, and --overwrite removes no such folder. "
                "Choose another path, or remove it yourself."
            ) from None
        return False
    return True
