"""The data that a command is given: one Zarr store or NumPy file, or raw files."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from dsvm.arrays import Array
from dsvm.cluster.prediction import counting, map_chunks, map_stream
from dsvm.columns.schema import Column, Schema, listed
from dsvm.columns.unseen import warning_at_end
from dsvm.errors import InputError, StorageError
from dsvm.ingestion.readers.options import ReadOptions, Roles
from dsvm.inputs.numpy_files import is_numpy_file
from dsvm.inputs.sources import DataSource, is_store, open_source
from dsvm.model.fitted import Model
from dsvm.source import Chunk
from dsvm.stores.dataset import Dataset
from dsvm.stores.location import Location
from dsvm.stores.manifest import kind_at

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")

log = logging.getLogger("dsvm")


@dataclass(frozen=True)
class Data:
    """`options` and `roles` describe raw files; the other fields, arrays from another program."""

    paths: tuple[str, ...]
    options: ReadOptions = field(default_factory=ReadOptions)
    roles: Roles = field(default_factory=Roles)
    x_name: str | None = None
    y_name: str | None = None
    labels: str | None = None
    trained: tuple[str, str] | None = None  # the arrays that a model read, in place of X and y
    beside: tuple[str, ...] = ()  # columns that are wanted if a foreign store has them

    @cached_property
    def store(self) -> DataSource | None:
        """None for raw files."""
        secrets = self.options.storage_options
        if not any(is_store(Location(path, secrets)) for path in self.paths):
            if self.x_name or self.y_name or self.labels:
                raise InputError(
                    "--x-name, --y-name and --labels name arrays, and the data is no Zarr store "
                    "or NumPy file. Name a table's target with --target."
                )
            return None
        if is_numpy_file(self.paths[0]) and (len(self.paths) > 1 or self.roles != Roles()):
            raise InputError(
                f"{Location(self.paths[0])} is a NumPy file, whose columns have no names. Give it "
                "alone, with its labels as in --labels y.npy; `dsvm ingest --append` joins several."
            )
        if len(self.paths) > 1:
            raise InputError(
                f"The data is {len(self.paths)} paths, and one of them is a store. Give one store, "
                "or only raw files; `dsvm ingest --append` adds files to a store."
            )
        x_name, y_name = self.trained or ("X", "y")
        source = open_source(
            self.paths[0],
            self.labels,
            self.options.weights,
            storage_options=secrets,
            x_name=self.x_name or x_name,
            y_name=self.y_name or y_name,
            aside=(*self.roles.aside, *self.beside),
        )
        harmless = Roles(), Roles(source.schema.target)
        if self.roles in harmless:
            return source
        if kind_at(Location(self.paths[0], secrets)) is not None:
            raise InputError(
                "The data is a store, so --target, --weight, --drop, --aside and --categorical "
                "come too late. Give the raw files here, or pass them when you ingest those. With "
                "--drop or --categorical, `dsvm ingest STORE NEW` makes a changed copy."
            )
        if replace(self.roles, aside=()) not in harmless:
            raise InputError(
                "The data is another program's store, whose arrays are read whole. Name them "
                "with --x-name, --y-name and --weights, and leave out --target, --weight, --drop "
                "and --categorical."
            )
        return source

    @property
    def inputs(self) -> Sequence[str]:
        """With the files of folders and globs."""
        if self.store is not None:
            return self.paths
        from dsvm.ingestion.readers.files import find_files

        return [file.name for file in find_files(self.paths, self.options)]

    def require_headers(self) -> None:
        from dsvm.ingestion.readers.files import require_content

        require_content(self.paths, self.options)

    def read_by(self, model: Model, labelled: bool = False) -> "Data":
        """A foreign store then gives the arrays that the model was trained on."""
        x_name, y_name = model.preparation.schema.arrays or ("X", "y")
        return replace(self, trained=(x_name, y_name if labelled else "y"))

    def with_aside(self, name: str | None) -> "Data":
        """Raw files and foreign stores then keep this column, but not as a feature."""
        if name is None or name in self.roles.aside:
            return self
        if any(is_store(Location(path, self.options.storage_options)) for path in self.paths):
            return replace(self, beside=(*self.beside, name))
        return replace(self, roles=replace(self.roles, aside=(*self.roles.aside, name)))

    @contextmanager
    def stored(self, scratch: Location, memory: int | None = None) -> Iterator[DataSource]:
        """The rows as a source. Raw files are ingested to `scratch`, and removed afterwards."""
        if self.store is not None:
            yield self.store
            return
        from dsvm.ingestion.destination import Destination
        from dsvm.ingestion.job import Ingest
        from dsvm.stores.whole import alone

        job = Ingest(self.paths, Destination(scratch), self.roles, self.options, memory)
        with alone(scratch):  # or a second run would replace, and then remove, this one's rows
            try:
                for column in job.run().columns:
                    if column.became == "target" and column.gaps:
                        log.warning(
                            f'{column.gaps:,} rows have no "{column.name}". If a mark such as NA '
                            "is a label, pass --na-values ''."
                        )
                yield Dataset.open(scratch)
            finally:
                with suppress(StorageError):
                    scratch.remove()

    def map(
        self,
        function: Callable[[Model, Chunk], T],
        model: Model,
        client: "Client | None" = None,
        *,
        aside: Sequence[str] = (),
        labelled: bool = False,
        warn: bool = True,
    ) -> Iterator[T]:
        """`function(model, chunk)` in row order, on chunks with the training data's columns."""
        if not warn:
            return self._map(function, model, client, aside, labelled)
        results = self._map(partial(counting, function), model, client, aside, labelled)
        return warning_at_end(results, model.parameters.task, log.warning)

    def _map(
        self,
        function: Callable[[Model, Chunk], T],
        model: Model,
        client: "Client | None",
        aside: Sequence[str],
        labelled: bool,
    ) -> Iterator[T]:
        if self.store is not None:
            _check_holds(self.store, aside, labelled)
            return map_chunks(function, model, self.store, client)
        from dsvm.ingestion.readers.like import read_like

        schema, options = model.preparation.schema, self.options.within(model.memory)
        if options.precomputed is None and options.index_base is None:
            options = replace(options, precomputed=model.kernel.name == "precomputed")
        chunks = read_like(
            self.paths,
            replace(schema, target=in_order(self.roles.target, schema)),
            options=options,
            aside=aside,
            need_target=labelled,
            label_type=None if model.classes is None else model.classes.dtype,
        )
        filled = (_spelled_as(model.classes, it) for it in chunks if it.X.shape[0])
        return map_stream(function, model, filled, client)


def in_order(target: str | tuple[str, ...] | None, trained: Schema) -> str | tuple[str, ...] | None:
    """The columns that hold a model's targets: its own, unless `target` names others."""
    return trained.target if set(listed(target)) in (set(), set(trained.targets)) else target


def _spelled_as(classes: Array | None, chunk: Chunk) -> Chunk:
    """Labels that a file has as text, as the model has them: `true` may be its class `True`."""
    if classes is None or chunk.y is None or chunk.y.dtype != object:
        return chunk
    y = chunk.y.copy()
    texts = np.ma.getdata(y)
    codes = np.array(Column("", "category", tuple(map(str, classes))).codes([*texts.flat]))
    codes = codes.reshape(texts.shape)
    texts[codes >= 0] = classes.astype(object)[codes[codes >= 0]]
    return replace(chunk, y=y)


def _check_holds(store: DataSource, aside: Sequence[str], labelled: bool) -> None:
    if labelled and not store.has_labels:
        raise InputError(
            "The store holds no labels. Ingest it with --target, or name them with --y-name or "
            "--labels."
        )
    for name in aside:
        if name not in store.part(0, 1).read().aside:
            raise InputError(
                f'The store keeps no column "{name}" beside its features. '
                f'Ingest it with --aside "{name}".'
            )
