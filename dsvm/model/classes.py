"""How classes become two-class problems, and how labels become the numbers of classes."""

from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.labels import label_spelling
from dsvm.columns.names import quoted
from dsvm.errors import InputError

UNKNOWN = -1  # the code of a label that is none of the classes


def pairs(classes: int) -> tuple[Array, Array]:
    """The positive and the negative class of each one-vs-one problem, in LIBSVM's order."""
    first, second = np.triu_indices(classes, 1)
    return first, second


def signs(classes: int, multiclass: str) -> Array:
    """Problems x classes: each class's target, or 0 where a problem leaves the class out."""
    if classes == 2:
        return np.array([[-1.0, 1.0]])
    if multiclass == "ovr":
        return 2 * np.eye(classes) - 1
    first, second = pairs(classes)
    table, problems = np.zeros((len(first), classes)), np.arange(len(first))
    table[problems, first], table[problems, second] = 1, -1
    return table


def problem_names(classes: Array | None, multiclass: str) -> tuple[str, ...]:
    if classes is None or len(classes) == 2:
        return ()
    if multiclass == "ovr":
        return tuple(map(str, classes))
    return tuple(f"{classes[a]} vs {classes[b]}" for a, b in zip(*pairs(len(classes)), strict=True))


def positive_of(classes: Array, weights: Array | None = None) -> int | None:
    """Which of two classes a threshold and F1 are for: 1, true or yes, or else the rarer one.

    `weights` are [targets x] classes. None if they would be needed.
    """
    texts = [label_spelling(it).lower() for it in classes.tolist()]
    if named := [texts.index(it) for it in ("1", "true", "yes") if it in texts]:
        return named[0]
    if weights is None:
        return None
    first, second = weights.reshape(-1, 2).sum(axis=0)
    return int(second <= first * (1 + 1e-9))  # the last bits of a sum depend on the chunks


def place_of_positive(classes: Array | None, label: Any) -> int:
    if classes is None or len(classes) != 2:
        found = "no" if classes is None else len(classes)
        raise InputError(
            f"--positive (positive=) names one of two classes, and this model has {found} "
            "classes. Leave it out."
        )
    texts = [*map(label_spelling, classes.tolist())]
    if label_spelling(label) not in texts:
        raise InputError(f'"{label}" is neither of the classes, {quoted(texts)}. Name one of them.')
    return texts.index(label_spelling(label))


def codes_of(labels: Array, classes: Array) -> Array:
    """Each label's place among the sorted classes, or UNKNOWN."""
    if np.ma.isMaskedArray(labels):
        codes = codes_of(np.ma.getdata(labels), classes)
        return np.where(np.ma.getmaskarray(labels), UNKNOWN, codes)
    if labels.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
        if len(classes) == 2:  # several times as fast
            first, second = ((labels == it).view(np.int8) for it in classes)
            return (UNKNOWN + first + 2 * second).astype(np.intp)
        places = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
        return np.where(classes[places] == labels, places, UNKNOWN)
    known = {label: code for code, label in enumerate(classes.tolist())}
    codes = np.array([known.get(label, UNKNOWN) for label in labels.ravel().tolist()], np.intp)
    return codes.reshape(labels.shape)
