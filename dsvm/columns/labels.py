"""Labels as chunks hold them: one for each row, or rows x targets, and some of them missing.

A gap is NaN, NaT, None or pandas's NA. Where the type has none of these, it is masked.
"""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.names import quoted
from dsvm.columns.schema import spelling
from dsvm.errors import InputError


def unlabelled(labels: Array) -> Array:
    """A mask of the gaps."""
    values, gaps = np.ma.getdata(labels), np.ma.getmaskarray(labels)
    if values.dtype.kind != "O":
        return gaps | (values != values)
    cells = values.ravel().tolist()
    if set(map(type, cells)) <= {str}:
        return gaps.copy()
    return gaps | np.reshape([_is_gap(cell) for cell in cells], values.shape)


def _is_gap(label: Any) -> bool:
    if isinstance(label, Number):
        return bool(label != label)
    return label is None or type(label).__name__ in ("NAType", "NaTType")


def as_numbers(labels: Array) -> Array:
    """Regression targets as float64, with NaN for a gap."""
    if labels.dtype.kind == "O" or np.ma.isMaskedArray(labels):
        values = np.ma.getdata(labels)
        values = values if values.dtype.kind in "biuf" else values.astype(object)
        labels = np.where(unlabelled(labels), np.nan, values)
    try:
        return labels.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Regression needs numbers as targets ({error}). To predict labels, classify."
        ) from error


def joined_labels(pieces: Sequence[Array]) -> Array:
    """`np.concatenate` would drop their masks."""
    masked = any(map(np.ma.isMaskedArray, pieces))
    return np.ma.concatenate(pieces) if masked else np.concatenate(pieces)


def check_targets(labels: Array, trained: Sequence[str]) -> None:
    """`trained` are a model's targets, if it has several."""
    found, wanted = (*labels.shape, 1)[1], len(trained) or 1
    if found != wanted:
        raise InputError(
            f"The data has {found} target{'s' * (found > 1)}, and the model was trained on "
            f"{wanted}{f' ({quoted(trained)})' * (wanted > 1)}. Give it the same targets."
        )


def label_text(label: object) -> str:
    """As a file has it: 1, not 1.0; true, not True."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def label_spelling(label: Any) -> str:
    """The same for a label in the data and as a user typed it, such as 1.0 and "1"."""
    return spelling(label_text(label))
