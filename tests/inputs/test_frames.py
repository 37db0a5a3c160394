from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dsvm import SVC, InputError
from dsvm.inputs.sources import open_source


def read(cells, partitions=0):
    frame = pd.DataFrame({"a": cells})
    source = open_source(dd.from_pandas(frame, partitions) if partitions else frame)
    return source.schema.columns[0], source.part(0, len(frame)).read().X[:, 0]


@pytest.mark.parametrize("partitions", [0, 2])
@pytest.mark.parametrize(
    "cells",
    [
        ["0.1", " -2", None, "?"],
        pd.array(["0.1", "-2", "", None], "string"),
        pd.Series([0.1, "-2", "NA", np.nan], dtype=object),
        [Decimal("0.10"), Decimal(-2), None, None],
        pd.array([Decimal("0.10"), Decimal(-2), None, None], pd.ArrowDtype(pa.decimal128(5, 2))),
    ],
)
def test_numbers_held_as_text_or_decimals_are_numbers(cells, partitions):
    column, values = read(cells, partitions)
    assert column.kind == "number"
    np.testing.assert_array_equal(values, [0.1, -2, np.nan, np.nan])


@pytest.mark.parametrize("partitions", [0, 2])
@pytest.mark.parametrize(
    "cells",
    [
        pd.Categorical(["1", "2", "1", "2"]),
        ["1", "2", "3", "more"],
        ["01", "02", "10", "11"],
        ["1" * 18, "1" * 17 + "2", "1", "2"],
        ["NA", "NA", "NA", "NA"],
    ],
)
def test_codes_and_declared_categories_stay_categories(cells, partitions):
    column, codes = read(cells, partitions)
    assert [column.categories[int(code)] for code in codes] == list(cells)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"{n},5" for n in range(20)], 'numbers.*"0,5"'),
        ([*map(str, range(20)), "none"], 'numbers.*"none"'),
        ([f"2024-01-{day:02}" for day in range(1, 21)], "dates"),
    ],
)
def test_text_that_only_looks_like_numbers_or_dates_is_named_in_training(cells, message, recwarn):
    frame = pd.DataFrame({"a": cells, "y": np.arange(len(cells)) % 2})
    SVC().fit(frame.astype({"a": "category"}), "y").predict(frame)
    assert not recwarn
    with pytest.warns(UserWarning, match=f'Column "a" is text that looks like {message}'):
        SVC().fit(frame, "y")


def test_text_read_as_numbers_finds_a_models_categories_or_is_refused():
    def fitted(texts):
        frame = pd.DataFrame({"a": texts})
        return SVC(C=100).fit(frame.astype("category"), [0, 1]), frame

    model, frame = fitted(["1.1", "1.2"])
    assert model.predict(frame).tolist() == [0, 1]
    model, frame = fitted(["1.1", "1.10"])
    with pytest.raises(InputError, match=r'both "1\.1" and "1\.10".*astype'):
        model.predict(frame)
    assert model.predict(frame.astype("category")).tolist() == [0, 1]
