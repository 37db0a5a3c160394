import pickle
import re
import tracemalloc
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

import dsvm
from dsvm import SVC, SVR, InputError, load
from tests import problems
from tests.estimators.helpers import blobs, data_for, dense, values, wave

SAMPLE = Path(__file__).parents[1] / "samples" / "model-2-compressed.zarr"


@pytest.fixture(scope="module")
def pair():
    """An exact model, its compressed one, and the rows that compressed it."""
    X, y = blobs(900, classes=3, columns=2)
    exact = SVC(probability=True, scale="standard").fit(X[:300], y[:300])
    return exact, exact.compress(X, vectors=15), X


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize(
    ("name", "classes", "options"),
    [
        ("SVC", 2, {}),
        ("SVC", 3, {"kernel": "poly", "degree": 2, "coef0": 1}),
        ("SVC", 4, {"multiclass": "ovo", "decision_function_shape": "ovo"}),
        ("NuSVC", 3, {"nu": 0.55, "gamma": 0.3}),
        ("SVR", 0, {"kernel": "laplacian", "gamma": 0.02}),
        ("SVR", 0, {"kernel": "sigmoid", "gamma": 0.05}),
        ("NuSVR", 0, {"gamma": 0.1}),
        ("OneClassSVM", 2, {"gamma": 0.1}),
    ],
)
def test_few_vectors_imitate_the_model_and_it_says_how_well(name, classes, options):
    X, y = data_for(name, 3000, classes)
    exact = getattr(dsvm, name)(**options).fit(X[:400], y[:400])
    small, new = exact.compress(X[:2000], vectors=30), X[2000:]
    record, errors = small.compression_, values(small, new) - values(exact, new)
    assert type(small) is type(exact)
    assert exact.compression_ is None
    assert len(small.support_vectors_) == record.vectors <= 30 < record.exact_vectors
    assert (record.fitted_rows, record.held_out_rows) == (1800, 200)
    assert rms(errors) < 0.15 * values(exact, new).std()
    assert rms(errors) / 3 < record.rms_error + 1e-6 < 3 * rms(errors) + 2e-6
    if "SVR" in name:
        assert record.changed is None
    else:
        changed = np.mean(small.predict(new) != exact.predict(new))
        assert changed < 0.03
        assert record.changed == pytest.approx(changed, abs=0.025)
    options = {key: getattr(small, key) for key in ("degree", "coef0")} | {"gamma": small.gamma_}
    K = pairwise_kernels(new, small.support_vectors_, small.kernel, filter_params=True, **options)
    by_hand = K @ small.dual_coef_.T + small.intercept_
    assert_allclose(by_hand.squeeze(), values(small, new), atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_it_beats_least_squares_on_random_support_vectors(kernel):
    X, y = wave(3000)
    exact = SVR(kernel=kernel, gamma=0.3, C=10).fit(X[:500], y[:500])
    targets, baselines = exact.predict(X) - exact.intercept_, []
    for seed in range(5):
        drawn = np.random.default_rng(seed).permutation(exact.support_vectors_)[:20]
        K = pairwise_kernels(X, drawn, kernel, gamma=0.3)
        weights = np.linalg.lstsq(K[:2000], targets[:2000])[0]
        baselines.append(rms(K[2000:] @ weights - targets[2000:]))
    small = exact.compress(X[:2000], vectors=20)
    assert rms(small.predict(X[2000:]) - exact.predict(X[2000:])) < 0.85 * np.median(baselines)


def test_it_keeps_probabilities_and_claims_no_certificate(pair):
    exact, small, X = pair
    assert rms(small.predict_proba(X) - exact.predict_proba(X)) < 0.02
    assert (exact.certified_, exact.converged_) == (True, True)
    assert (small.certified_, small.converged_, small.history_) == (False, False, [])
    assert np.isnan([small.kkt_gap_, *small.objective_, *small.margin_]).all()


def test_only_a_compressed_model_is_saved_in_format_2(pair, tmp_path):
    exact, small, X = pair
    for model, version in (exact, 1), (small, 2):
        model.save(tmp_path / "model")
        assert f'"model_version": {version}' in (tmp_path / "model" / "zarr.json").read_text()
    for loaded in load(tmp_path / "model"), pickle.loads(pickle.dumps(small)):
        assert (loaded.compression_, loaded.certified_) == (small.compression_, False)
        assert_array_equal(loaded.predict_proba(X), small.predict_proba(X))


def test_the_stored_sample_of_format_2_opens():
    model = load(SAMPLE)
    new = pd.DataFrame({"size": [1.0, 5.0, np.nan], "colour": ["red", "blue", "green"]})
    assert model.predict(new).tolist() == ["ant", "bee", "bee"]
    assert_allclose(model.predict_proba(new)[:, 0], [0.975693, 0.026218, 0.014927], atol=1e-6)
    assert (model.compression_.vectors, model.converged_) == (4, False)


@pytest.mark.parametrize("kind", ["store", "zarr", "dask", "sparse", "workers"])
def test_every_input_gives_the_same_model(kind, pair, tmp_path, request):
    exact, small, X = pair
    data = tmp_path / "X.zarr"
    if kind == "store":
        dsvm.ingest(X, data)
    else:
        zarr.create_array(data, data=X, chunks=(70, 2))
    data = {"dask": da.from_array(X, (130, 1)), "sparse": sparse.csr_array(X)}.get(kind, data)
    client = request.getfixturevalue("client") if kind == "workers" else None
    found = SVC.from_model(exact.model_, client=client).compress(data, vectors=15)
    assert found.client is client
    assert_allclose(found.decision_function(X), small.decision_function(X), atol=1e-6)


def test_a_sample_is_drawn_from_all_of_a_sorted_store_within_the_budget(tmp_path):
    X, y = wave(200_000, columns=20)
    exact, budget = SVR(gamma=0.01).fit(X[:200], y[:200]), 24_000_000
    exact.compress(X[:200], vectors=5)  # compiles
    zarr.create_array(tmp_path / "X", data=X[X[:, 1].argsort()], chunks=(1000, 20))
    tracemalloc.start()
    try:
        small = exact.set_params(memory=budget).compress(tmp_path / "X", vectors=20)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < budget / 4 < X.nbytes / 5  # three quarters are the interpreter's
    highest = X[X[:, 1] > 2]
    assert rms(small.predict(highest) - exact.predict(highest)) < 0.05 * y.std()


@pytest.mark.slow
def test_the_values_of_many_pairs_of_classes_stay_within_the_budget():
    X, y = blobs(4000, classes=26)
    exact, budget = SVC(multiclass="ovo").fit(X[:130], y[:130]), 100_000_000
    exact.compress(X[:200], vectors=5)  # compiles
    tracemalloc.start()
    try:
        small = exact.set_params(memory=budget).compress(X, vectors=5)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 2000 < small.compression_.fitted_rows < 3600
    assert peak < budget / 4


@pytest.mark.parametrize("kernel", ["rbf", rbf_kernel])
def test_the_memory_that_a_refusal_names_is_enough(kernel):
    X, y = wave(600, columns=40)
    exact = SVR(kernel=kernel, epsilon=0).fit(X, y)
    with pytest.raises(InputError, match="Raise memory") as refusal:
        exact.set_params(memory="100kB").compress(X, vectors=3)
    needed = re.search("needs about (.+) of memory", str(refusal.value))[1]
    assert exact.set_params(memory=needed).compress(X, vectors=3).compression_.vectors == 3


def test_wide_sparse_vectors_stay_sparse():
    X = sparse.random_array((400, 2000), density=0.01, rng=0, format="csr")
    exact = SVC(gamma=0.05).fit(X, np.arange(400) % 2)
    vectors = exact.compress(X, vectors=40).support_vectors_
    assert vectors.shape == (40, 2000)
    assert vectors.nnz < 40 * 40


@pytest.mark.parametrize("kernel", ["precomputed", rbf_kernel])
def test_a_kernel_that_is_given_keeps_some_support_vectors(kernel):
    X, y = blobs(600, columns=2)
    rows = rbf_kernel(X, X[:200]) if kernel == "precomputed" else X
    exact = SVC(kernel=kernel, C=0.1).fit(rows[:200], y[:200])
    small = exact.compress(rows, vectors=20)
    assert set(small.support_) < set(exact.support_)
    assert rms(values(small, rows) - values(exact, rows)) < 0.1


def test_a_model_that_is_small_already_loses_nothing(pair):
    exact, _, X = pair
    same = exact.compress(X[:20], vectors=10**6)
    assert_allclose(same.decision_function(X), exact.decision_function(X), atol=1e-12)
    assert_array_equal(dense(same.support_vectors_), exact.support_vectors_)
    assert same.compression_.changed == 0


def test_a_compressed_estimator_is_fitted_anew_as_an_exact_one():
    X, y = blobs(300)
    exact = SVC(warm_start=True).fit(X, y)
    again = exact.compress(X, vectors=5).fit(X, y)
    assert (again.compression_, again.converged_) == (None, True)
    assert again.objective_ == pytest.approx(exact.objective_, rel=1e-4)


def test_what_cannot_be_compressed_is_refused_with_the_way_out(pair):
    exact, small, X = pair
    for vectors in (0, 2.5, True, "9"):
        with pytest.raises(InputError, match="vectors must be a whole number above 0"):
            exact.compress(X, vectors)
    for model, rows, message in [
        (small, X, "Compress the exact model"),
        (SVC(kernel="linear").fit(*blobs(columns=2)), X, "linear kernel"),
        (exact, X[:12], "12 rows, and 15 vectors need at least 19"),
        (exact, X[:, :1], "X has 1 features"),
        (exact, X * [1, np.nan], "row 0, column 1: empty"),
        (SVC.from_model(exact.model_, memory="100kB"), X, "Raise memory"),
    ]:
        with pytest.raises(InputError, match=message):
            model.compress(rows, vectors=15)


@pytest.mark.slow
@pytest.mark.skipif(not problems.DATA.exists(), reason="needs DSVM_DATA")
@pytest.mark.parametrize(
    ("name", "vectors", "most"), [("a9a", 300, 0.0015), ("cadata", 1000, 0.005)]
)
def test_the_reference_problems_lose_little(name, vectors, most):
    """Of accuracy or R2."""
    problem = problems.load(name)
    exact = (SVR if problem.regression else SVC)(**problem.params).fit(problem.X, problem.y)
    small = exact.compress(problem.X, vectors)
    best, ours = (it.score(problem.X_test, problem.y_test) for it in (exact, small))
    assert best - ours <= most
