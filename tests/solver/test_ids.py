import numpy as np
import pytest

from dsvm.solver.ids import union


@pytest.mark.parametrize("span", [1, 50, 10_000, 10**15])
@pytest.mark.parametrize("sizes", [(), (0,), (1,), (40, 0, 300)])
def test_a_union_is_sorted_and_distinct_however_dense_its_ids(span, sizes):
    random = np.random.default_rng(0)
    arrays = [random.integers(0, span, size) for size in sizes]
    assert union(iter(arrays)).tolist() == sorted({int(it) for ids in arrays for it in ids})
