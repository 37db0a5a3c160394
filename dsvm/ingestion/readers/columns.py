"""Deciding, from a sample of a table, which columns are features, and how each is read."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import contains

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsvm.columns import kinds
from dsvm.columns.batch import CellBatch
from dsvm.columns.cells import Cells, matches
from dsvm.columns.kinds import Seen
from dsvm.columns.names import Names, list_of, quoted
from dsvm.columns.patterns import LONG, NUMBER_LIKE, PLAIN_NUMBER, are_booleans, mostly
from dsvm.columns.schema import Column, Kind, Schema, listed
from dsvm.errors import InputError
from dsvm.ingestion.readers.coding import (
    Labels,
    TableCoder,
    fixed,
    has_own_type,
    labels_of,
    not_features,
)
from dsvm.ingestion.readers.options import Roles
from dsvm.stores.dataset_writer import Base

Survey = Callable[[list[str]], Mapping[str, list[Seen]]]  # of these columns, in all rows


def plan_table(sample: Sequence[CellBatch], roles: Roles, survey: Survey) -> TableCoder:
    """Typed text that could be numbers, and typed gaps, take a `survey` to settle."""
    first = sample[0]
    seen = [batch.names for batch in sample]
    names = seen[0]

    def find(option: str, *wanted: str | None) -> list[str]:
        given = [name for name in wanted if name is not None]
        return [names.names[at] for at in names.find(given, f" (from --{option})")]

    def cells_of(name: str) -> list[Cells]:
        return [Cells(b, its.find([name])[0]) for b, its in zip(sample, seen, strict=True)]

    target, weight = find("target", *listed(roles.target)), find("weight", roles.weight)
    aside, forced = find("aside", *roles.aside), find("categorical", *roles.categorical)
    # A column to drop may be in later files only.
    drop = [name if (at := names.get(name)) is None else names.names[at] for name in roles.drop]
    find("drop", *(name for name in drop if all(other.get(name) is None for other in seen)))
    uses = Counter([*target, *weight, *{*drop}, *{*aside}])
    if twice := [name for name, count in uses.items() if count > 1]:
        raise InputError(
            f"Name {quoted(twice)} in only one of --target, --weight, --drop and --aside."
        )
    drop += sorted(names.index - {*uses, *forced})
    features = [name for name in names.names if name not in uses and name not in drop]
    if not features:
        raise InputError(
            f"{first.origin} has no feature column: it has only {quoted(names.names)}. "
            "Check --separator and --drop."
        )
    places = [its.find(features) for its in seen]
    numeric = list(map(_packed_numbers, sample))
    found: dict[str, list[Seen]] = {}
    for name, *place in zip(features, *places, strict=True):
        if name not in forced:
            plain = all(map(contains, numeric, place))
            found[name] = [Seen("number")] if plain else kinds.sampled([*map(Cells, sample, place)])
    if unsure := [name for name, parts in found.items() if all(it.is_open for it in parts)]:
        found |= survey(unsure)
    columns: list[Column] = []
    refused = {}
    for name, *place in zip(features, *places, strict=True):
        if name in forced:
            columns.append(Column(name, "category", declared=True))
            continue
        columns += kinds.features(name, found[name])
        if reason := kinds.why_no_feature(columns[-1], [*map(Cells, sample, place)]):
            refused[name] = reason
    if refused:
        doubts = (it.doubt for it in columns if it.name in refused and it.doubt)
        raise InputError(" ".join([*doubts, str(not_features(refused))]))
    labels: Labels | None = None
    if target:
        labels = shared_kind(
            {it: "text" if it in forced else label_kind(cells_of(it)) for it in target}
        )
    schema = Schema(len(columns), tuple(columns), tuple(target), next(iter(weight), None))
    kept = tuple(
        Column(it, "category" if it in forced else _aside_kind(cells_of(it))) for it in aside
    )
    is_sparse = any(map(kinds.are_sparse, found.values()))
    coder = TableCoder(schema, labels, kept, tuple(drop), sparse=is_sparse)
    coder = replace(coder, undecided=coder.blank_in(sample))
    return coder.merge([coder.widen(batch) for batch in sample])


def plan_append(base: Base, roles: Roles) -> TableCoder:
    """New rows take the columns and roles of the store."""
    schema, row, store = base.schema, base.dataset.part(0, 1).read(), base.dataset.manifest.location
    for option, given, kept in (
        ("target", listed(roles.target), schema.targets),
        ("weight", [roles.weight], [schema.weight]),
        ("aside", roles.aside, row.aside),
    ):
        names = Names([name for name in kept if name], "the store")
        for name in given:
            if name is not None and names.get(name) is None:
                raise InputError(
                    f'"{name}" is not the store\'s --{option} ({quoted(names.names) or "none"}). '
                    f"Leave --{option} out: appended rows are read as the first ones were."
                )
    kept_as: dict[str, Kind] = {"M": "date", "O": "category", "U": "category"}
    aside = tuple(
        Column(name, kept_as.get(it.dtype.kind, "number")) for name, it in row.aside.items()
    )
    labels = None if row.y is None else labels_of(row.y.dtype)
    columns, coder = list(schema.columns or ()), TableCoder(schema, labels, aside, roles.drop)
    lone = [at for at in base.blank if list_of(columns[at].name) == columns[at].name]
    undecided = {columns[at].name: at for at in sorted(lone) if columns[at].kind == "number"}
    texts = [it.name for it in (*columns, *aside) if it.kind == "category"]
    texts += schema.targets if labels == "text" else ()
    every = [*{list_of(it.name): None for it in (*columns, *aside)}, *schema.targets]
    names = Names([*every, *filter(None, [schema.weight])], "The store")
    for name in (names.names[at] for at in names.find(roles.categorical, " (from --categorical)")):
        if name in undecided:
            columns[undecided.pop(name)] = Column(name, "category", declared=True)
        elif name not in texts:
            raise InputError(
                f'--categorical comes too late for "{name}". {fixed(str(store), name)}'
            )
    for name in (names.names[at] for at in map(names.get, roles.drop) if at is not None):
        raise InputError(f'--drop comes too late for "{name}". {fixed(str(store), name)}')
    schema = replace(schema, columns=tuple(columns))
    coder = replace(coder, store=str(store), sparse=base.dataset.shape.sparse)
    return replace(coder, schema=schema, undecided=tuple(undecided))


def _aside_kind(sample: Sequence[Cells]) -> Kind:
    if kinds.sampled(sample)[0].kind == "date":
        return "date"
    return "number" if all(map(has_own_type, sample)) else "category"


def shared_kind(each: dict[str, Labels]) -> Labels:
    """The type that holds the labels of all these targets."""
    texts = [name for name, kind in each.items() if kind == "text"]
    if 0 < len(texts) < len(each):
        raise InputError(
            f"Of the targets, only {quoted(texts)} hold text. Give them all the same two labels, "
            "or all numbers."
        )
    return max(each.values(), key=("boolean", "number", "float", "text").index)


def label_kind(sample: Sequence[Cells]) -> Labels:
    stored = sample[0].values.type
    if pa.types.is_floating(stored) or pa.types.is_decimal(stored):
        return "float"
    if pa.types.is_integer(stored):
        return "number"
    if sample[0].batch.notation.typed and not pa.types.is_boolean(stored):
        return "text"
    counts = kinds.counts_in(sample)
    if are_booleans(counts):
        return "boolean"
    return "number" if mostly(NUMBER_LIKE, counts) else "text"


def _packed_numbers(batch: CellBatch) -> set[int]:
    """The packed columns that hold only numbers and gaps, found for all of them at once."""
    if not batch.packed or batch.notation.date_format:
        return set()
    text = Cells(batch, 0, batch.packed).text()
    plain = matches(text, PLAIN_NUMBER.replace(r"\.", re.escape(batch.notation.decimal or ".")))
    fits = pc.and_not(plain, matches(text, rf"\d{{{LONG},}}")).fill_null(True)
    return set(np.flatnonzero(np.asarray(fits).reshape(len(batch), -1).all(axis=0)).tolist())
