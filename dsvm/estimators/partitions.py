"""Warning of unseen categories in a lazy prediction, which has no end to wait for."""

from typing import Any

from dsvm.model.alignment import Alignment
from dsvm.model.fitted import Model
from dsvm.model.schema import Schema
from dsvm.model.unseen import count_unseen, unseen_warning
from dsvm.storage.sources import open_source


def warning_by_partition(X: Any, model: Model) -> Any:
    """The same Dask collection. Each partition of a frame warns when it is computed."""
    columns = tuple(it for it in model.preparation.schema.columns or () if it.kind == "category")
    if not columns or not hasattr(X, "map_partitions"):
        return X
    schema, task = Schema(len(columns), columns), model.parameters.task
    return X.map_partitions(_warn, schema, task, meta=X, enforce_metadata=False)


def _warn(partition: Any, schema: Schema, task: str) -> Any:
    from distributed import warn  # on a worker, it warns the clients too

    if len(partition):
        source = open_source(partition)
        chunk = source.part(0, len(partition)).read()
        chunk = Alignment.between(source.schema, schema).apply(chunk)
        if counts := count_unseen(schema, chunk):
            warn(unseen_warning(counts, task))
    return partition
