from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from dsvm.cluster.jobs import open_job
from dsvm.inputs.sources import open_source
from dsvm.model.parameters import Parameters
from dsvm.stores.location import Location
from dsvm.training.folds import Folds
from dsvm.training.setup import set_up
from dsvm.training.splits import Splitting
from dsvm.training.train import Run
from dsvm.tuning import schedule, trials
from dsvm.tuning.search import Search, tune
from dsvm.tuning.stages import cell_counts, subsample
from tests.cli.tables import points


def arrays(rows=240, classes=2):
    table = points(rows, classes)
    return table[[*"abc"]].to_numpy(copy=True), table.y.to_numpy()


def scores(findings):
    return {trial.candidate: pytest.approx(trial.folds, abs=1e-4) for trial in findings.trials}


@pytest.mark.parametrize(
    ("parameters", "classes", "metric", "peer", "scoring"),
    [
        (Parameters(), 2, "average_precision", svm.SVC, None),
        (Parameters(scale="minmax"), 2, "roc_auc", svm.SVC, None),
        (Parameters(multiclass="ovo"), 3, "accuracy", svm.SVC, None),
        (Parameters(), 3, "f1", lambda **it: OneVsRestClassifier(svm.SVC(**it)), "f1_macro"),
        (Parameters("nu-regress"), 0, "r2", svm.NuSVR, None),
    ],
)
def test_each_fold_scores_as_in_scikit_learn_with_nothing_learnt_from_its_own_rows(
    parameters, classes, metric, peer, scoring
):
    X, y = arrays(classes=classes)
    X[0, 1] = 30  # a scaler that had seen this row would flatten the column
    source, parameters = open_source(X, y), replace(parameters, tol=1e-7)
    grid = Search({"C": [0.5, 8], "gamma": [0.7]}, metric)
    findings, _ = tune(source, parameters, Run(), grid)
    with open_job(source) as job:
        folds = Folds.stratified(job.fold, set_up(source, job.fold, parameters).labeller, 3)
    split = PredefinedSplit(folds(source.part(0, len(y)).read()))
    for trial in findings.trials:
        steps = [MinMaxScaler()] * bool(parameters.scale) + [
            peer(**trial.candidate.values, tol=1e-7)
        ]
        expected = cross_val_score(make_pipeline(*steps), X, y, cv=split, scoring=scoring or metric)
        assert trial.folds == pytest.approx(expected, abs=1e-4)


def test_small_fits_take_one_task_for_each_gamma_and_large_ones_score_the_same(
    client, monkeypatch, tmp_path
):
    source, parameters = open_source(*arrays()), Parameters(tol=1e-7)
    grid = Search({"C": [1, 10], "gamma": [0.1, 0.3, 1, 3]}, "roc_auc")
    expected = scores(tune(source, parameters, Run(), grid)[0])
    steps = []
    grid = replace(grid, progress=lambda rows, done, total: steps.append(done))
    apart, _ = tune(source, parameters, Run(client), grid)
    assert steps == [6, 12, 18, 24]
    assert {trial.candidate: trial.folds for trial in apart.trials} == expected

    monkeypatch.setattr(trials, "ALONE_ROWS", 0)
    run = Run(client, checkpoint=Location(tmp_path), checkpoint_seconds=0)
    together, _ = tune(source, parameters, run, replace(grid, values={"C": [1, 10], "gamma": [1]}))
    assert steps[4:] == [3, 6]
    assert all(trial.folds == expected[trial.candidate] for trial in together.trials)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_subsamples_drop_most_candidates_and_keep_the_best(client, monkeypatch, form):
    monkeypatch.setattr(schedule, "FEWEST_ROWS", 100)
    X, y = arrays(1000)
    source = open_source(form(X), y)
    grid = Search({"C": [0.01, 1, 10], "gamma": [0.001, 0.01, 0.3, 100]}, "roc_auc")
    findings, _ = tune(source, Parameters(), Run(client), grid)
    every, _ = tune(source, Parameters(), Run(), replace(grid, exhaustive=True))
    assert {trial.rows for trial in every.trials} == {1000}
    assert len({trial.rows for trial in findings.trials}) == 3
    assert sum(trial.rows == 1000 for trial in findings.trials) <= 6
    assert findings.trials[0].candidate == every.trials[0].candidate


def test_a_subsample_keeps_a_rare_class_whole_and_its_share_of_the_weight():
    y = np.arange(20_000) % 500 == 0
    source = open_source(np.arange(20_000.0)[:, None], y)
    with open_job(source) as job:
        setup = set_up(source, job.fold, Parameters())
        splitting = Splitting.stratified(job.fold, setup.labeller, 3, 0)
        counts, leg = cell_counts(setup, splitting, job.fold), schedule.Leg(0.1, 2000, 1, 3, 0.1)
        sample, own = subsample(setup, splitting, job.fold, counts, leg, 0)
    rows = sample.source.part(0, 20_000).read()
    assert (rows.y.sum(), len(rows.y)) == (40, pytest.approx(2040, rel=0.1))
    assert np.average(rows.y, weights=rows.weight) == pytest.approx(0.002, rel=0.1)
    subsets = splitting.split(source.part(0, 20_000).read())
    assert (own.split(rows) == subsets[rows.X[:, 0].astype(int)]).all()
