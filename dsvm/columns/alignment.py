"""Making the columns of new data those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from dsvm.arrays import Array, Block
from dsvm.columns.names import Names, list_of
from dsvm.columns.patterns import GAPS
from dsvm.columns.schema import Column, Schema, spelling
from dsvm.errors import InputError
from dsvm.source import Chunk

MAX_CATEGORIES = 10_000  # of one column; more are ids or free text
UNSEEN = -1  # the code of a category that the model does not know
_UNREADABLE = np.inf


@dataclass(frozen=True)
class Alignment:
    """How chunks of one schema become chunks of another."""

    width: int
    columns: tuple[Column, ...] = ()  # the model's, if the data has to be matched to them
    places: Array | None = None  # where the data has each of them
    recoded: dict[int, tuple[Column, Array]] = field(default_factory=dict)  # values by their code
    shift: int = 0  # added to the indices of LIBSVM data

    @classmethod
    def between(cls, data: Schema, model: Schema) -> "Alignment":
        """By name where both have names, else by position. A mismatch is raised here."""
        if data.columns is not None and model.columns is not None:
            return cls._by_name(data.columns, model.columns)
        if data.index_base is None:
            check_width(data.width, model.width)
        for column in data.columns or model.columns or ():
            if column.kind == "category":
                raise InputError(
                    f'Column "{column.name}" holds categories, which are matched by name, but the '
                    f"{'model' if data.columns else 'data'} has no column names. Train and "
                    "predict on the same kind of input."
                )
        if data.index_base is None or model.index_base is None:
            return cls(model.width)
        return cls(model.width, shift=data.index_base - model.index_base)

    @classmethod
    def _by_name(cls, theirs: tuple[Column, ...], ours: tuple[Column, ...]) -> "Alignment":
        if theirs == ours:
            return cls(len(ours))
        places = _find([column.name for column in ours], [column.name for column in theirs])
        recoded = {
            at: (theirs[place], _translation(theirs[place], column))
            for at, (column, place) in enumerate(zip(ours, places, strict=True))
            if (theirs[place].kind, theirs[place].categories) != (column.kind, column.categories)
        }
        return cls(len(ours), ours, np.array(places), recoded)

    def apply(self, chunk: Chunk) -> Chunk:
        X = chunk.X
        if self.places is None:
            if X.shape[1] == self.width and not self.shift:
                return chunk
            return _resized(chunk, self.width, self.shift)
        if sparse.issparse(X) and not self.recoded:
            return replace(chunk, X=X[:, self.places].sorted_indices())
        X = X[:, self.places].toarray() if sparse.issparse(X) else X.take(self.places, axis=1)
        if any(self.columns[at].kind != "category" for at in self.recoded):
            X = X.astype(np.float64, copy=False)
        for at in self.recoded:
            X[:, at] = self._recode(at, X[:, at], chunk.start)
        return replace(chunk, X=X)

    def _recode(self, at: int, values: Array, start: int) -> Array:
        ours, (theirs, table) = self.columns[at], self.recoded[at]
        gaps = np.isnan(values)
        if theirs.kind == "category":
            result = table[np.where(gaps, 0, values).astype(np.intp)]
        elif theirs.kind == "number" and ours.kind == "category":
            distinct, inverse = np.unique(values, return_inverse=True)
            codes = {number: code for code, number in enumerate(table.astype(values.dtype))}
            result = np.array([codes.get(number, UNSEEN) for number in distinct], float)[inverse]
        else:
            result = np.full(len(values), _UNREADABLE)
        result[gaps] = np.nan
        if (bad := result == _UNREADABLE).any():
            row = int(bad.argmax())
            text = theirs.kind == "category" and values[row] != UNSEEN
            found = f'"{theirs.categories[int(values[row])]}"' if text else f"a {theirs.kind}"
            raise InputError(
                f'row {start + row}, column "{theirs.name}": {found}, where the model was '
                f"trained on a {ours.kind}. Give the column the type it had in training."
            )
        return result


def check_width(found: int, trained: int) -> None:
    if found != trained:
        raise InputError(
            f"The data has {found} columns, and the model was trained on {trained}. "
            "Give it the training data's columns, in the same order."
        )


def check_categories(column: Column) -> None:
    if len(column.in_use) > MAX_CATEGORIES:
        raise InputError(
            f'Column "{column.name}" has over {MAX_CATEGORIES:,} different values: it holds ids '
            "or free text, not categories. Drop it."
        )


def _find(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    found = Names(names, "The data")
    if missing := next((name for name in wanted if found.get(name) is None), None):
        stem = list_of(missing)
        given, trained = ([list_of(it) for it in side].count(stem) for side in (names, wanted))
        if stem != missing and stem in names:
            raise InputError(
                f'Column "{stem}" holds no lists, and the model was trained on lists of {trained} '
                "values there. Give it lists or arrays of numbers."
            )
        if given:
            raise InputError(
                f'Column "{stem}" has {given} values in each row, and the model was trained on '
                f"{trained}. Give it lists of that length."
            )
    return found.find(wanted, ", which the model was trained on")


def _translation(theirs: Column, ours: Column) -> Array:
    """For each of their codes and then `UNSEEN`, our value; or for each of ours, their number."""
    if theirs.kind != "category":
        numbers = np.array([_parsed(text, "number") for text in ours.categories])
        _refuse_twins(ours, numbers)
        return numbers
    check_categories(theirs)
    if ours.kind != "category":
        return np.array([*(_parsed(text, ours.kind) for text in theirs.categories), _UNREADABLE])
    return np.array([*ours.codes(theirs.categories), UNSEEN], float)


def _refuse_twins(ours: Column, numbers: Array) -> None:
    """Numbers cannot tell the categories "1.1" and "1.10" apart."""
    seen: dict[float, str] = {}
    for text, number in zip(ours.categories, numbers, strict=True):
        if np.isfinite(number) and spelling(twin := seen.setdefault(number, text)) != spelling(
            text
        ):
            raise InputError(
                f'Column "{ours.name}" holds numbers, and the model has both "{twin}" and '
                f'"{text}" as its categories. Give it as text, with astype("category") or '
                "--categorical."
            )


def _parsed(text: str, kind: str) -> float:
    if text in GAPS:
        return np.nan
    try:
        if kind == "date":
            return float((np.datetime64(text) - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return _UNREADABLE


def _resized(chunk: Chunk, width: int, shift: int) -> Chunk:
    """LIBSVM data at the model's width."""
    X = sparse.csr_array(chunk.X)
    indices = X.indices + shift
    known = (indices >= 0) & (indices < width)

    def entries(kept: Array, indices: Array, width: int) -> Block:
        indptr = np.concatenate([[0], np.cumsum(kept)])[X.indptr].astype(X.indptr.dtype)
        return sparse.csr_array((X.data[kept], indices[kept], indptr), shape=(X.shape[0], width))

    beyond = None if known.all() else entries(~known, X.indices, X.shape[1])
    return replace(chunk, X=entries(known, indices, width), beyond=beyond)
