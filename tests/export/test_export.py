import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from dsvm import SVC, SVR, InputError, NuSVC, NuSVR, OneClassSVM, to_libsvm, to_sklearn
from tests.cli.tables import files, points, shop
from tests.estimators.helpers import blobs

CONSUMER = """
import pickle, sys
sys.modules.update(dsvm=None, dask=None, distributed=None)
results = []
for estimator, X in pickle.load(sys.stdin.buffer):
    values = getattr(estimator, "decision_function", estimator.predict)(X)
    chances = estimator.predict_proba(X) if hasattr(estimator, "predict_proba") else None
    results.append((estimator.predict(X), values, chances))
pickle.dump(results, sys.stdout.buffer)
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def arrays(classes, seed=0):
    table = points(120, classes, seed)
    X = table[[*"abc"]].to_numpy() * [1, 1, 3]
    return np.where(abs(X) < 0.3, 0, X), table.y.to_numpy() * 3 - 2


@pytest.mark.skipif(not shutil.which("svm-predict"), reason="needs LIBSVM's tools")
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(probability=True), 2),
        (SVC(kernel="poly", degree=2, coef0=1, multiclass="ovo", probability=True), 4),
        (SVC(kernel="linear", scale="standard"), 2),
        (NuSVC(kernel="sigmoid", gamma=0.3, multiclass="ovo", scale="minmax"), 3),
        (SVR(), 0),
        (SVR(epsilon=100), 0),
        (NuSVR(), 0),
        (OneClassSVM(nu=0.3), 2),
    ],
    ids=repr,
)
def test_svm_predict_gives_the_same_predictions(model, classes):
    to_libsvm(model.fit(*arrays(classes)), "model")
    X, y = arrays(classes, seed=1)
    dump_svmlight_file(X, y, "rows", zero_based=False)
    if model.scale:
        Path("rows").write_bytes(
            subprocess.check_output(["svm-scale", "-r", "model.range", "rows"])
        )
    subprocess.run(["svm-predict", "-q", "rows", "model", "out"], check=True)
    assert np.loadtxt("out") == pytest.approx(model.predict(X), abs=1e-9)
    if getattr(model, "probability", False):
        subprocess.run(["svm-predict", "-q", "-b", "1", "rows", "model", "out"], check=True)
        # LIBSVM couples the pairs by an iteration that it stops at 0.005 / classes.
        found = np.loadtxt("out", skiprows=1)[:, 1:]
        assert found == pytest.approx(model.predict_proba(X), abs=0.01)


@pytest.mark.skipif(not shutil.which("svm-predict"), reason="needs LIBSVM's tools")
@pytest.mark.parametrize("classes", [2, 4])
def test_svm_predict_takes_a_compressed_model(classes):
    X, y = arrays(classes)
    small = SVC(multiclass="ovo").fit(X, y).compress(X, vectors=9)
    to_libsvm(small, "model")
    dump_svmlight_file(X, y, "rows", zero_based=False)
    subprocess.run(["svm-predict", "-q", "rows", "model", "out"], check=True)
    assert np.loadtxt("out").tolist() == small.predict(X).tolist()


@pytest.mark.slow
def test_scikit_learn_alone_gives_the_same_predictions_values_and_probabilities():
    cases = []
    for model, classes, form in [
        (SVC(), 2, np.array),
        (SVC(probability=True), 2, np.array),
        (SVC(scale="standard", probability=True), 3, np.array),
        (NuSVC(multiclass="ovo", probability=True), 4, np.array),
        (SVC(multiclass="ovo", probability=True), 3, sparse.csr_matrix),
        (SVC(kernel="poly", multiclass="ovo", scale="unit"), 4, np.array),
        (
            SVC(multiclass="ovo", decision_function_shape="ovo", scale="minmax"),
            4,
            sparse.csr_matrix,
        ),
        (SVC(kernel="linear"), 2, sparse.csr_matrix),
        (NuSVC(kernel="laplacian", nu=0.3), 3, np.array),
        (SVR(), 0, sparse.csr_matrix),
        (SVR(epsilon=100), 0, np.array),
        (NuSVR(kernel="sigmoid", gamma=0.01), 0, np.array),
        (OneClassSVM(nu=0.3), 2, np.array),
    ]:
        X, y = arrays(classes)
        cases.append((model.fit(form(X), y), form(arrays(classes, seed=1)[0])))
    cases += [(model.compress(X, vectors=9), X) for model, X in [*cases[1:5], cases[-1]]]
    (X, y), (new, _) = arrays(2), arrays(2, seed=1)
    cases.append((SVC(kernel="precomputed").fit(X @ X.T, y), new @ X.T))
    table, new = shop()[["region", "age", "spent", "left"]], shop(seed=1).iloc[:, ::-1].copy()
    cases.append((SVC(gamma=1e-4).fit(table, "left"), new.copy()))
    new.loc[0, "age"], new.loc[1, "region"], new.loc[2, "region"] = np.nan, np.nan, "unheard of"
    cases.append(
        (SVC(scale="standard", missing="median", probability=True).fit(table, "left"), new)
    )

    table = shop()[["age"]].assign(old=lambda t: t.age > 45, band=lambda t: t.age // 20)
    typed = table.astype({"old": "category", "band": "category"})
    gappy = table.assign(band=table.band.where(table.index > 9))
    spelled = table.assign(old=table.old.astype(str).str.lower(), band=table.band.astype(int))
    model = SVC(scale="standard", missing="median").fit(typed, shop().left)
    assert model.decision_function(spelled) == pytest.approx(model.decision_function(typed))
    cases += [(model, X) for X in (typed, table, gappy, spelled)]

    sent = pickle.dumps([(to_sklearn(model), X) for model, X in cases])
    answer = subprocess.check_output([sys.executable, "-W", "error", "-c", CONSUMER], input=sent)
    for (model, X), (predicted, values, chances) in zip(cases, pickle.loads(answer), strict=True):
        assert predicted.tolist() == pytest.approx(model.predict(X).tolist(), abs=1e-9), model
        expected = getattr(model, "decision_function", model.predict)(X)
        assert values == pytest.approx(expected, abs=1e-9), model
        assert (chances is not None) == hasattr(model, "predict_proba")
        if chances is not None:  # LIBSVM couples pairs by an iteration that it stops early
            error = 0.01 if model.multiclass == "ovo" else 1e-9
            assert chances == pytest.approx(model.predict_proba(X), abs=error), model


@pytest.mark.parametrize(
    ("model", "data", "reason"),
    [
        (SVC(), arrays(3), "one-vs-rest"),
        (SVC(kernel="laplacian"), arrays(2), "no laplacian kernel"),
        (SVC(missing="median"), arrays(2), "fill gaps"),
        (SVC(scale="unit"), arrays(2), "length 1"),
        (SVC(), (shop()[["age"]], shop().left), "'no'"),
        (SVR(), (shop()[["region"]], shop().age), '"region"'),
    ],
)
def test_what_libsvm_cannot_express_is_refused_with_the_reason(model, data, reason):
    model.fit(*data)
    with pytest.raises(InputError, match=reason):
        to_libsvm(model, "model")
    assert files() == []


def test_scikit_learn_takes_labels_that_are_objects_and_coefficients_that_are_zero():
    X, y = blobs(90, classes=3)
    for model in SVC().fit(X, y.astype(object)), SVR().fit(X, y).compress(X + 1e3, vectors=5):
        assert to_sklearn(model).predict(X).tolist() == model.predict(X).tolist()


def test_dates_are_refused_for_scikit_learn():
    model = SVR().fit(pd.DataFrame({"day": pd.date_range("2024", periods=9)}), np.arange(9))
    with pytest.raises(InputError, match='dates of "day"'):
        to_sklearn(model)
