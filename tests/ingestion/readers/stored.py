"""Ingesting a file and reading the store back."""

import numpy as np

from dsvm.ingestion.job import ingest
from dsvm.stores.dataset import Dataset
from dsvm.stores.location import Location


def read_back(store):
    dataset = Dataset.open(Location(store))
    return dataset.schema, dataset.part(0, dataset.shape.rows).read()


def as_columns(schema, chunk):
    """Each column by name, with categories as their text and None for a gap."""

    def cell(column, value):
        if np.isnan(value):
            return None
        return column.categories[int(value)] if column.kind == "category" else float(value)

    columns = {
        column.name: [cell(column, value) for value in values]
        for column, values in zip(schema.columns, chunk.X.T, strict=True)
    }
    return columns if chunk.y is None else {**columns, schema.target: chunk.y.tolist()}


def saved(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def ingested(folder, data, **options):
    ingest(data, folder / "store.zarr", **options)
    return read_back(folder / "store.zarr")


def table(folder, content, name="data.csv", **options):
    return as_columns(*ingested(folder, saved(folder, content, name), **options))
