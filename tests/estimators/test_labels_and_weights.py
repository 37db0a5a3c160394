from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.utils.class_weight import compute_class_weight

import dsvm
from dsvm import SVC, SVR, InputError
from dsvm.model import outputs
from tests.estimators.helpers import blobs, data_for, values


def test_rows_sorted_by_class_give_the_objective_of_shuffled_rows():
    X, y = blobs(150, classes=3)
    order = np.argsort(y)
    in_order = SVC(tol=1e-6).fit(da.from_array(X[order], (25, 4)), y[order])
    assert_allclose(in_order.objective_, SVC(tol=1e-6).fit(X, y).objective_, rtol=1e-8)


@pytest.mark.parametrize(
    ("rows", "y", "weight", "message"),
    [
        (4, ["a"] * 4, None, "only one class, 'a'"),
        (4, [0, 0, 1, 1], [1, 1, 0, 0], "only one class, 0"),
        (4, [0, 0, 1, 1], [0, 0, 0, 0], "Every row has the weight zero"),
        (4, [0, 0, 1, 1], [1, 1, -1, 1], "row 2: the weight is -1"),
        (4, [0, 1, np.nan, 1], None, "row 2: the label is empty"),
        (4, ["a", None, "b", "a"], None, "row 1: the label is empty"),
        (4, np.array(["a", 1, "b", 1], object), None, "cannot be sorted"),
        (4, None, None, "Pass y"),
        (0, [], None, "no rows"),
        (300, np.arange(300), None, "300 classes in 300 rows"),
        (300, np.linspace(0, 1, 300), None, "continuous.*300 classes"),
        (9000, np.arange(9000), None, r"at least [\d,]+ classes, and the limit is 2,000"),
    ],
)
def test_labels_that_make_no_classes_are_refused_before_training(rows, y, weight, message):
    rounds = []
    with pytest.raises(InputError, match=message):
        SVC(callback=rounds.append).fit(np.arange(rows)[:, None], y, weight)
    assert not rounds


def test_too_many_pairs_are_refused():
    with pytest.raises(InputError, match="201 classes, and one-vs-one takes at most 200"):
        SVC(multiclass="ovo").fit(*blobs(1000, classes=201))


def test_text_is_no_regression_target():
    with pytest.raises(InputError, match="Regression needs numbers"):
        SVR().fit([[0], [1]], ["a", "b"])


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array(["no", "yes"], object),
        np.array([False, True]),
        np.array([-7, 3], np.int8),
        np.array([2.0, 5.0], np.float32),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type_and_the_greater_is_positive(labels, tmp_path):
    X, y = blobs()
    reference = svm.SVC(tol=1e-7).fit(X, y)
    model = SVC(tol=1e-7).fit(X, labels[y])
    model.save(tmp_path / "model")
    for each in (model, dsvm.load(tmp_path / "model")):
        assert_array_equal(each.classes_, labels, strict=True)
        assert_array_equal(each.predict(X), labels[reference.predict(X)], strict=True)
        assert_allclose(each.decision_function(X), reference.decision_function(X), atol=1e-4)


def test_a_class_first_seen_in_the_last_chunk_takes_its_sorted_place():
    X, y = blobs(100)
    labels = np.array(["m", "z"])[y]
    X[-4:], labels[-4:] = X[-4:] + 8, "a"
    model = SVC().fit(da.from_array(X, (10, 4)), da.from_array(labels, 30))
    assert model.classes_.tolist() == ["a", "m", "z"]
    assert model.predict(X[-4:]).tolist() == ["a"] * 4


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_rows_of_weight_zero_are_as_if_absent(name):
    X, y = data_for(name)
    weight = (np.arange(len(y)) % 3 > 0).astype(float)
    X[weight == 0] *= 50
    kept = np.flatnonzero(weight)
    masked = getattr(dsvm, name)(tol=1e-8, scale="standard").fit(X, y, weight)
    without = getattr(dsvm, name)(tol=1e-8, scale="standard").fit(X[kept], y[kept])
    assert_array_equal(masked.support_, kept[without.support_])
    assert_allclose(values(masked, X), values(without, X), atol=1e-6)


def test_a_hard_margin_ignores_rows_of_weight_zero():
    model = SVC(kernel="linear", C=np.inf).fit([[0], [2], [0]], [0, 1, 1], [1, 1, 0])
    assert_allclose(model.coef_, [[1]], atol=1e-3)


@pytest.mark.parametrize("multiclass", ["ovr", "ovo"])
@pytest.mark.parametrize("by_rows", [True, False])
def test_a_class_of_weight_zero_is_as_if_absent(multiclass, by_rows):
    X, y = blobs(classes=4)
    options = {"multiclass": multiclass, "tol": 1e-8}
    weight, class_weight = (1.0 * (y != 1), None) if by_rows else (None, {1: 0})
    masked = SVC(class_weight=class_weight, **options).fit(X, y, weight)
    without = SVC(**options).fit(X[y != 1], y[y != 1])
    assert masked.classes_.tolist() == [0, 2, 3]
    assert_array_equal(masked.support_, np.flatnonzero(y != 1)[without.support_])
    assert_allclose(masked.decision_function(X), without.decision_function(X), atol=1e-6)


def test_balanced_class_weights_take_row_weights_into_account():
    X, y = blobs(classes=3)
    weight = np.random.default_rng(0).uniform(0.5, 1, len(y)) * (1 + 2 * y)
    expected = compute_class_weight("balanced", classes=np.arange(3), y=y, sample_weight=weight)
    ours = SVC(class_weight="balanced", multiclass="ovo", tol=1e-7).fit(X, y, weight)
    theirs = svm.SVC(class_weight=dict(enumerate(expected)), tol=1e-7).fit(X, y, weight)
    assert_allclose(ours.class_weight_, expected)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


def test_a_misspelt_class_weight_is_refused():
    X, y = blobs()
    with pytest.raises(InputError, match="names '1', which is no class"):
        SVC(class_weight={"1": 5}).fit(X, y)


def test_tied_votes_go_to_the_first_class_unless_ties_are_broken():
    model = SVC(multiclass="ovo").fit(*blobs(classes=3)).model_
    cycle = np.array([[0.1, -2.0, 0.1]])  # 0 beats 1, 2 beats 0 clearly, 1 beats 2
    assert outputs.predictions(model, cycle) == [0]
    assert not outputs.claims(model, cycle).any()
    breaking = replace(model, parameters=replace(model.parameters, break_ties=True))
    assert outputs.predictions(breaking, cycle) == [2]


def test_slack_refuses_a_label_that_is_no_class():
    X, y = blobs()
    with pytest.raises(InputError, match="label 2 is none of the model's classes"):
        SVC().fit(X, y).slack(X, y + 1)
