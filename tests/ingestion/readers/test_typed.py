from datetime import date, datetime
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dsvm.errors import InputError
from tests.ingestion.readers.stored import as_columns, ingested


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", ["parquet", "pandas", "dask"])
def test_generated_frames_round_trip_however_they_are_cut(tmp_path, form, seed):
    draw = np.random.default_rng(seed)
    days = draw.integers(0, 20_000, 50)
    columns = {
        "real": draw.normal(size=50).tolist(),
        "count": draw.choice([None, 1, 2**40], 50).tolist(),
        "flag": draw.choice([True, False], 50).tolist(),
        "word": [*draw.choice([None, "a", "b"], 49), "late"],
        "grade": draw.choice(["1", "2"], 50).tolist(),
        "day": days.tolist(),
        "y": draw.choice(["0", "1"], 50).tolist(),
    }
    frame = pd.DataFrame({**columns, "day": pd.to_datetime(days, unit="D")}, np.arange(50) ** 2)
    data = frame = frame.astype({"count": "Int64", "grade": "category"})
    if form == "parquet":
        frame.to_parquet(data := tmp_path / "data", row_group_size=int(draw.integers(5, 30)))
    elif form == "dask":
        data = dd.from_pandas(frame, npartitions=5)
    stored = ingested(tmp_path, data, target="y", batch_bytes=400, part_bytes=900)
    assert as_columns(*stored) == columns


def test_a_column_of_lists_of_text_is_refused_by_name(tmp_path):
    pd.DataFrame({"a": [1], "tags": [["1", "b"]]}).to_parquet(tmp_path / "data.parquet")
    with pytest.raises(InputError, match=r'"tags" has the type list.*--drop'):
        ingested(tmp_path, tmp_path / "data.parquet")


def test_a_truncated_parquet_file_is_refused_by_name(tmp_path):
    (tmp_path / "data.parquet").write_bytes(pd.DataFrame({"a": [1]}).to_parquet()[:-20])
    with pytest.raises(InputError, match=r"data\.parquet is not a whole Parquet file"):
        ingested(tmp_path, tmp_path / "data.parquet")


def test_int96_dates_outside_the_range_of_nanoseconds_keep_their_day(tmp_path):
    days = [date(1600, 3, 1), date(2024, 1, 2), date(9999, 12, 31)]
    times = pa.table({"day": [datetime(day.year, day.month, day.day) for day in days]})
    path = tmp_path / "spark.parquet"
    pq.write_table(times, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert pq.ParquetFile(path).schema.column(0).physical_type == "INT96"
    expected = [(day - date(1970, 1, 1)).days for day in days]
    assert as_columns(*ingested(tmp_path, path)) == {"day": expected}


def test_decimals_are_the_numbers_that_their_text_would_be(tmp_path):
    prices = [Decimal(cents).scaleb(-2) for cents in range(300)]
    pq.write_table(pa.table({"price": [*prices, None]}), path := tmp_path / "data.parquet")
    assert as_columns(*ingested(tmp_path, path)) == {"price": [*map(float, prices), None]}
