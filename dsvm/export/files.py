"""Writing an export, in place of nothing but an earlier one."""

import logging
import re
from importlib import import_module

from dsvm.model.fitted import Model
from dsvm.stores.location import Location
from dsvm.stores.overwriting import check_file
from dsvm.stores.whole import suffixed

log = logging.getLogger("dsvm")

_WRITERS = {"libsvm": "libsvm_file", "onnx": "onnx_file", "sklearn": "scikit_learn"}
_LIBSVM_OR_ONNX = re.compile(rb"svm_type \w+\n|\x08.\x12\x04dsvm", re.S)
_PICKLE = re.compile(rb"\x80.{1,16}sklearn\.(svm|multiclass|pipeline)", re.S)


def export(model: Model, output: Location, format: str, overwrite: bool) -> list[Location]:
    """Returns the files written."""
    check_file(output, "an exported model", _is_export, overwrite)
    ranges, outdated = suffixed(output, ".range"), False
    if format == "libsvm" and model.preparation.scale:
        check_file(ranges, "a file of ranges", _is_ranges, overwrite)
    elif format == "libsvm":
        outdated = bool(output.read(1))
    written = import_module(f"dsvm.export.{_WRITERS[format]}").write(model, output)
    if outdated:
        _set_aside(ranges)
    return written


def _set_aside(ranges: Location) -> None:
    """Those of the model that was replaced. They may be the user's own, so they are not deleted."""
    if (content := ranges.read()) and _is_ranges(ranges, content):
        (aside := suffixed(ranges, ".old")).write(content)
        ranges.remove()
        log.warning("This model takes the rows as they are, so %s is now %s.", ranges, aside)


def _is_export(file: Location, head: bytes) -> bool:
    if not _PICKLE.match(head):
        return _LIBSVM_OR_ONNX.match(head) is not None
    content = file.read() or b""
    return b"sklearn.svm" in content and b"joblib.numpy_pickle" not in content


def _is_ranges(file: Location, head: bytes) -> bool:
    return head.startswith(b"x\n0 1\n")
