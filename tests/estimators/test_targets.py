"""Several targets in one fit, and rows without a label."""

from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.metrics import accuracy_score, log_loss, r2_score
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier

import dsvm
from dsvm import SVC, SVR, InputError
from dsvm.inputs.sources import open_source
from dsvm.training.verification import verify
from tests.estimators.helpers import tagged, values

SAMPLES = Path(__file__).parents[1] / "samples"
X, TAGS, NUMBERS = tagged()
NAMES = ["red", "round", "rare"]
TIGHT = {"gamma": 0.3, "tol": 1e-7}


def columns(models, rows=X):
    return np.column_stack([values(model, rows) for model in models])


def manifest(path):
    return zarr.open_group(path, mode="r").attrs["dsvm"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SVC", {"class_weight": "balanced"}),
        ("SVC", {"class_weight": {1: 3}}),
        ("NuSVC", {"nu": 0.15}),
        ("SVR", {}),
        ("SVR", {"kernel": "linear"}),
        ("NuSVR", {}),
    ],
)
def test_each_target_gets_libsvms_model(name, options):
    Y, weight = NUMBERS if "SVR" in name else TAGS, None
    if "class_weight" not in options:
        weight = 1.0 + np.arange(len(X)) % 3
    model = getattr(dsvm, name)(**TIGHT, **options).fit(X, Y, weight)
    theirs = [getattr(svm, name)(**TIGHT, **options).fit(X, y, weight) for y in Y.T]
    assert_allclose(values(model, X), columns(theirs), atol=2e-3)
    assert_allclose(values(model, X), columns(model.estimators_), atol=1e-12)
    assert model.objective_.shape == model.intercept_.shape == model.n_support_.shape == (3,)
    assert model.slack(X, Y).shape == Y.shape
    assert verify(model.model_, open_source(X, Y, weight)).converged
    metric = r2_score if "SVR" in name else accuracy_score
    assert model.score(X, Y) == pytest.approx(metric(Y, model.predict(X)))


@pytest.mark.parametrize("kind", [SVC, pytest.param(SVR, marks=pytest.mark.slow)])
def test_many_rounds_on_workers_reach_each_targets_optimum(kind, client, many_rounds, tmp_path):
    X, tags, numbers = tagged(3000)
    Y = numbers if kind is SVR else tags
    dsvm.ingest(X, tmp_path / "data", target=Y)
    model = kind(gamma=0.3, client=client).fit(tmp_path / "data")
    assert_allclose(model.objective_, [kind(gamma=0.3).fit(X, y).objective_ for y in Y.T], 1e-5)
    assert model.certified_


def test_a_linear_fit_of_many_rows_reaches_each_targets_optimum():
    X, _, numbers = tagged(6000)
    model = SVR(kernel="linear").fit(X, numbers)
    alone = [SVR(kernel="linear").fit(X, y) for y in numbers.T]
    assert_allclose(model.objective_, [it.objective_ for it in alone], 1e-6)
    assert model.n_iter_ <= max(it.n_iter_ for it in alone) + 1  # Newton's start served


def test_every_form_of_input_gives_one_model(tmp_path):
    frame = pd.DataFrame(X, columns=[*"abcd"]).join(pd.DataFrame(TAGS, columns=NAMES))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    dsvm.ingest(tmp_path / "rows.csv", tmp_path / "of_file", target=NAMES)
    dsvm.ingest(frame, tmp_path / "of_frame", target=NAMES)
    zarr.save_group(tmp_path / "foreign", X=X, y=TAGS)
    expected = SVC(**TIGHT).fit(X, TAGS).decision_function(X)
    named = [
        (frame, NAMES),
        (X, frame[NAMES]),
        (dd.from_pandas(frame, 3), NAMES),
        (tmp_path / "of_file",),
        (tmp_path / "of_frame",),
    ]
    plain = [
        (X, sparse.csr_array(TAGS)),
        (da.from_array(X, 70), da.from_array(TAGS, (50, 2))),
        (tmp_path / "foreign",),
    ]
    for at, given in enumerate([*named, *plain]):
        model = SVC(**TIGHT).fit(*given)
        assert_allclose(model.decision_function(X), expected, atol=1e-5)
        assert [*model.target_names_] == (NAMES if at < len(named) else ["y0", "y1", "y2"])
    assert_allclose(model.decision_function(da.from_array(X, 70)).compute(), expected, atol=1e-5)


def test_named_targets_are_matched_by_name_and_keep_their_type():
    Y = pd.DataFrame(np.where(TAGS, "yes", "no"), columns=NAMES)
    model = SVC().fit(X, Y)
    assert_array_equal(model.predict(X) == "yes", SVC().fit(X, TAGS).predict(X))
    assert model.score(X, Y[NAMES[::-1]]) == model.score(X, Y) > 0.5
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.estimators_[2].classes_.tolist() == ["no", "yes"]


def test_probabilities_are_as_good_as_those_of_separate_fits():
    new, tags, _ = tagged(2000, seed=1)
    model = SVC(probability=True).fit(X, TAGS)
    found = model.predict_proba(new)
    for at, y in enumerate(TAGS.T):
        alone = SVC(probability=True).fit(X, y).predict_proba(new)[:, 1]
        assert log_loss(tags[:, at], found[:, at]) < 1.1 * log_loss(tags[:, at], alone)
        assert_allclose(model.estimators_[at].predict_proba(new)[:, 1], found[:, at])


@pytest.mark.parametrize("labels", [2, 3])
def test_scikit_learns_scorers_take_the_columns_as_labels(labels):
    Y, options = TAGS[:, :labels], {"cv": 3, "scoring": "roc_auc"}
    theirs = np.mean([cross_val_score(svm.SVC(**TIGHT), X, y, **options) for y in Y.T])
    assert cross_val_score(SVC(**TIGHT), X, Y, **options).mean() == pytest.approx(theirs, abs=0.02)
    assert_array_equal(
        cross_val_predict(SVC(**TIGHT), X, Y, cv=3),
        cross_val_predict(OneVsRestClassifier(svm.SVC(**TIGHT)), X, Y, cv=3),
    )


def test_only_several_targets_need_later_versions(tmp_path):
    for Y, of_data, of_model in (TAGS[:, 0], 1, 1), (TAGS, 2, 3):
        dsvm.ingest(X, tmp_path / "data", target=Y)
        model = SVC(probability=True, class_weight="balanced").fit(tmp_path / "data")
        model.save(tmp_path / "model")
        assert manifest(tmp_path / "data")["version"] == of_data
        assert manifest(tmp_path / "model")["attributes"]["model_version"] == of_model
        assert_array_equal(dsvm.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_the_stored_samples_of_several_targets_open():
    model = dsvm.load(SAMPLES / "model-3-targets.zarr")
    rows = open_source(SAMPLES / "dataset-2-targets.zarr").part(0, 60).read()
    assert [*model.target_names_] == NAMES
    assert np.flatnonzero(rows.y.mask).tolist() == [0, 4]
    for at, y in enumerate(rows.y.T):
        theirs = svm.SVC(gamma=0.3, tol=1e-7).fit(rows.X[~y.mask], y.compressed())
        assert_allclose(model.decision_function(rows.X)[:, at], values(theirs, rows.X), atol=1e-3)
    assert model.predict_proba(rows.X).shape == (60, 3)


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_a_gap_leaves_its_row_out_of_that_target_alone(kind):
    Y = NUMBERS if kind is SVR else TAGS
    gaps = np.random.default_rng(0).random(Y.shape) < 0.3
    theirs = [
        getattr(svm, kind.__name__)(**TIGHT).fit(X[~gap], y[~gap])
        for y, gap in zip(Y.T, gaps.T, strict=True)
    ]
    for given in np.ma.MaskedArray(Y, gaps), np.where(gaps, np.nan, Y):
        model = kind(**TIGHT, missing="drop").fit(X, given)
        assert_allclose(values(model, X), columns(theirs), atol=1e-3)
        assert model.score(X, given) > 0.5
        with pytest.raises(InputError, match=r"row 0, target 2 of 3: the label is empty"):
            kind().fit(X, given)


@pytest.mark.parametrize("labels", [[3, 7], [False, True], ["a", "b"]])
def test_a_store_keeps_the_type_of_labels_with_gaps(labels, tmp_path):
    y, gaps = np.array(labels)[TAGS[:, 0]], np.arange(len(X)) >= 190
    dsvm.ingest(X[:100], tmp_path / "data", target=y[:100])
    late = np.where(gaps, None, y) if y.dtype.kind == "U" else np.ma.MaskedArray(y, gaps)
    dsvm.ingest(X[100:], tmp_path / "data", target=late[100:], append=True)
    model = SVC(**TIGHT, missing="drop").fit(tmp_path / "data")
    assert [*map(repr, model.classes_.tolist())] == [*map(repr, labels)]
    theirs = svm.SVC(**TIGHT).fit(X[~gaps], y[~gaps])
    assert_allclose(model.decision_function(tmp_path / "data"), values(theirs, X), atol=1e-3)
    assert model.score(tmp_path / "data") == theirs.score(X[~gaps], y[~gaps])


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_a_compressed_model_keeps_its_targets(kind, tmp_path):
    new = tagged(1000, seed=1)[0]
    model = kind(gamma=0.1).fit(X, NUMBERS if kind is SVR else TAGS)
    model.compress(new, 40).save(tmp_path / "small")
    small = dsvm.load(tmp_path / "small")
    assert (len(small.support_), [*small.target_names_]) == (40, ["y0", "y1", "y2"])
    assert np.abs(values(small, X) - values(model, X)).mean() < 0.02


def test_a_checkpoint_belongs_to_every_target(tmp_path):
    for Y in TAGS, TAGS[:, [0, 2, 1]], np.ma.MaskedArray(TAGS, np.eye(len(X), 3)), TAGS:
        SVC(checkpoint=tmp_path, missing="drop").fit(X, Y)
    assert len([*tmp_path.glob("fit-*")]) == 3


def test_what_cannot_be_several_targets_is_refused(tmp_path):
    model = SVC().fit(X, TAGS)
    dsvm.ingest(X, tmp_path / "data", target=TAGS)
    for call, message in [
        (lambda: SVC().fit(X, TAGS * [1, 1, 2]), "share two classes"),
        (lambda: SVC().fit(X, TAGS * [1, 0, 1]), '"y1" has only one class'),
        (lambda: SVR(missing="drop").fit(X, NUMBERS * [1, 1, np.nan]), '"y2" has no labels'),
        (lambda: dsvm.NuSVC().fit(X, TAGS), 'of the target "y2"'),
        (lambda: model.score(X, TAGS[:, :2]), "has 2 targets, and the model was trained on 3"),
        (lambda: SVC().fit(X, TAGS[:, 0]).slack(X, TAGS), "has 3 targets"),
        (lambda: dsvm.to_sklearn(model), "has 3 targets"),
        (lambda: dsvm.to_libsvm(model, tmp_path / "file"), "has 3 targets"),
        (lambda: dsvm.ingest(X, tmp_path / "data", target=TAGS[:, 0], append=True), "targets"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_python_warns_of_wildly_unscaled_columns(recwarn):
    wild = X * [1, 1, 1, 1e4]
    SVC(scale="standard").fit(wild, TAGS[:, 0])
    assert not recwarn
    with pytest.warns(UserWarning, match="differ wildly in scale: column 3") as caught:
        SVC().fit(wild, TAGS[:, 0])
    assert caught[0].filename == __file__
