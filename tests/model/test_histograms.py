from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import log_loss

from dsvm import SVC
from dsvm.model.histograms import Histograms
from dsvm.model.probabilities import fit_sigmoid

RANDOM = np.random.default_rng(0)
SIDES = np.where(RANDOM.random(6000) < 0.1, 1.0, -1.0)
VALUES = RANDOM.normal(size=6000) + SIDES


def histograms(values, pieces=1):
    each = zip(*(np.array_split(it[:, None], pieces) for it in (values, SIDES)), strict=True)
    return reduce(Histograms.merge, (Histograms.of(*it, np.ones((1, 1))) for it in each))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.floats(-12, 12), st.sampled_from([0, 1, -1000, 1e6]))
def test_probabilities_do_not_depend_on_the_scale_or_offset_of_the_values(power, offset):
    a, b = fit_sigmoid(VALUES, SIDES > 0, np.ones(6000))
    moved = (VALUES + offset) * 10**power
    ((slope, level),) = histograms(moved, 3).sigmoids(1)
    np.testing.assert_allclose(expit(-slope * moved - level), expit(-a * VALUES - b), atol=1e-3)


def test_the_bins_are_few_and_the_same_however_the_rows_are_cut():
    whole, merged = histograms(VALUES).sums, histograms(VALUES, 7).sums
    assert whole.nnz <= 2048
    np.testing.assert_array_equal(whole.indices, merged.indices)
    np.testing.assert_allclose(whole.data, merged.data)


@pytest.mark.parametrize(("C", "weight"), [(1e-4, 1), (1, 1e-3)])
def test_a_feeble_model_gives_probabilities_no_worse_than_the_base_rate(C, weight):
    y = np.arange(2000) % 10 == 0
    X = np.random.default_rng(0).normal(size=(2000, 5)) + 0.5 * y[:, None]
    model = SVC(C=C, probability=True).fit(X[:1000], y[:1000], weight)
    assert log_loss(y[1000:], model.predict_proba(X[1000:])) < 0.33
