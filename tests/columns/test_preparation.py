import json
import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, StandardScaler

from dsvm.columns import statistics
from dsvm.columns.learning import Ranges, scale_warning
from dsvm.columns.preparation import Preparation
from dsvm.columns.schema import Column, Schema
from dsvm.errors import InputError
from dsvm.inputs.sources import open_source
from dsvm.source import Chunk

random = np.random.default_rng(0)
X = random.normal(3, [1, 10, 1000, 0.01, 1, 0], (200, 6)) * (random.random((200, 6)) < 0.7)
X[:, 5], X[7] = 0.1, [0, 0, 0, 0, 0, 0.1]
X[:, 4] *= random.random(200) < 0.2
GAPPY = np.where(random.random(X.shape) < 0.1, np.nan, X)
FRAME = pd.DataFrame({"Age": [20, 40, None, 60], "town": ["Oslo", "Bern", "Oslo", None]})


def fold_over(source, step=33, order=list):
    def fold(measure, merge):
        measure, merge = pickle.loads(pickle.dumps((measure, merge)))
        starts = order(range(0, source.shape.rows, step))
        return reduce(merge, (measure(source.part(at, at + step).read()) for at in starts))

    return fold


def learn(data, weight=None, step=33, order=list, **options):
    source = open_source(data, weight=weight)
    fold = fold_over(source, step, order)
    return Preparation.learn(source.schema, fold, sparse=source.shape.sparse, **options)


def prepared(preparation, data):
    source = open_source(data)
    chunk = source.part(0, source.shape.rows).read()
    return preparation.apply(preparation.align(chunk, source.schema)).X


@pytest.mark.parametrize("missing", [None, "median"])
@pytest.mark.parametrize(
    ("kind", "scale", "peer"),
    [
        (np.array, "standard", StandardScaler()),
        (np.array, "minmax", MinMaxScaler()),
        (np.array, "unit", Normalizer()),
        (np.array, None, None),
        (sparse.csr_array, "standard", StandardScaler(with_mean=False)),
        (sparse.csr_array, "minmax", MaxAbsScaler()),
        (sparse.csr_array, "unit", Normalizer()),
        (sparse.csr_array, None, None),
    ],
)
def test_it_prepares_as_scikit_learn_does_and_sparse_stays_sparse(kind, scale, peer, missing):
    rows = GAPPY if missing else X
    data = kind(rows)
    result = prepared(learn(data, scale=scale, missing=missing), data)
    expected = make_pipeline(SimpleImputer(strategy="median"), peer).fit_transform(rows)
    if kind is sparse.csr_array:
        assert result.nnz == data.nnz
        result, data = result.toarray(), data.toarray()
    np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9)
    np.testing.assert_array_equal(data, rows)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_what_is_learnt_is_the_same_for_any_chunks_in_any_order(kind, monkeypatch):
    monkeypatch.setattr(statistics, "SAMPLE_ROWS", (50, 50))
    monkeypatch.setattr(statistics, "SPARSE_SAMPLE_ROWS", 50)
    first, *others = (
        learn(kind(GAPPY), step=step, order=order, scale="standard", missing="median")
        for step, order in [(200, list), (1, list), (7, reversed), (64, reversed)]
    )
    assert not np.array_equal(first.fill, np.nanmedian(GAPPY, axis=0))  # it did sample
    for other in others:
        np.testing.assert_equal(other.to_state(), first.to_state())


def test_the_sampled_median_of_sorted_rows_is_close_and_its_sample_bounded():
    rows = np.arange(400_000.0)[:, None]
    assert learn(rows, step=50_000, missing="median").fill[0] == pytest.approx(200_000, rel=0.01)
    sample = statistics.Reservoir.of(rows, np.arange(400_000))
    assert len(sample.merge(sample).X) == 100_000


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_rows_of_weight_zero_do_not_leak(kind, scale):
    used = np.arange(200) >= 70
    options = {"scale": scale, "missing": "median"}
    masked = learn(kind(np.where(used[:, None], GAPPY, 1e9)), used * 3, **options)
    np.testing.assert_equal(masked.to_state(), learn(kind(GAPPY[used]), **options).to_state())


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_dropped_rows_keep_their_place_and_are_filled_for_prediction(kind):
    whole = ~np.isnan(GAPPY).any(axis=1)
    preparation = learn(kind(GAPPY), scale="standard", missing="drop")
    np.testing.assert_array_equal(
        preparation.factor, learn(kind(GAPPY[whole]), scale="standard").factor
    )
    chunk = Chunk(0, kind(GAPPY), weight=np.full(200, 2.0))
    trained, predicted = preparation.apply(chunk), preparation.apply(chunk, predicting=True)
    np.testing.assert_array_equal(trained.weight, 2 * whole)
    np.testing.assert_array_equal(predicted.weight, 2)
    assert np.isfinite(trained.X.sum())
    assert abs(trained.X - predicted.X).sum() == 0


def test_no_rows_left_is_an_error():
    with pytest.raises(InputError, match="Every row has a gap"):
        learn(np.full((5, 2), np.nan), missing="drop")
    with pytest.raises(InputError, match="Every row has the weight zero"):
        learn(X, np.zeros(200), scale="standard")


def test_an_empty_column_becomes_zeros():
    data = [[np.nan, 1], [np.nan, 3]]
    result = prepared(learn(data, scale="standard", missing="median"), data)
    assert result.tolist() == [[0, -1], [0, 1]]


def test_a_large_offset_costs_no_precision_and_float32_stays_float32():
    data = (1e7 + np.arange(200.0) % 2)[:, None].astype("f4")
    result = prepared(learn(data, scale="standard"), data)
    assert (result.dtype, set(result.ravel())) == (np.float32, {-1, 1})


def test_values_too_large_to_scale_are_refused():
    with pytest.raises(InputError, match="column 1 are too large"):
        learn([[1, 1e300], [2, -1e300]], scale="standard")
    with pytest.raises(InputError, match="row 1: a value is too large"):
        prepared(learn([[0], [1e-30]], scale="minmax"), np.array([[0], [1e30]], "f4"))


def test_with_nothing_to_learn_there_is_no_pass_and_no_copy():
    assert not Preparation.learn(Schema(6), pytest.fail, scale="unit", sparse=False).is_identity
    preparation = Preparation.learn(Schema(6), pytest.fail, sparse=False)
    assert preparation.is_identity
    for rows in (X, np.full((3, 6), 3e38, "f4"), sparse.csr_array(X)):
        assert preparation.apply(Chunk(0, rows)).X is rows


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("value", "missing", "problem"),
    [(np.nan, None, "empty.*--missing median"), (np.inf, None, "inf"), (-np.inf, "median", "inf")],
)
def test_a_gap_without_a_rule_or_infinity_is_named_by_row_and_column(kind, value, missing, problem):
    rows = X.copy()
    rows[112, 2] = value
    with pytest.raises(InputError, match=f"row 112, column 2: {problem}"):
        learn(kind(rows), scale="standard", missing=missing)
    named = Preparation(Schema(6, tuple(map(Column, "abcdef"))), missing=missing)
    with pytest.raises(InputError, match=f'row 5112, column "c": {problem}'):
        named.apply(Chunk(5000, kind(rows)))


@pytest.mark.parametrize("options", [{"scale": "robust"}, {"missing": "mean"}])
def test_an_unknown_option_lists_the_known_ones(options):
    with pytest.raises(InputError, match=r"is one of (standard|median)"):
        learn(X, **options)


def test_categories_become_unscaled_columns_and_their_gaps_the_commonest():
    preparation = learn(FRAME, scale="minmax", missing="median", step=1)
    assert (preparation.width, preparation.names) == (3, ["Age", "town=Bern", "town=Oslo"])
    assert prepared(preparation, FRAME).tolist() == [[0, 0, 1], [0.5, 1, 0], [0.5, 0, 1], [1, 0, 1]]
    shape = preparation.shape(open_source(FRAME).shape)
    assert (shape.columns, shape.row_bytes) == (3, 24)


def test_a_column_of_ids_is_refused_where_it_is_used_and_ignored_where_not():
    frame = pd.DataFrame({"id": np.arange(10_500).astype(str), "x": 1.0})
    with pytest.raises(InputError, match='"id" has over 10,000'):
        learn(frame)
    assert prepared(learn(frame[["x"]]), frame).shape == (10_500, 1)


def test_new_data_is_matched_by_name_whatever_its_order_case_and_categories():
    preparation = learn(FRAME, scale="minmax", missing="median")
    new = pd.DataFrame({"TOWN": ["Aarau", "Bern", None], "extra": "x", " age": [20, 30, None]})
    assert prepared(preparation, new).tolist() == [[0, 0, 0], [0.25, 1, 0], [0.5, 0, 1]]
    only_gaps = pd.DataFrame({"Age": [None], "town": [None]})
    assert prepared(preparation, only_gaps).tolist() == [[0.5, 0, 1]]


def test_a_column_of_another_type_is_converted_where_that_is_certain():
    columns = Column("deck", "category", ("0.1", "2", "x")), Column("day", "date"), Column("fare")
    new = pd.DataFrame({"deck": [0.1, 2, 5], "day": "1970-01-03", "fare": ["1.5", "2", "1e3"]})
    assert prepared(Preparation.identity(Schema(3, columns)), new).tolist() == [
        [1, 0, 0, 2, 1.5],
        [0, 1, 0, 2, 2],
        [0, 0, 0, 2, 1000],
    ]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (FRAME[["town"]], 'no column "Age".*Its columns are "town"'),
        (FRAME.rename(columns={"Age": "AGE"}).assign(age=1), '2 columns named "Age"'),
        (FRAME.assign(Age=["1", "2", "old", "4"]), 'row 2, column "Age": "old"'),
        (FRAME.assign(Age=pd.Timestamp(0)), "a date, where the model was trained on a number"),
        (np.ones((2, 2)), '"town" holds categories'),
        (np.ones((2, 5)), "has 5 columns, and the model was trained on 2"),
    ],
)
def test_data_that_does_not_fit_the_model_is_refused(new, message):
    with pytest.raises(InputError, match=message):
        prepared(learn(FRAME, missing="median"), new)


@pytest.mark.parametrize(
    ("row", "base", "expected"),
    [
        ([1, 2], 1, [1, 2, 0]),
        ([1, 2, 3, 4, 5], 1, [1, 2, 3]),
        ([9, 1, 2], 0, [1, 2, 0]),
    ],
)
def test_libsvm_data_of_another_width_or_base_is_matched_by_index(row, base, expected):
    chunk = Chunk(0, sparse.csr_array(np.array([row, row], float)))
    aligned = Preparation.identity(Schema(3, index_base=1)).align(
        chunk, Schema(len(row), index_base=base)
    )
    assert aligned.X.toarray().tolist() == [expected, expected]


@pytest.mark.parametrize("trained", [np.array, sparse.csr_array])
def test_dense_and_sparse_forms_of_new_rows_are_prepared_alike(trained):
    preparation = learn(trained(X), scale="standard")
    from_sparse = sparse.csr_array(prepared(preparation, sparse.csr_array(X)))
    np.testing.assert_array_equal(from_sparse.toarray(), prepared(preparation, X))


@pytest.mark.parametrize("data", [FRAME, GAPPY])
def test_the_state_restores_it_bit_for_bit(data):
    preparation = learn(data, scale="standard", missing="drop")
    fields, arrays = preparation.to_state()
    restored = Preparation.from_state(json.loads(json.dumps(fields)), arrays)
    assert (restored.schema, restored.missing) == (preparation.schema, "drop")
    np.testing.assert_array_equal(prepared(restored, data), prepared(preparation, data))


@pytest.mark.parametrize("scale", [None, "standard", "minmax"])
def test_the_affine_form_gives_the_same_rows(scale):
    preparation = learn(X, scale=scale)
    factor, offset = preparation.affine()
    np.testing.assert_allclose(X * factor + offset, prepared(preparation, X), atol=1e-12)


def test_unit_rows_and_categories_have_no_affine_form():
    assert learn(X, scale="unit").affine() is None
    assert learn(FRAME, missing="median").affine() is None


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
def test_only_columns_that_differ_wildly_draw_a_warning(kind):
    def warning(rows):
        ranges = fold_over(open_source(kind(rows)))(Ranges.of, Ranges.merge)
        return scale_warning(Schema(6), ranges, "rbf")

    assert "column 2 spans" in warning(GAPPY)
    assert warning(StandardScaler().fit_transform(X) * [1, 1, 1, 1e-6, 1, 0]) is None


@pytest.mark.parametrize("step", [1, 7, 200])
@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_sparse_chunks_that_each_use_other_columns_are_learnt_as_one(scale, step):
    wide = np.zeros((200, 3000))
    wide[:, 500::499] = GAPPY
    wide[np.arange(200), np.arange(200) % 150] = X[:, 2]
    wide[20:30] = 0
    scaler = StandardScaler(with_mean=False) if scale == "standard" else MaxAbsScaler()
    expected = make_pipeline(SimpleImputer(strategy="median"), scaler).fit_transform(wide)
    wide = sparse.csr_array(wide)
    found = prepared(learn(wide, step=step, scale=scale, missing="median"), wide)
    np.testing.assert_allclose(found.toarray(), expected, rtol=1e-8)


def test_the_advice_to_scale_names_the_columns_of_wide_sparse_rows():
    places = [0, 1, 2], [900, 70, 900]
    source = open_source(sparse.csr_array(([-500.0, 1, 500], places), shape=(4, 1000)))
    advice = scale_warning(source.schema, fold_over(source, 1)(Ranges.of, Ranges.merge), "rbf")
    assert "column 900 spans 1,000, and column 70 only 1." in advice


@pytest.mark.parametrize("order", ["C", "F"])
def test_ranges_leave_out_gaps(order):
    rows = np.array(np.random.default_rng(0).normal(size=(1500, 3)), order=order)
    rows[::7, 1] = np.nan
    ranges = fold_over(open_source(rows), 1500)(Ranges.of, Ranges.merge)
    np.testing.assert_array_equal(
        [ranges.low, ranges.high], [np.nanmin(rows, 0), np.nanmax(rows, 0)]
    )
