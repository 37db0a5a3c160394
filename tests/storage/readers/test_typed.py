import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dsvm.errors import InputError
from tests.storage.readers.stored import as_columns, ingested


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


def test_a_column_of_lists_is_refused_by_name(tmp_path):
    pd.DataFrame({"a": [1], "tags": [[1, 2]]}).to_parquet(tmp_path / "data.parquet")
    with pytest.raises(InputError, match=r'"tags" has the type list.*--drop'):
        ingested(tmp_path, tmp_path / "data.parquet")


def test_a_truncated_parquet_file_is_refused_by_name(tmp_path):
    (tmp_path / "data.parquet").write_bytes(pd.DataFrame({"a": [1]}).to_parquet()[:-20])
    with pytest.raises(InputError, match=r"data\.parquet is not a whole Parquet file"):
        ingested(tmp_path, tmp_path / "data.parquet")
