import numpy as np
import pytest

from dsvm.solver.ids import combined, locate, union


@pytest.mark.parametrize("span", [1, 50, 10_000, 10**15])
@pytest.mark.parametrize("sizes", [(), (0,), (1,), (40, 0, 300)])
def test_a_union_is_sorted_and_distinct_however_dense_its_ids(span, sizes):
    random = np.random.default_rng(0)
    arrays = [random.integers(0, span, size) for size in sizes]
    assert union(iter(arrays)).tolist() == sorted({int(it) for ids in arrays for it in ids})


@pytest.mark.parametrize("span", [1, 50, 10_000, 10**15])
@pytest.mark.parametrize("sizes", [(0, 5), (5, 0), (300, 1), (20, 300), (300, 200)])
def test_ids_in_any_order_are_located_however_unevenly_the_known_ones_lie(span, sizes):
    random = np.random.default_rng(0)
    ids, known = ((span * random.random(size) ** 6).astype(np.int64) for size in sizes)
    known = np.unique(known)
    ids = random.permutation(np.r_[ids, known[::9]])
    expected = {it: at for at, it in enumerate(known.tolist())}
    assert locate(ids, known).tolist() == [expected.get(it, -1) for it in ids.tolist()]


@pytest.mark.parametrize("subtract", [False, True])
@pytest.mark.parametrize("shares", [(0, 0), (0, 0.5), (0.5, 0), (0.7, 0.3)])
def test_sparse_vectors_combine_as_dense_ones_do(shares, subtract):
    random = np.random.default_rng(0)
    x, y = random.integers(-1, 2, (2, 200)).astype(float)
    has, other_has = random.random((2, 200)) < np.c_[[*shares]]
    expected = x * has - y * other_has if subtract else np.where(other_has, y, x * has)
    found = combined(np.flatnonzero(has), x[has], np.flatnonzero(other_has), y[other_has], subtract)
    np.testing.assert_array_equal(found, (np.flatnonzero(expected), expected[expected != 0]))
