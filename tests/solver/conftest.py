import pytest

from dsvm.cluster.blas import one_blas_thread


@pytest.fixture(autouse=True, scope="module")
def as_on_a_worker():
    """BLAS's own threads make small products many times slower while other tests run."""
    with one_blas_thread():
        yield
