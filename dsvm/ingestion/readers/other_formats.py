"""Naming the files that no reader takes, which would else be refused as malformed CSV."""

import re

from dsvm.errors import InputError
from dsvm.ingestion.readers.files import File

HEAD_BYTES = 512
_CONVERT = "Save its rows as CSV or Parquet."
_RENAME = "End its name in {}, or unpack it."
_BY_FIRST_BYTES = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet. End an archive's name in .zip; save a "
    "spreadsheet as CSV.",
    rb"\xd0\xcf\x11\xe0": f"a spreadsheet. {_CONVERT}",
    rb"\x1f\x8b": f"compressed by gzip. {_RENAME.format('.gz')}",
    rb"BZh\d1AY": f"compressed by bzip2. {_RENAME.format('.bz2')}",
    rb"\xfd7zXZ": f"compressed by xz. {_RENAME.format('.xz')}",
    rb"\x28\xb5\x2f\xfd": f"compressed by zstd. {_RENAME.format('.zst')}",
    rb"(?s).{257}ustar( {2})?\x00|7z\xbc\xaf|Rar!\x1a": "an archive. Unpack it.",
    rb"\x89HDF|CDF[\x01\x02]": f"HDF5 or NetCDF. {_CONVERT}",
    rb"\x93NUMPY": "a NumPy array. End its name in .npy, and give it alone.",
    rb"ARROW1\x00": f"a Feather file. {_CONVERT}",
    rb"SQLite format 3\x00": f"an SQLite database. {_CONVERT}",
    rb"(?i)\s*<(!doctype html|html[\s>]|\?xml)": "a web page or XML. Give the data file itself.",
    rb'\s*\[?\s*\{\s*"[^"]*"\s*:': f"JSON. {_CONVERT}",
}
_ARFF = re.compile(r"\ufeff?(?:[ \t]*(?:%.*)?\r?\n)*+[ \t]*@relation\s", re.I)


def refuse_by_first_bytes(file: File, first: bytes) -> None:
    for pattern, what in _BY_FIRST_BYTES.items():
        if re.match(pattern, first):
            raise InputError(f"{file.name} is {what}")


def refuse_arff(file: File, head: str) -> None:
    """Unless its header is skipped: the rows below it are often plain CSV."""
    if file.options.skip_rows is None and _ARFF.match(head):
        data = re.search(r"^[ \t]*@data", head, re.I | re.M)
        lines = head.count("\n", 0, data.end()) + 1 if data else "N"
        raise InputError(
            f"{file.name} is ARFF, which is not read. {_CONVERT} If those below @data are plain "
            f"CSV, pass --skip-rows {lines} --no-header."
        )
