"""What a table's file may hold beside its features and rows: an index, and a line of totals."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import dsvm
from dsvm.ingestion.readers.like import read_like
from dsvm.inputs.sources import open_source
from tests.cli.tables import points, shop

TABLE = points(120).sort_values("y").reset_index(drop=True).set_axis(np.arange(120) ** 2)
WRITERS = {
    "dask parquet": lambda to: dd.from_pandas(TABLE, 3).to_parquet(to),
    "dask csv": lambda to: dd.from_pandas(TABLE, 3).reset_index(drop=True).to_csv(to / "*.csv"),
    "pandas parquet": lambda to: TABLE.to_parquet(to / "a.parquet"),
    "a named index": lambda to: TABLE.rename_axis("position").to_parquet(to / "a.parquet"),
    "pandas csv": lambda to: TABLE.to_csv(to / "a.csv"),
    "saved twice": lambda to: TABLE.rename_axis("Unnamed: 0").reset_index().to_csv(to / "a.csv"),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_an_index_is_no_feature_whoever_wrote_it(write, tmp_path):
    (folder := tmp_path / "in").mkdir()
    write(folder)
    dsvm.ingest(folder, tmp_path / "s", target="y")
    schema = open_source(tmp_path / "s").schema
    assert schema.names == [*"abc"]
    unnamed = open_source(np.eye(3)).schema
    for like in schema, unnamed:
        rows = np.vstack([it.X for it in read_like(folder, like, need_target=True)])
        np.testing.assert_array_equal(rows, TABLE[[*"abc"]])


def test_an_index_can_be_asked_for(tmp_path):
    TABLE.rename_axis("position").to_parquet(tmp_path / "a.parquet")
    dsvm.ingest(tmp_path / "a.parquet", tmp_path / "s", target="y", aside="position")
    assert open_source(tmp_path / "s").part(0, 3).read().aside["position"].tolist() == [0, 1, 4]


def test_nor_is_an_index_that_was_read_into_a_frame(tmp_path):
    dd.from_pandas(TABLE, 1).to_parquet(tmp_path)
    TABLE.to_csv(tmp_path / "a.csv")
    for frame in pl.read_parquet(tmp_path / "part.0.parquet"), pd.read_csv(tmp_path / "a.csv"):
        assert frame.shape[1] == 5
        assert dsvm.SVC().fit(frame, "y").feature_names_in_.tolist() == [*"abc"]


def test_row_numbers_that_begin_anew_in_each_file_are_refused(tmp_path):
    for name in "ab":
        points(60).reset_index().to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.raises(dsvm.InputError, match="--drop index"):
        dsvm.ingest(tmp_path / "*.csv", tmp_path / "s", target="y")


@pytest.mark.parametrize("sizes", [{}, {"part_bytes": 900, "batch_bytes": 300}])
@pytest.mark.parametrize(("table", "target"), [(shop(), "left"), (points(240), "y")])
def test_a_last_line_of_totals_is_refused_by_its_number(table, target, sizes, tmp_path):
    table, file = table.drop(columns="customer", errors="ignore"), tmp_path / "a.csv"
    table.to_csv(file, index=False)
    dsvm.ingest(file, tmp_path / "s", target=target, **sizes)
    totals = table.sum(numeric_only=True).round(4).to_frame().T
    file.write_text(pd.concat([table, totals]).to_csv(index=False) + ",,,\n\n")
    with pytest.raises(dsvm.InputError, match=r"a\.csv, line 242 holds the totals"):
        dsvm.ingest(file, tmp_path / "s", target=target, **sizes)
    with pytest.raises(dsvm.InputError, match="line 242 holds the totals"):
        list(read_like(file, open_source(tmp_path / "s").schema))


def test_small_whole_numbers_that_add_up_by_chance_are_rows(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,y\n1,0,0\n-1,1,0\n1,1,0\n1,2,1\n")
    assert dsvm.ingest(tmp_path / "a.csv", tmp_path / "s", target="y").rows == 4
