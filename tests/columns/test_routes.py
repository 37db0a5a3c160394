"""A table gives one model, whether it is fitted as a frame or ingested in any form."""

from datetime import time
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dsvm
from dsvm import SVC, InputError
from dsvm.ingestion.readers.like import read_like
from tests.ingestion.readers.stored import as_columns, ingested

ROWS = 48
pytestmark = pytest.mark.filterwarnings("ignore:The columns differ wildly")


def of(*values, late=None, dtype=None):
    """Each value occurs. With `late`, only the last row has that one."""

    def draw(random):
        cells = [values[at] for at in random.permutation(ROWS) % len(values)]
        return pd.Series(cells if late is None else [*cells[1:], late], dtype=dtype)

    return draw


COLUMNS = {
    "real": lambda random: pd.Series(random.normal(size=ROWS)),
    "count": of(1, None, 7, dtype="Int64"),
    "flag": of(True, False),
    "decimal": of(Decimal("0.10"), Decimal("2.25"), None),
    "code": of("01234", "1234", "5678"),
    "long code": of("1" * 17 + "2", "1" * 17 + "3"),
    "region": of("NA", "EU", None, "null"),
    "blank": of("", "a", None),
    "numbers as text": of("1.5", " -2", "NA", None),
    "a late word": of("1", "2", "NA", late="x"),
    "a late number": of("NA", None, late="3"),
    "a late value": of(None, late="x"),
    "only marks": of("NA", "?"),
    "text of days": of("2024-01-01", "2024-02-03"),
    "text of flags": of("true", "false"),
    "day": of(pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-03 06:00"), None),
    "zoned": of(*pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo")),
    "duration": of(pd.Timedelta(hours=36), pd.Timedelta(days=3), None),
    "time": of(time(9), time(17, 30)),
    "grade": of("1", "2", None, dtype="category"),
    "rank": of(3, 10, 200, dtype="category"),
    "list": of([0.5, 1.0], [2.0, -1.0], None),
    "bits": of("01" * 10, "0011" * 5, None),
}


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*COLUMNS]), min_size=4, max_size=8, unique=True), st.integers(0))
def test_a_frame_gives_the_same_model_by_every_route(tmp_path_factory, names, seed):
    assert_one_model(tmp_path_factory.mktemp("routes"), names, seed)


def test_all_kinds_together_give_the_same_model_by_every_route(tmp_path):
    assert_one_model(tmp_path, [*COLUMNS], 0)


def assert_one_model(folder, names, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: COLUMNS[name](random) for name in names})
    frame["y"] = of("NA", "yes")(random)
    frame.to_parquet(folder / "rows.parquet", row_group_size=10)
    options = dict(missing="median", scale="standard", tol=1e-6)
    expected = SVC(**options).fit(frame, "y")
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame, npartitions=3)
        models = [SVC(**options).fit(lazy, "y")]
        for data in frame, folder / "rows.parquet", lazy:
            dsvm.ingest(data, folder / "store.zarr", target="y", batch_bytes=800, part_bytes=2000)
            models.append(SVC(**options).fit(folder / "store.zarr"))
    values = expected.decision_function(frame)
    for model in models:
        assert model.get_feature_names_out().tolist() == expected.get_feature_names_out().tolist()
        assert model.classes_.tolist() == ["NA", "yes"]
        assert_allclose(model.decision_function(frame), values, atol=1e-4)
    chunks = read_like(folder / "rows.parquet", expected.model_.preparation.schema)
    decided = np.concatenate([expected.model_.decide(chunk) for chunk in chunks])
    assert_allclose(decided.ravel(), values, atol=1e-6)


TYPED = {"zip": ["01234", "1234"], "area": ["NA", ""], "day": ["2024-01-01", "2024-01-02"]}


def test_typed_text_keeps_its_type_and_a_duration_counts_in_days(tmp_path):
    frame = pd.DataFrame({**TYPED, "stay": pd.to_timedelta([36, 48], "h")})
    assert as_columns(*ingested(tmp_path, frame)) == {**TYPED, "stay": [1.5, 2]}


def test_options_still_say_how_typed_text_is_written(tmp_path):
    frame = pd.DataFrame({**TYPED, "area": ["NA", "EU"]}).drop(columns="zip")
    stored = ingested(tmp_path, frame, na_values="NA", date_format="ISO8601")
    assert as_columns(*stored) == {"area": [None, "EU"], "day": [19723, 19724]}


def test_a_store_keeps_the_kinds_that_it_has(tmp_path):
    (tmp_path / "first.csv").write_text("zip,day\n01234,2024-01-01\n")
    dsvm.ingest(tmp_path / "first.csv", tmp_path / "store.zarr")
    stored = ingested(tmp_path, pd.DataFrame(TYPED).drop(columns="area"), append=True)
    assert as_columns(*stored) == {"zip": [1234] * 3, "day": [19723, 19723, 19724]}


def test_an_ingest_warns_of_typed_text_that_looks_like_dates(tmp_path, caplog):
    frame = pd.DataFrame({"day": [f"2024-01-{day:02}" for day in range(1, 21)]})
    ingested(tmp_path, frame)
    assert 'Column "day" is text that looks like dates' in caplog.text
    with pytest.raises(InputError, match=r"looks like dates.*--date-format"):
        ingested(tmp_path, pd.DataFrame({"day": pd.date_range("2024", periods=99).astype(str)}))


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (pd.cut([1, 5, 1, 5], [0, 2, 6]), ["a=(0, 2]", "a=(2, 6]"]),
        (pd.period_range("2024-01", periods=2, freq="M").repeat(2), ["a=2024-01", "a=2024-02"]),
        (pd.arrays.SparseArray([True, False, False, True]), ["a"]),
        (pd.Series([1, "b", 1, "b"], dtype=object), ["a=1", "a=b"]),
        ([np.ones(2, it) for it in ("f4", "f8", "i4", "f4")], ["a[0/2]", "a[1/2]"]),
        (pd.array([1, 2, 1, None], pd.ArrowDtype(pa.duration("s"))), ["a"]),
    ],
)
def test_types_that_only_pandas_has_are_read_alike(tmp_path, cells, names):
    frame = pd.DataFrame({"a": cells, "y": [0, 1, 0, 1]})
    dsvm.ingest(frame, tmp_path / "store.zarr", target="y", batch_bytes=16)
    for data in (frame, "y"), [tmp_path / "store.zarr"]:
        assert SVC(missing="median").fit(*data).get_feature_names_out().tolist() == names


def test_a_column_of_two_types_is_refused_by_name():
    parts = [pd.DataFrame({"a": ["x", "y"]}), pd.DataFrame({"a": pd.to_datetime([0, 1])})]
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_map(lambda at: parts[at], range(2), meta=parts[0], enforce_metadata=False)
        with pytest.raises(InputError, match='"a" is a category in some rows and a date in others'):
            SVC().fit(lazy, [0, 1, 0, 1])


def test_a_column_that_the_model_ignores_may_hold_anything():
    frame = pd.DataFrame({"a": [0.0, 1], "b": ["x", "y"]})
    model = SVC().fit(frame, [0, 1])
    assert model.predict(frame.assign(ratio=np.inf)).tolist() == [0, 1]
