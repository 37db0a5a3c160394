"""The search without lists, and the final fit within a time."""

import math

import numpy as np
import pytest
from sklearn import svm
from sklearn.model_selection import KFold

import dsvm
from dsvm import SVC, SVR, SearchCV
from dsvm.cluster.jobs import open_job
from dsvm.inputs.sources import open_source
from dsvm.model.parameters import Parameters
from dsvm.training.setup import set_up
from dsvm.training.splits import Splitting
from dsvm.tuning import schedule
from dsvm.tuning.climb import Lattice, climb
from dsvm.tuning.final import Timed, next_rows
from dsvm.tuning.grid import Candidate
from dsvm.tuning.paths import Rules, Trial
from dsvm.tuning.stages import cell_counts, subsample
from tests.cli.tables import points
from tests.tuning.clocks import fits_take

LATTICE = Lattice({None: Candidate(4.0, 1.0, None)}, frozenset(["C", "gamma"]))


def climbed(score, legs=1, abreast=1, trivial=0.0):
    """On a surface that is given by a function of log2 C, log2 gamma and the stage."""

    def trials(stage, candidates):
        values = (score(math.log2(it.C), math.log2(it.gamma), stage) for it in candidates)
        return [Trial(it, 3**stage, (at,), True) for it, at in zip(candidates, values, strict=True)]

    trials.rules, trials.abreast = Rules("accuracy", 1, None, None), lambda stage: abreast
    return climb(LATTICE, [None] * legs, iter(range(legs)), trials, trivial)


def hill(C, gamma):
    return lambda c, g, stage: 0.99 - math.hypot(c - C, g - gamma) / 50


def test_a_climb_goes_past_the_ends_of_the_default_ranges_and_meets_few_candidates():
    found = climbed(hill(14, -10))
    assert found[0].candidate[:2] == pytest.approx((2**14, 2**-10), rel=1e-3)
    assert len(found) < 30


def test_a_climb_follows_a_top_that_moves_with_the_rows_in_finer_steps():
    best = climbed(lambda c, g, stage: hill(2, 1.5 * stage)(c, g, stage), legs=3)[0]
    assert (best.candidate[:2], best.rows) == ((4, 8), 9)


def test_the_way_is_the_same_however_many_are_scored_side_by_side():
    def rough(c, g, stage):
        return hill(8, 4)(c, g, stage) + 0.05 * math.sin(7 * round(c) + 3 * round(g)) - 0.05

    assert climbed(rough, 2) == climbed(rough, 2, abreast=16)


def test_a_climb_leaps_from_a_plateau_of_trivial_scores():
    assert climbed(lambda c, g, stage: 0.9 if c > 5 else 0.5, trivial=0.5)[0].score == 0.9


def test_the_scaling_is_searched_unless_it_or_gamma_is_given():
    table = points(300)
    X, y = table[[*"abc"]].to_numpy() * [1, 1, 1e4], table.y
    found = SearchCV(SVC()).fit(X, y)
    assert {it["scale"] for it in found.cv_results_["params"]} >= {None, "standard"}
    assert found.best_params_["scale"] == found.best_estimator_.scale != None  # noqa: E711
    assert found.best_score_ > SearchCV(SVC(), {"C": None, "gamma": None}).fit(X, y).best_score_
    for estimator in SVC(scale="minmax"), SVC(sigma=3):
        assert "scale" not in SearchCV(estimator).fit(X, y).best_params_
    plain = SearchCV(SVC()).fit(table[[*"abc"]] * [1, 1, 1e-4], y).cv_results_["params"]
    assert len(plain) < 49


def test_balanced_accuracy_weighs_the_classes_unless_the_user_has():
    table = points(300, 5)
    X, y = table[[*"abc"]], table.y == 4
    for estimator, grid, scoring, expected in [
        (SVC(), None, None, "balanced"),
        (SVC(), {"C": [1, 2]}, "balanced_accuracy", "balanced"),
        (SVC(), {"C": [1]}, "accuracy", None),
        (SVC(), {"class_weight": [None]}, None, None),
        (SVC(class_weight={True: 2}), None, None, {True: 2}),
    ]:
        best = SearchCV(estimator, grid, scoring).fit(X, y).best_estimator_
        assert best.class_weight == best.model_.parameters.class_weight == expected


def test_a_small_stage_trains_on_few_rows_and_is_scored_on_many_others():
    y = np.arange(30_000) % 2
    source = open_source(np.arange(30_000.0)[:, None], y)
    leg, *_ = legs = schedule.of_climb(30_000, 1, 3, 0.5, lambda rows: True)
    assert [(it.rows, it.folds) for it in legs] == [(2000, 1), (6000, 1), (30_000, 1)]
    with open_job(source) as job:
        setup = set_up(source, job.fold, Parameters())
        folds = Splitting.stratified(job.fold, setup.labeller, 3, 0).first(1)
        counts = cell_counts(setup, folds, job.fold)
        sample, own = subsample(setup, folds, job.fold, counts, leg, 0)
    rows = sample.source.part(0, 30_000).read()
    train, test = (rows.X[it[0, own.split(rows)] > 0, 0] for it in (own.train, own.test))
    assert (len(train), len(test)) == pytest.approx((1333, 8000), rel=0.08)
    assert not {*train} & {*test}


@pytest.mark.parametrize(("rows", "rare"), [(3000, 0.5), (100_000, 0.001), (100_000, None)])
def test_small_tables_rare_classes_and_groups_keep_all_their_folds(rows, rare):
    assert {it.folds for it in schedule.of_climb(rows, 1, 3, rare, lambda rows: True)} == {3}


def test_a_climb_scores_a_fold_as_scikit_learn_does():
    table, cv = points(200, classes=0), KFold(2)
    X, y = table[[*"abc"]].to_numpy(), table.y.to_numpy()
    found = SearchCV(SVR(tol=1e-7), {"C": None, "gamma": None}, cv=cv).fit(X, y)
    train, test = next(cv.split(X))
    peer = svm.SVR(**found.best_params_, tol=1e-7).fit(X[train], y[train])
    expected = peer.score(X[test], y[test])
    assert found.cv_results_["split0_test_score"][found.best_index_] == pytest.approx(
        expected, 1e-4
    )


@pytest.mark.parametrize("power", [1.3, 1.8, 2.0, 2.3])
@pytest.mark.parametrize("fixed", [0.0, 1.0])
@pytest.mark.parametrize("limit", [30, 300, 30_000])
def test_growing_fits_end_in_time_with_most_of_the_rows_that_it_allows(power, fixed, limit):
    def seconds(rows):
        return fixed + (rows / 5000) ** power

    fits, left, rows = [], limit, 2000
    while rows and seconds(rows) <= left:
        fits.append(Timed(rows, seconds(rows)))
        left -= seconds(rows)
        rows = next_rows(fits, left, 10**9, linear=False)
    assert fits[-1].rows > 0.45 * 5000 * limit ** (1 / power)


@pytest.mark.parametrize("cv", [None, KFold(2)])
def test_out_of_time_the_model_is_a_converged_one_of_a_sample(monkeypatch, tmp_path, recwarn, cv):
    table = points(6000)
    fits_take(monkeypatch, lambda rows: 1000 * (rows / 3000) ** 2)
    estimator = SVC(max_time=2400, probability=True)
    best = SearchCV(estimator, {"C": [1]}, cv=cv).fit(table, "y").best_estimator_
    assert best.converged_
    assert not recwarn
    assert 3000 <= best.shape_fit_[0] < 4000
    assert best.seconds_for_all_rows_ == pytest.approx(4000, rel=0.2)
    np.testing.assert_allclose(table.iloc[best.support_, :3], best.support_vectors_)
    best.save(tmp_path / "model")
    assert dsvm.load(tmp_path / "model").seconds_for_all_rows_ == best.seconds_for_all_rows_


def test_a_larger_fit_that_misses_the_deadline_leaves_the_last_converged_model(monkeypatch):
    fits_take(monkeypatch, lambda rows: 1 if rows < 4000 else 10**6)
    best = SearchCV(SVC(max_time=2400), {"C": [1]}).fit(points(6000), "y").best_estimator_
    assert (best.converged_, best.shape_fit_[0]) == (True, 3000)
