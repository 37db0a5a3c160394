"""Which label marks the rows that a one-class model should call outliers."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.labels import check_targets, label_spelling, unlabelled
from dsvm.columns.names import quoted
from dsvm.errors import InputError
from dsvm.source import Chunk

CLASSES = np.array(["inlier", "outlier"], object)
_MOST_LABELS = 100  # that are counted
_CONVENTIONS = {"-1": "1", "1": "0", "true": "false", "yes": "no"}  # an outlier's, and the others'


def texts_of(labels: Array) -> tuple[list[str], Array]:
    """The different labels as text, and each row's place among them. A gap's is -1."""
    values, gaps = np.ma.getdata(labels), unlabelled(labels)
    distinct, places = np.unique(values[~gaps], return_inverse=True)
    every = np.full(len(values), -1)
    every[~gaps] = places
    return [label_spelling(it) for it in distinct.tolist()], every


def counted(_: object, chunk: Chunk) -> Counter[str]:
    assert chunk.y is not None
    check_targets(labels := chunk.y, ())
    texts, places = texts_of(labels)
    counts = np.bincount(places[places >= 0], minlength=len(texts))
    return Counter(dict(zip(texts[:_MOST_LABELS], counts.tolist(), strict=False)))


def outlier_label(counts: Iterable[Counter[str]], given: Any = None) -> str:
    """The one that was given; that of a convention; or else the rarer of two."""
    total = Counter[str]()
    for some in counts:
        total.update(some)
        if given is None and len(total) > 2:
            break
    if given is not None:
        if (label := label_spelling(given)) not in total:
            raise InputError(f'No row has the label "{label}". They have {quoted(sorted(total))}.')
        return label
    for odd, usual in _CONVENTIONS.items():
        if total.keys() <= {odd, usual} and total.keys() != {"1"}:
            return odd
    if len(total) != 2 or len(set(total.values())) == 1:
        raise InputError(
            f"The labels are {quoted(sorted(total), 5)}, and it is not clear which marks the "
            "outliers. Name it with --outlier."
        )
    return min(total, key=total.__getitem__)


def are_outliers(labels: Array, outlier: str) -> Array:
    texts, places = texts_of(labels)
    return np.array([*(text == outlier for text in texts), False])[places]
