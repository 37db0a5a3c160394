"""The chi2 and Tanimoto kernels, against matrices that are computed from their definitions."""

import numpy as np
import pytest
import sklearn.svm
from scipy import sparse
from sklearn.metrics.pairwise import chi2_kernel

import dsvm
from dsvm.kernels.functions import Kernel
from dsvm.kernels.products import matrix
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads
from dsvm.source import Chunk

GAMMA = 0.05
both = pytest.mark.parametrize("name", ["chi2", "tanimoto"])
forms = pytest.mark.parametrize("form", [np.array, sparse.csr_array])


def reference(name, A, B):
    if name == "chi2":
        return chi2_kernel(A, B, gamma=GAMMA)
    shared, either = (each(A[:, None], B).sum(axis=2) for each in (np.minimum, np.maximum))
    return np.divide(shared, either, out=np.ones_like(shared), where=either > 0)


def counts(rows, columns=30, rate=0.5, seed=0):
    """The first row is empty."""
    random = np.random.default_rng(seed)
    X = random.poisson(rate, (rows, columns)).astype(float)
    X[0] = 0
    return X, X[:, :5].sum(axis=1) + random.normal(size=rows) > X[:, 5:10].sum(axis=1)


@both
@forms
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize(("columns", "rate"), [(7, 3), (3000, 0.01)])
def test_tiles_have_the_values(name, form, dtype, error, columns, rate):
    A, B = counts(140, columns, rate)[0], counts(30, columns, rate, seed=1)[0]
    found = matrix(Kernel(name, GAMMA), Rows.of(form(A)), Rows.of(form(B)), dtype, Threads(2))
    np.testing.assert_allclose(found[:, :140].T, reference(name, A, B), atol=error, rtol=0)


@both
@forms
def test_a_saved_model_has_libsvms_answer_for_many_rows_and_for_one(name, form, tmp_path):
    (X, y), (new, _) = counts(2500), counts(40, seed=1)
    model = dsvm.SVC(kernel=name, gamma=GAMMA, tol=1e-5).fit(form(X), y)
    gram = np.vstack([reference(name, part, X) for part in np.split(X, 10)])
    peer = sklearn.svm.SVC(kernel="precomputed", tol=1e-5).fit(gram, y)
    model.save(tmp_path / "model")
    loaded, expected = (
        dsvm.load(tmp_path / "model"),
        peer.decision_function(reference(name, new, X)),
    )
    assert model.certified_
    np.testing.assert_allclose(loaded.decision_function(form(new)), expected, atol=1e-3)
    singly = [loaded.decision_function(form(new[at : at + 1]))[0] for at in range(5)]
    np.testing.assert_allclose(singly, model.decision_function(new[:5]), atol=1e-10)


@both
@forms
def test_a_negative_value_is_refused_with_its_row_and_column(name, form):
    X, y = counts(50)
    model = dsvm.SVC(kernel=name).fit(form(X), y)
    X[17, 3] = -2
    for use in model.predict, lambda X: model.fit(X, y):
        with pytest.raises(dsvm.InputError, match=f"row 17, column 3: -2 is negative.*{name}"):
            use(form(X))


@both
@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_scaling_shifts_no_column(name, scale):
    X, y = counts(200)
    unit = (X + 1).std(axis=0) if scale == "standard" else (X + 1).max(axis=0)
    model = dsvm.SVC(kernel=name, gamma=GAMMA, scale=scale, tol=1e-6).fit(X + 1, y)
    plain = dsvm.SVC(kernel=name, gamma=GAMMA, tol=1e-6).fit((X + 1) / unit, y)
    np.testing.assert_allclose(
        model.decision_function(X), plain.decision_function(X / unit), atol=1e-4
    )


def test_histograms_that_sum_to_one_get_scikit_learns_gamma():
    X, y = counts(100, rate=3)
    shares = (X + 1) / (X + 1).sum(axis=1, keepdims=True)
    assert dsvm.SVC(kernel="chi2").fit(shares, y).gamma_ == pytest.approx(1)


@both
def test_features_that_training_never_saw_count(name):
    X, y = counts(100)
    new, seen = counts(20, seed=1)[0], np.arange(30) < 25
    narrow = dsvm.SVC(kernel=name, gamma=GAMMA, tol=1e-8).fit(sparse.csr_array(X[:, seen]), y)
    wide = dsvm.SVC(kernel=name, gamma=GAMMA, tol=1e-8).fit(X * seen, y)
    chunk = Chunk(0, sparse.csr_array(new[:, seen]), beyond=sparse.csr_array(new * ~seen))
    found = narrow.model_.decide(chunk)[:, 0]
    np.testing.assert_allclose(found, wide.decision_function(new), atol=1e-6)


@both
def test_a_search_and_a_compression_take_the_kernel(name):
    X, y = counts(300)
    search = dsvm.SearchCV(dsvm.SVC(kernel=name), cv=2).fit(X, y)
    assert search.best_score_ > 0.7
    assert ("gamma" in search.best_params_) == (name == "chi2")
    assert np.mean(search.best_estimator_.compress(X, 60).predict(X) == search.predict(X)) > 0.8


@both
def test_onnx_predicts_the_same_and_refuses_a_negative_value(name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    X, y = counts(100)
    model = dsvm.SVR(kernel=name).fit(X, y * 1.0)
    dsvm.to_onnx(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    rows = session.get_inputs()[0].name
    np.testing.assert_allclose(session.run(None, {rows: X})[0], model.predict(X), atol=1e-9)
    with pytest.raises(Exception, match="negative"):
        session.run(None, {rows: X - 1})


def test_scikit_learn_takes_chi2_and_other_exports_are_refused(tmp_path):
    X, y = counts(100)
    chi2, tanimoto = (dsvm.SVC(kernel=it).fit(X, y) for it in ("chi2", "tanimoto"))
    np.testing.assert_allclose(
        dsvm.to_sklearn(chi2).decision_function(X), chi2.decision_function(X)
    )
    with pytest.raises(dsvm.InputError, match="no tanimoto kernel"):
        dsvm.to_sklearn(tanimoto)
    with pytest.raises(dsvm.InputError, match="no chi2 kernel"):
        dsvm.to_libsvm(chi2, tmp_path / "model")
