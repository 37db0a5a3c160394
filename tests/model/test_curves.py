from functools import reduce

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from dsvm.model.curves import Curve


def merged(scores, positive, most, pieces):
    parts = np.array_split(np.arange(len(scores)), pieces)
    curves = (Curve.of(scores[at], positive[at], np.ones(len(at)), most) for at in parts)
    return reduce(Curve.merge, curves)


def test_tied_scores_and_empty_pieces_give_the_exact_figures():
    scores, positive = np.array([-0.0, 0.0, -2, 1, 1, -1]), np.array([1, 0, 0, 1, 0, 1], bool)
    curve = merged(scores, positive, 1024, pieces=9)
    assert (curve.roc_auc, curve.roc_auc_error) == (
        pytest.approx(roc_auc_score(positive, scores)),
        0,
    )
    assert curve.average_precision == pytest.approx(average_precision_score(positive, scores))


def test_past_its_size_a_curve_stays_within_its_stated_error_however_it_is_cut():
    random = np.random.default_rng(0)
    positive = random.random(100_000) < 0.3
    scores = random.normal(positive - 0.5)
    curve = merged(scores, positive, 4096, pieces=7)
    assert len(curve.keys) <= 4096
    assert 0 < abs(curve.roc_auc - roc_auc_score(positive, scores)) <= curve.roc_auc_error < 1e-3
    assert merged(scores[::-1], positive[::-1], 4096, pieces=30).roc_auc == curve.roc_auc
