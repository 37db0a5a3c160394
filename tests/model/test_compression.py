import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import pairwise_kernels

from dsvm.kernels.functions import Kernel
from dsvm.kernels.rows import Rows
from dsvm.kernels.threads import Threads
from dsvm.model.compression.descent import gradient
from dsvm.model.compression.least_squares import Examples, forward_selection


def squared_error(design, values):
    return np.square(design @ np.linalg.lstsq(design, values)[0] - values).sum()


def test_forward_selection_takes_the_best_column_at_each_step_and_no_copy():
    random = np.random.default_rng(0)
    design, values = random.normal(size=(40, 12)), random.normal(size=(40, 2))
    chosen = []
    for _ in range(5):
        errors = [squared_error(design[:, [*chosen, at]], values) for at in range(12)]
        chosen.append(np.argmin(errors))
    found = forward_selection(np.tril(design.T @ design), design.T @ values, 5)
    assert found.tolist() == sorted(chosen)
    twice = np.tile(design[:, :3], 2)
    assert sorted(forward_selection(twice.T @ twice, twice.T @ values, 5) % 3) == [0, 1, 2]


@pytest.mark.parametrize("name", ["rbf", "poly", "sigmoid", "laplacian"])
def test_the_gradient_is_that_of_the_error_after_least_squares(name):
    random, options = np.random.default_rng(0), {"gamma": 0.4, "degree": 3, "coef0": 0.5}
    X, Z, values = (random.normal(size=size) for size in [(60, 3), (4, 3), (60, 2)])

    def loss(Z):
        design = pairwise_kernels(X, Z, name, filter_params=True, **options)
        return squared_error(design, values) / 2

    steps = 1e-5 * np.eye(Z.size).reshape(-1, *Z.shape)
    expected = [(loss(Z + step) - loss(Z - step)) / 2e-5 for step in steps]
    batch = Examples(Kernel(name, **options), Rows.of(X), values, Threads())
    assert_allclose(gradient(Z, batch, 0).ravel(), expected, atol=1e-3)
