import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from dsvm.kernels.cache import KernelCache
from dsvm.kernels.cells import cell_order
from dsvm.kernels.functions import COMPILED, OF_COUNTS, Kernel
from dsvm.kernels.products import SKIPPED, Evaluator, Expansion, linear_values, matrix
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads
from dsvm.runtime.worker.pool import Pool

THREADS = Threads(2)
TOLERANCE = {np.float32: 3e-5, np.float64: 1e-12}


def reference(kernel, left, right):
    options = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
    return pairwise_kernels(left, right, kernel.name, filter_params=True, **options)


def block(rows, columns, density=0.5, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(rows, columns)) * (random.random((rows, columns)) < density)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("left_form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("right_form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("name", [it for it in COMPILED if it not in OF_COUNTS])
def test_matrices_and_sums_are_scikit_learns(name, left_form, right_form, dtype):
    kernel = Kernel(name, gamma=0.1, degree=3, coef0=0.5)
    for lefts, rights, columns in (1, 1, 1), (131, 25, 7), (300, 197, 40):
        left, right = block(lefts, columns), block(rights, columns, seed=1)
        expected = reference(kernel, left, right)
        error = TOLERANCE[dtype] * max(1, np.abs(expected).max())
        rows = Rows.of(left_form(left)), Rows.of(right_form(right))
        found = matrix(kernel, *rows, dtype, THREADS)[:, :lefts].T
        np.testing.assert_allclose(found, expected, atol=error, rtol=0)
        weights = block(rights, 3, seed=2)
        sums = Evaluator(kernel, Expansion(rows[1], sparse.csr_array(weights)), dtype)
        np.testing.assert_allclose(sums(rows[0], THREADS).T, expected @ weights, atol=20 * error)


@pytest.mark.parametrize("left_form", [np.float32, np.float64, sparse.csr_array])
@pytest.mark.parametrize("shape", [(1, 1, 64), (131, 33, 100), (300, 197, 785), (140, 300, 2100)])
def test_wide_rows_give_float32_values(shape, left_form):
    lefts, rights, columns = shape
    left, right = block(lefts, columns).astype(np.float32), block(rights, columns, seed=1)
    kernel, centre = Kernel("rbf", 1 / columns), np.full(columns, 0.1)
    rows = Rows.of(left_form(left)), Rows.of(right)
    found = matrix(kernel, *rows, np.float32, THREADS, centre=centre)[:, :lefts].T
    expected = reference(kernel, left.astype(np.float64), right)
    np.testing.assert_allclose(found, expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_sums_over_wide_rows_are_scikit_learns(dtype):
    kernel, X, weights = Kernel("rbf", 1e-3), block(500, 1100) + 1000, block(400, 3, seed=2)
    sums = Evaluator(kernel, Expansion(Rows.of(X[:400]), sparse.csr_array(weights)), dtype)
    expected = reference(kernel, X - 1000, X[:400] - 1000) @ weights
    np.testing.assert_allclose(sums(Rows.of(X), THREADS).T, expected, atol=TOLERANCE[dtype], rtol=0)


def test_a_cache_that_grew_in_pieces_rounds_each_row_alike_on_both_sides():
    X, kernel, pool = block(2060, 300) + block(2060, 1, 1, 1), Kernel("rbf", 0.002), Pool(2060)
    pool.add(Rows.of(X))
    cache, signs = KernelCache(kernel, 2060), np.repeat([1.0, -1.0], 1030)
    cache.cover(np.arange(1030), pool, THREADS)
    cache.cover(np.arange(2060), pool, THREADS)
    error = cache.values[:2060, :2060] @ signs - reference(kernel, X, X) @ signs
    assert error.std() < 2 * 2.0**-24 * np.linalg.norm(signs)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("strip", [1, 500])
def test_strips_give_the_values_of_the_whole(strip, form, keep, monkeypatch):
    monkeypatch.setattr("dsvm.kernels.products.STRIP_VALUES", strip)
    kernel, left, right = Kernel("rbf", 0.1), block(300, 20), block(197, 20, seed=1)
    rows, expected = (Rows.of(form(left)), Rows.of(form(right))), reference(kernel, left, right)
    np.testing.assert_allclose(matrix(kernel, *rows, np.float64, THREADS)[:, :300].T, expected)
    weights = block(197, 3, seed=2)
    expansion = Expansion(rows[1], sparse.csr_array(weights))
    sums = Evaluator(kernel, expansion, np.float64, skip=True, keep=keep)
    for _ in range(2):
        np.testing.assert_allclose(sums(rows[0], THREADS).T, expected @ weights, atol=1e-12)


@pytest.mark.parametrize("rows", [0, 1, 300])
@pytest.mark.parametrize("functions", [1, 50])
def test_linear_values_are_float64_products(functions, rows):
    normals, X = block(functions, 70), block(rows, 70, seed=1).astype(np.float32)
    np.testing.assert_allclose(
        linear_values(normals, Rows.of(X), THREADS), normals @ X.T, atol=1e-12
    )


def test_a_million_sparse_columns_give_the_plain_values():
    shape = 200, 1_000_000
    X = sparse.random_array(shape, density=1e-5, format="lil", rng=0)
    X[:, 5] = 2000 + np.arange(200)[:, None] % 3  # a column that must be centred
    X, kernel = sparse.csr_array(X), Kernel("rbf", 0.1)
    found = matrix(kernel, Rows.of(X), Rows.of(X), np.float32, THREADS)[:, :200]
    np.testing.assert_allclose(found, reference(kernel, X, X), atol=1e-5)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_far_tiles_are_skipped_within_the_stated_bound(dtype):
    X, kernel = np.random.default_rng(0).random((6000, 2)), Kernel("rbf", 2000.0)
    rows = Rows.of(X)[cell_order(Rows.of(X), 128)]
    expansion = Expansion.single(rows[::2], np.ones(3000))
    skipping = Evaluator(kernel, expansion, np.float64, True, negligible=SKIPPED[np.dtype(dtype)])
    expected = reference(kernel, X[rows.ids], X[rows.ids[::2]]).sum(axis=1)
    error = np.abs(skipping(rows, THREADS)[0] - expected).max()
    assert error < SKIPPED[np.dtype(dtype)] + 1e-10
    assert skipping.computed < 0.4 * 6000 * 3000


@pytest.mark.parametrize("X", [np.zeros((500, 3)), block(500, 3), 2.0 ** np.arange(500)[:, None]])
def test_a_cell_order_is_a_permutation_even_of_equal_rows_and_outliers(X):
    assert sorted(cell_order(Rows.of(X), 8)) == list(range(500))


def test_the_cache_gives_the_plain_sums_of_rows_that_it_holds():
    X, kernel, pool = block(300, 10), Kernel("rbf", 0.1), Pool(300)
    pool.add(rows := Rows.of(X))
    cache = KernelCache(kernel, 300)
    cache.cover(np.arange(20, 200), pool, THREADS)
    found = cache.values_of(Expansion.single(rows[30:90], X[30:90, 0]), THREADS)
    expected = reference(kernel, X[cache.ids], X[30:90]) @ X[30:90, 0]
    np.testing.assert_allclose(found[0], expected, atol=1e-5)
    assert cache.values_of(Expansion.single(rows[10:90], X[10:90, 0]), THREADS) is None


def test_a_cached_matrix_stays_right_as_it_grows_and_evicts():
    X, kernel, pool = block(3000, 5), Kernel("rbf", 0.1), Pool(3000)
    pool.add(Rows.of(X))
    cache = KernelCache(kernel, 2000)
    for ids in np.arange(100), np.arange(50, 1500), np.arange(1200, 3000):
        assert cache.cover(ids, pool, THREADS)
        assert set(ids) <= set(cache.ids)
        assert len(cache.ids) <= 2000
        held = slice(len(cache.ids))
        expected = reference(kernel, X[cache.ids], X[cache.ids])
        np.testing.assert_allclose(cache.values[held, held], expected, atol=1e-5)


@pytest.mark.slow
def test_a_processor_without_wide_vectors_gets_the_same_model(tmp_path):
    script = """
import numpy as np, sklearn.svm, dsvm, dsvm.kernels.simd
assert dsvm.kernels.simd.VECTOR_BYTES == 64
X = np.random.default_rng(0).normal(size=(2500, 150))
y = X[:, 0] * X[:, 1] > 0
ours, theirs = (it.SVC().fit(X, y).decision_function(X) for it in (dsvm, sklearn.svm))
assert np.abs(ours - theirs).max() < 5e-3
"""
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True)
