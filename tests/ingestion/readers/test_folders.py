"""Folders such as year=2024/ as columns."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dsvm.ingestion.readers.like import read_like
from tests.ingestion.readers.stored import as_columns, ingested, saved

COLUMNS = {"a": [1, 2, 3], "year": [2023, 2024, 2024], "town": ["Bad Ems/Lahn", "Oslo", None]}


@pytest.fixture
def lake(tmp_path):
    pq.write_to_dataset(pa.table(COLUMNS), tmp_path / "lake", partition_cols=["year", "town"])
    return tmp_path / "lake"


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["a"]),
        ({"drop": "year"}, ["a"]),
        ({"folder_columns": True}, ["a", "year", "town"]),
        ({"folder_columns": "Year"}, ["a", "year"]),
        ({"categorical": "town"}, ["a", "town"]),
        ({"target": "year"}, ["a", "year"]),
    ],
)
def test_a_folder_is_a_column_only_if_it_is_asked_for_or_named(tmp_path, lake, options, names):
    assert as_columns(*ingested(tmp_path, lake, **options)) == {it: COLUMNS[it] for it in names}


def test_appending_and_prediction_find_the_folders_that_the_schema_names(tmp_path, lake):
    ingested(tmp_path, lake, folder_columns=True)
    new = saved(tmp_path, "a,b\n4,x\n", "year=2025/town=Oslo/month=07/new.csv")
    schema, chunk = ingested(tmp_path, new, append=True, drop="b")
    assert as_columns(schema, chunk)["year"] == [2023, 2024, 2024, 2025]
    (chunk,) = read_like(new, schema, aside=["month"])
    assert as_columns(schema, chunk) == {"a": [4], "year": [2025], "town": ["Oslo"]}
    assert chunk.aside["month"].tolist() == ["07"]


def test_a_files_own_column_is_not_overwritten(tmp_path):
    path = saved(tmp_path, pd.DataFrame({"a": [1]}).to_parquet(), "A=7/b=8/c=9.parquet")
    assert as_columns(*ingested(tmp_path, path, folder_columns=True)) == {"a": [1], "b": [8]}
