"""From a model and data to a table of predictions, one row for each row of the data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dsvm.arrays import Array
from dsvm.errors import InputError
from dsvm.model import outputs
from dsvm.model.fitted import Model
from dsvm.runtime.source import Chunk
from dsvm.storage.location import Location
from dsvm.workflows.data import Data
from dsvm.workflows.tables import Table, writer_for

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Columns:
    """What the table holds beside the column "prediction"."""

    ids: tuple[str, ...] = ()
    threshold: float | None = None
    decision: bool = False
    probability: bool = False

    def __call__(self, model: Model, chunk: Chunk) -> Table:
        table = self._of(model, model.decide(chunk))
        return {**{name: chunk.aside[name] for name in self.ids}, **table}

    def check(self, model: Model) -> None:
        """Raise now what the first chunk would."""
        check_threshold(model, self.threshold)
        if self.decision and model.parameters.regresses:
            raise InputError("A regression's decision value is its prediction. Drop --decision.")
        for name in self._of(model, np.zeros((1, model.problems))).keys() & self.ids:
            raise InputError(f'The output has a column "{name}" of its own. Rename the id column.')

    def _of(self, model: Model, decisions: Array) -> Table:
        table = {"prediction": predictions_at(model, decisions, self.threshold)}
        if self.decision:
            table |= _named("decision", outputs.scores(model, decisions), model)
        if self.probability:
            table |= _named("probability", outputs.probabilities(model, decisions), model)
        return table


def predict(
    model: Model,
    data: Data,
    output: Location,
    columns: Columns,
    client: "Client | None" = None,
    progress: Callable[[int], object] | None = None,
) -> int:
    """Write the table whole or not at all, in the format of its name. Returns its rows."""
    columns.check(model)
    write = writer_for(output)
    if output.url in (Location(path).url for path in data.paths):
        raise InputError(f"{output} is the input too. Choose another path for the predictions.")
    rows = 0

    def tables() -> Iterator[Table]:
        nonlocal rows
        for table in data.map(columns, model, client, aside=columns.ids):
            yield table
            rows += len(table["prediction"])
            if progress:
                progress(rows)
        if not rows:
            raise InputError("The data has no rows. Check the input.")

    write(tables(), output)
    return rows


def check_threshold(model: Model, threshold: float | None) -> None:
    if threshold is None:
        return
    if model.parameters.regresses or model.problems > 1:
        found = "regresses" if model.classes is None else f"has {len(model.classes)} classes"
        raise InputError(
            f"--threshold divides two classes, and this model {found}. Leave the option out."
        )
    if math.isnan(threshold):
        raise InputError("--threshold is NaN. Give a number.")


def predictions_at(model: Model, decisions: Array, threshold: float | None) -> Array:
    return outputs.predictions(model, decisions - threshold if threshold else decisions)


def _named(name: str, values: Array, model: Model) -> Table:
    if values.ndim == 1 or model.classes is None:
        return {name: values}
    return {
        f"{name}_{label_text(label)}": column
        for label, column in zip(model.classes.tolist(), values.T, strict=True)
    }


def label_text(label: object) -> str:
    """As a file has it: 1, not 1.0; true, not True."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
