import math
from dataclasses import replace

import numpy as np

from dsvm.solver import certificate, selection
from dsvm.solver.kkt import Rule
from dsvm.solver.progress import Progress
from dsvm.solver.violators import Violators
from tests.solver.dense import two_classes

RULE = Rule(0.0)


def midway(**sizes):
    """Multipliers that are feasible, and far from optimal: 40 free, 200 at their bound."""
    operator, t = two_classes(3000, step_rows=200, **sizes)
    beta = np.zeros(3000)
    for side in (1, -1):
        rows = np.flatnonzero(t == side)
        beta[rows[:20]], beta[rows[20:120]] = side * 3.0, side * 10.0
    progress = Progress(np.flatnonzero(beta), beta[beta != 0], rows=3000, free=40)
    return operator, t, beta, progress


def asked(operator, progress, ids=None, seed=1):
    criteria = selection.criteria_for(progress, RULE, operator.scope, True, 200, 1.0, seed)
    ids = np.arange(3000) if ids is None else ids
    findings, marks = operator.inspect([progress], {0: criteria}, ids)
    return findings[0], marks


def test_a_sub_problem_has_every_free_row_the_worst_pair_and_its_quota_of_violators():
    operator, t, beta, progress = midway()
    findings, _ = asked(operator, progress)
    seen = certificate.inspected(progress, findings, RULE)
    rows = selection.swap(seen, findings, RULE, operator.scope)
    residual, rises, falls = t - operator.K @ beta, beta < 10 * (t > 0), beta > -10 * (t < 0)
    assert set(np.flatnonzero(abs(beta) == 3)) <= set(rows.ids)
    assert rows.standing().gap == residual[rises].max() - residual[falls].min()
    assert 240 <= len(rows) <= 244
    np.testing.assert_array_equal(rows.residual, residual[rows.ids])


def test_the_draw_does_not_depend_on_how_rows_are_cut():
    operator, _, _, progress = midway()
    whole, _ = asked(operator, progress)
    merged = Violators(whole.quotas)
    for ids in np.array_split(np.arange(3000), 7):
        merged.merge(asked(operator, progress, ids)[0])
    assert set(merged.ids()) == set(whole.ids()) != set(asked(operator, progress, seed=2)[0].ids())
    np.testing.assert_allclose(merged.totals, whole.totals)


def test_free_rows_that_outgrow_a_sub_problem_are_sampled():
    operator, _, _, progress = midway(sub_problem_rows=44)
    findings, _ = asked(operator, progress)
    assert findings.samples_free_rows
    assert 40 <= len(selection.swap(progress, findings, RULE, operator.scope)) <= 44


def test_rows_far_from_violating_stay_out_of_the_working_set_and_are_shrunk():
    operator, t, beta, progress = midway()
    progress = replace(progress, gap=2.0, first_gap=2.0, best_gap=2.0)
    _, marks = asked(operator, progress)
    violation = np.where(beta == 0, t, -t) * (t - operator.K @ beta)
    bound = abs(beta) != 3
    assert np.array_equal((marks.urgency > 0)[bound], violation[bound] > -0.3)
    assert 0 < np.count_nonzero(marks.urgency) < marks.active.sum() < 3000
    assert asked(operator, replace(progress, best_gap=math.inf))[1].active.all()


def test_a_sub_problem_stays_within_the_cache_if_that_leaves_room_for_violators():
    def size(cache_rows):
        operator, _, _, progress = midway(cache_rows=cache_rows)
        criteria = selection.criteria_for(progress, RULE, operator.scope, False, 2000, 1.0, 1)
        findings = operator.inspect([progress], {0: criteria}, np.arange(3000))[0][0]
        return len(selection.swap(progress, findings, RULE, operator.scope))

    assert 290 < size(300) <= 300
    assert size(100) == size(0) > 500
