"""From a model and data to a table of predictions, one row for each row of the data."""

import re
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from dsvm.arrays import Array
from dsvm.columns.labels import label_text, unlabelled
from dsvm.columns.names import folded, list_of
from dsvm.errors import InputError
from dsvm.ingestion.data import Data
from dsvm.model import outputs
from dsvm.model.fitted import Model
from dsvm.report.tables import KIND, Table, column_names, writer_for
from dsvm.source import Chunk
from dsvm.stores.location import Location
from dsvm.stores.manifest import kind_at
from dsvm.stores.overwriting import check_file, make_way, refusal, resolved

if TYPE_CHECKING:
    from distributed import Client

_PREDICTION = re.compile(r"prediction(_.*)?", re.S)
_RESULT = re.compile(r"(prediction|decision|probability|top|slack)(_.*)?", re.S)


@dataclass(frozen=True)
class Columns:
    """What the table holds beside the predictions."""

    ids: tuple[str, ...] = ()
    decision: bool = False
    probability: bool = False
    top: int | None = None
    slack: bool = False

    def __call__(self, model: Model, chunk: Chunk) -> Table:
        table = self._of(model, decisions := model.decide(chunk))
        if self.slack:
            table |= _named("slack", _slack(model, decisions, chunk.y), model)
        return {**{name: chunk.aside[name] for name in self.ids}, **table}

    def check(self, model: Model) -> None:
        """Raise now what the first chunk would."""
        if self.decision and model.parameters.regresses:
            raise InputError("A regression's decision value is its prediction. Drop --decision.")
        if self.top and (model.classes is None or self.top > len(_choices(model))):
            found = "none" if model.classes is None else len(_choices(model))
            raise InputError(
                f"--top {self.top} ranks classes or labels, and this model has {found}. "
                "Lower it, or leave it out."
            )
        for name in self._blank(model).keys() & self.ids:
            raise InputError(f'The output has a column "{name}" of its own. Rename the id column.')

    def without_rows(self, model: Model) -> Table:
        return {name: np.empty(0, object) for name in self.ids} | self._blank(model)

    def _blank(self, model: Model) -> Table:
        table = self._of(model, np.zeros((1, model.problems)))
        if self.slack:
            table |= _named("slack", np.zeros((1, model.problems) if model.targets else 1), model)
        return {name: values[:0] for name, values in table.items()}

    def made(self, model: Model, file: Location, head: bytes) -> bool:
        """Whether a file is ids and then predictions. With all the features, it is data."""
        names = column_names(file, head)
        ids = [*takewhile(lambda name: not _PREDICTION.fullmatch(name), names)]
        features = {folded(list_of(name)) for name in model.preparation.schema.names or ()}
        is_data = features and features <= {folded(name) for name in ids if name not in self.ids}
        rest = names[len(ids) :]
        return bool(rest) and all(map(_RESULT.fullmatch, rest)) and not is_data

    def _of(self, model: Model, decisions: Array) -> Table:
        table = _named("prediction", outputs.predictions(model, decisions), model)
        if self.decision:
            table |= _named("decision", outputs.scores(model, decisions), model)
        if self.probability:
            table |= _named("probability", outputs.probabilities(model, decisions), model)
        return table | self._best(model, decisions) if self.top else table

    def _best(self, model: Model, decisions: Array) -> Table:
        scores = (outputs.probabilities if self.probability else outputs.scores)(model, decisions)
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        rows, table = np.arange(len(scores)), Table()
        for rank, best in enumerate(np.argsort(-scores, kind="stable").T[: self.top], 1):
            table |= {f"top_{rank}": _choices(model)[best], f"top_{rank}_score": scores[rows, best]}
        return table


def predict(
    model: Model,
    data: Data,
    output: Location,
    columns: Columns,
    client: "Client | None" = None,
    progress: Callable[[int], object] | None = None,
    overwrite: bool = False,
) -> int:
    """Write the table whole or not at all, in the format of its name. Returns its rows."""
    columns.check(model)
    write = writer_for(output)
    if not overwrite and resolved(output) in map(resolved, data.inputs):
        raise refusal(output, "is the input too")
    if not str(output).lower().endswith(".zarr"):
        check_file(output, "a table of predictions", partial(columns.made, model), overwrite)
    elif overwrite:
        make_way(output, KIND, data.paths)
    elif output.names() and kind_at(output) != KIND:
        raise refusal(output, "holds no predictions")
    rows, labelled = 0, columns.slack and model.parameters.task != "one-class"
    types: dict[str, np.dtype] = {}  # of the ids

    def tables() -> Generator[Table, None, None]:
        nonlocal rows
        rows = 0
        for table in data.map(columns, model, client, aside=columns.ids, labelled=labelled):
            table |= {name: _as_first(name, table[name], types) for name in columns.ids}
            if str(output).lower().endswith(".zarr"):
                table = _without_gaps(table, rows)
            yield table
            rows += len(next(iter(table.values())))
            if progress:
                progress(rows)
        if not rows:
            data.require_headers()
            yield columns.without_rows(model)

    while True:
        with suppress(_Widened), closing(tables()) as each:
            write(each, output)
            return rows


class _Widened(Exception):
    """Ids have come that the output's type cannot hold, so it must be written again."""


def _as_first(name: str, ids: Array, types: dict[str, np.dtype]) -> Array:
    """In the type that holds this column's ids of all files so far, which may be text."""
    known = types.setdefault(name, ids.dtype)
    pair = {known.kind, ids.dtype.kind}
    wide = np.dtype(object)
    if len(pair) == 1 or (pair == {"i", "u"} and np.result_type(known, ids.dtype).kind == "i"):
        wide = np.result_type(known, ids.dtype)
    if wide != known:
        types[name] = wide
        raise _Widened
    if wide.kind == "O" != ids.dtype.kind:
        return np.where(unlabelled(ids), "", np.ma.getdata(ids).astype(str)).astype(object)
    return ids.astype(wide, copy=False)


def _slack(model: Model, decisions: Array, y: Array | None) -> Array:
    """With many classes, the worst of a row's problems. A row without a label has none."""
    if y is None or model.parameters.task == "one-class":
        return outputs.slack(model, decisions, y)
    gaps, stand_in = unlabelled(y), 0 if model.classes is None else model.classes[:1]
    slack = outputs.slack(model, decisions, np.where(gaps, stand_in, np.ma.getdata(y)))
    return np.ma.MaskedArray(slack.max(axis=1) if slack.ndim > gaps.ndim else slack, gaps)


def _without_gaps(table: Table, start: int) -> Table:
    """For Zarr, which has no null."""
    plain = {}
    for name, values in table.items():
        plain[name], gaps = np.ma.getdata(values), np.ma.getmaskarray(values)
        if gaps.any() and values.dtype.kind in "fM":
            gap = np.array("nat" if values.dtype.kind == "M" else "nan", values.dtype)
            plain[name] = np.where(gaps, gap, values)
        elif gaps.any() and values.dtype.kind in "biu":
            raise InputError(
                f'row {start + gaps.argmax()}, column "{name}": empty, and a Zarr array of '
                f"{values.dtype} has no gaps. Write Parquet or CSV."
            )
    return plain


def _choices(model: Model) -> Array:
    """What the columns of scores stand for."""
    assert model.targets or model.classes is not None
    return np.array(model.targets, object) if model.targets else np.asarray(model.classes)


def _named(name: str, values: Array, model: Model) -> Table:
    if values.ndim == 1:
        return {name: values}
    return {
        f"{name}_{label_text(label)}": column
        for label, column in zip(_choices(model).tolist(), values.T, strict=True)
    }
