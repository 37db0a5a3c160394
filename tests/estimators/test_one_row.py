"""A model in a service: little to import, one row at a time, many threads."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from dsvm import SVC, SVR, InputError, load
from tests.estimators.helpers import blobs, dense, wave

SERVICE = """
import sys, dsvm
model = dsvm.load(sys.argv[1])
print(*model.predict([[0.0, 1, 2, 3]]), model.predict_proba([[0.0, 1, 2, 3]]).max(), *sys.modules)
"""


def test_loading_and_predicting_import_neither_dask_nor_bokeh(tmp_path):
    model = SVC(probability=True, scale="standard").fit(*blobs(classes=3))
    model.save(tmp_path / "model")
    # In development mode, the allocator aborts after a write beyond an array's end.
    printed = subprocess.check_output([sys.executable, "-Xdev", "-c", SERVICE, tmp_path / "model"])
    label, probability, *modules = printed.decode().split()
    assert int(label) == model.predict([[0, 1, 2, 3]])[0]
    assert float(probability) == model.predict_proba([[0, 1, 2, 3]]).max()
    assert "dsvm.stores.models" in modules
    assert not {"dask", "distributed", "bokeh"} & set(modules)


def rows_of(form):
    X, y = blobs(150, classes=3, columns=7)
    if form == "dense":
        return X + 3, y
    X = np.where(abs(X) > 2, X, 0)
    X[:, 2] += 5 * (np.arange(150) % 10 > 0)  # nearly always there, so that it is centred
    X[-1] = 0
    extra = sparse.csr_array((150, 5000 if form == "wide" else 1))
    return sparse.hstack([sparse.csr_array(X), extra], format="csr"), y


@pytest.mark.parametrize("form", ["dense", "sparse", "wide"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "laplacian"])
def test_one_row_has_the_values_of_the_formula(kernel, form):
    (X, y), options = rows_of(form), {"gamma": 0.02, "coef0": -0.3, "degree": 3}
    model = SVC(kernel=kernel, **options).fit(X, y)
    new, vectors = dense(X[-12:]), dense(model.support_vectors_)
    K = pairwise_kernels(new, vectors, kernel, filter_params=True, **options)
    expected = K @ dense(model.dual_coef_).T + model.intercept_
    for rows in new, sparse.csr_array(new):
        found = [model.decision_function(rows[at : at + 1])[0] for at in range(12)]
        assert_allclose(found, expected, atol=1e-9)


def test_one_row_skips_far_vectors_and_loses_nothing_to_offsets():
    random = np.random.default_rng(0)
    X, y = random.uniform(0, 60, (1500, 2)) + 1e7, random.normal(size=1500)
    model = SVR(gamma=1, tol=0.1).fit(X, y)
    assert len(model.support_) > 1024
    for row in X[:20] + 0.1:
        K = np.exp(-np.square(row - model.support_vectors_).sum(axis=1))
        assert_allclose(model.predict([row]), model.dual_coef_ @ K + model.intercept_, atol=1e-9)


def test_one_row_is_checked_like_many():
    model = SVR(kernel="poly", degree=5).fit(*wave())
    for row, message in ([1, np.nan, 1], "column 1: empty"), ([1e200, 1, 1], "overflows"):
        with pytest.raises(InputError, match=message):
            model.predict([row])


def test_a_row_of_a_frame_of_numbers_is_matched_by_name():
    X, y = wave()
    frame = pd.DataFrame(X * 3, columns=[*"abc"]).round().astype({"a": "f4", "b": "i8", "c": "?"})
    model = SVR().fit(frame, y)
    found = model.predict(frame.iloc[5:6, ::-1])
    assert_allclose(found, model.predict(frame.to_numpy(float))[5:6], atol=1e-12)


@pytest.mark.parametrize("memory", [None, 20_000], ids=["held", "streamed"])
def test_threads_share_a_model_from_its_first_prediction_on(memory, tmp_path):
    X, y = blobs(200, classes=3)
    model = SVC(multiclass="ovo", scale="standard", probability=True).fit(X, y)
    model.save(tmp_path / "model")
    shared, start = load(tmp_path / "model", memory=memory), Barrier(8)
    assert shared.model_.vectors.streamed == bool(memory)

    def serve(first, wait=start.wait):
        wait()
        cuts = [slice(at, at + 1) for at in range(first, 40, 8)]
        return np.vstack([shared.predict_proba(X[cut]) for cut in [*cuts, slice(first, 50)]])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(serve, range(8)))
    finally:
        sys.setswitchinterval(interval)
    for first, answer in enumerate(answers):
        assert_array_equal(answer, serve(first, lambda: None))
        assert_allclose(answer[5:], model.predict_proba(X[first:50]), atol=1e-12)
