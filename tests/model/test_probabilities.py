import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from dsvm.model.classes import pairs
from dsvm.model.probabilities import fit_sigmoid, from_decisions


def test_a_sigmoid_is_recovered_from_its_own_frequencies():
    values = np.linspace(-3, 3, 20)
    share = expit(1.7 * values - 0.4)
    weight = 1e7 * np.r_[share, 1 - share]
    line = fit_sigmoid(np.tile(values, 2), np.arange(40) < 20, weight)
    assert_allclose(line, [-1.7, 0.4], atol=1e-5)


def test_separated_classes_get_platts_targets_and_not_certainty():
    a, b = fit_sigmoid(np.array([-1.0, 1.0]), np.array([False, True]), np.array([8.0, 3.0]))
    assert_allclose(expit(-(a * np.array([-1, 1]) + b)), [1 / 10, 4 / 5], atol=1e-6)


def test_coupling_recovers_probabilities_from_their_pairwise_ratios():
    truth = np.random.default_rng(0).dirichlet(np.ones(5), 30)
    first, second = (truth[:, side] for side in pairs(5))
    sigmoids = np.tile([-1.0, 0.0], (10, 1))
    assert_allclose(from_decisions(logit(first / (first + second)), sigmoids, 5, "ovo"), truth)


def test_a_row_that_every_class_rejects_still_sums_to_one():
    sigmoids = np.tile([-1.0, 0.0], (3, 1))
    found = from_decisions(np.array([[-2000.0, -1000.0, -1000.0]]), sigmoids, 3, "ovr")
    assert_allclose(found, [[0, 0.5, 0.5]])
