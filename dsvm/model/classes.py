"""How classes become two-class problems, and how labels become the numbers of classes."""

import numpy as np

from dsvm.arrays import Array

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
