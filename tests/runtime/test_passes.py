"""The linear kernel in passes: small tables, with samples and chunks that are smaller still."""

import os
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import sklearn.svm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import dsvm
from tests import clusters, oracle, problems
from tests.estimators.helpers import blobs, tagged
from tests.estimators.test_memory import one_core, within  # noqa: F401
from tests.runtime.scripted import Scripted, planned, total

pytestmark = pytest.mark.filterwarnings("ignore:The columns differ")

X, y = problems.long_rows(30_000)
X = X[:, :8]
STREAMED = {"chunk_rows": 5000, "resident_bytes": 0, "own_sample_rows": 2000}
SAMPLES = Path(__file__).parents[1] / "samples"


def linear(kind=dsvm.SVC, **options):
    return kind(kernel="linear", **options)


def assert_certified(model, X, y, weight=1.0, passes=12):
    """By the passes alone, and as the oracle finds it."""
    found = oracle.certificate(model, X, y, weight)
    assert model.converged_
    assert model.certified_
    assert found.gap - 1e-6 <= model.kkt_gap_ <= model.tol
    assert np.sum(model.objective_) == pytest.approx(found.objective, rel=1e-9)
    assert not total(model, "swapped")
    assert model.n_iter_ + 1 <= passes


@pytest.mark.parametrize("name", ["SVC", "SVR"])
@settings(derandomize=True, deadline=None, database=None, max_examples=8, phases=["generate"])
@given(
    seed=st.integers(0, 999),
    chunk_rows=st.integers(300, 3000),
    workers=st.integers(1, 4),
    sample=st.sampled_from([700, 3000]),
    by_label=st.booleans(),
    form=st.sampled_from([np.array, sparse.csr_matrix]),
)
def test_any_cut_agrees_with_libsvm(name, seed, chunk_rows, workers, sample, by_label, form):
    random = np.random.default_rng(seed)
    X, weight = random.normal(size=(2500, 5)), random.choice([0.5, 1, 3], 2500)
    X *= random.random(X.shape) < 0.25
    y = X @ random.normal(size=5) + random.normal(size=2500)
    order = np.argsort(y) if by_label else np.arange(2500)
    X, y = X[order], y[order] > 0.3 if name == "SVC" else y[order]
    with planned(Scripted(workers), chunk_rows=chunk_rows, own_sample_rows=sample):
        model = linear(getattr(dsvm, name), C=0.3, tol=1e-4).fit(form(X), y, weight)
    peer = linear(getattr(sklearn.svm, name), C=0.3, tol=1e-4).fit(X, y, weight)
    assert_certified(model, X, y, weight, passes=20)
    assert model.objective_ == pytest.approx(oracle.certificate(peer, X, y, weight)[0], rel=1e-5)
    assert_allclose(sparse.csr_array(model.coef_).toarray(), peer.coef_, atol=5e-3)
    assert_allclose(model.intercept_, peer.intercept_, atol=5e-3)


def awkward(name):
    random, rows = np.random.default_rng(0), np.arange(len(y))
    match name:
        case "sorted by label":
            return X[np.argsort(y)], np.sort(y)
        case "drifting":
            return X + rows[:, None] / 10_000, y
        case "rare categories":
            category = random.zipf(2.5, len(y)).clip(max=12)
            return np.c_[X, category[:, None] == range(1, 13)], np.where(category > 9, 1, y)
        case "repeated rows":
            return X[rows % 300], y[rows % 300]
        case "unscaled columns":
            return X * np.geomspace(0.01, 300, 8) + 100, y
        case "w near zero":
            return X, random.random(len(y)) < 0.2
        case "a rare class":
            return X, X[:, 0] + 0.3 * X[:, 1] + 0.2 * random.normal(size=len(y)) > 3
        case "a clear margin":
            return X + 3 * y[:, None], y
        case "constant and equal columns":
            return np.c_[X, X[:, 0], np.full(len(y), 7), np.zeros(len(y))], y


@pytest.mark.parametrize("kept", [10**6, 0], ids=["multipliers", "ramps"])
@pytest.mark.parametrize(
    "name",
    [
        *("sorted by label", "drifting", "rare categories", "repeated rows", "unscaled columns"),
        *("w near zero", "a rare class", "a clear margin", "constant and equal columns"),
    ],
)
def test_awkward_tables_take_few_passes(name, kept):
    X, y = awkward(name)
    with planned(Scripted(2), most_multipliers=kept, **STREAMED):
        model = linear().fit(X, y)
    assert hasattr(model, "support_") == bool(kept)
    assert_certified(model, X, y, passes=15)


@pytest.mark.parametrize("seed", range(3))
def test_constant_targets_without_a_tube(seed):
    X, y = np.random.default_rng(seed).normal(size=(150_000, 6)), np.full(150_000, 3.0)
    model = linear(dsvm.SVR, epsilon=0).fit(X, y)
    assert model.converged_
    assert_allclose(model.predict(X[:9]), 3, atol=1e-6)


@pytest.mark.parametrize("weights", [(1e-8, 1), (1e-4, 1e4), (1e6, 1e-2)], ids=str)
@pytest.mark.parametrize("sample", [2000, 30_000])
def test_class_weights_that_lie_far_apart_take_few_passes(weights, sample):
    with planned(own_sample_rows=sample):
        model = linear(class_weight={-1: weights[0], 1: weights[1]}).fit(X, y)
    assert_certified(model, X, y, np.where(y < 0, *weights), passes=15)


def test_all_classes_share_each_pass():
    X, y = blobs(12_000, classes=5)
    with planned(executor := Scripted(1), chunk_rows=12_000, own_sample_rows=2000):
        model = linear().fit(X, y)
    assert_certified(model, X, y)
    assert Counter(name for _, name in executor.handled)["scan"] == model.n_iter_ + 1
    with planned(problems=2, own_sample_rows=2000):
        assert_allclose(linear().fit(X, y).objective_, model.objective_, rtol=1e-7)


@pytest.mark.parametrize("kind", [dsvm.SVC, dsvm.SVR])
def test_each_of_several_targets_gets_its_own_optimum(kind):
    X, labels, numbers = tagged(6000)
    Y = labels if kind is dsvm.SVC else numbers
    with planned(Scripted(2), chunk_rows=1000, own_sample_rows=1000):
        model = linear(kind).fit(X, Y)
    for column, each in zip(Y.T, model.estimators_, strict=True):
        assert_certified(each, X, column, passes=15)


@pytest.mark.slow
def test_probabilities_and_searches_are_those_of_smo():
    X, y = blobs(2400, classes=3)
    found = []
    for way in ({"own_sample_rows": 800}, None):
        with planned(**way or {"passes_rows": np.inf}):
            model = linear(probability=True, tol=1e-5).fit(X, y)
            search = dsvm.SearchCV(linear(tol=1e-5), {"C": [1e-3, 0.1]}).fit(X, y)
        assert bool(total(model, "swapped")) == (way is None)
        found.append((model.predict_proba(X), search.cv_results_["mean_test_score"]))
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("kept", [10**6, 0], ids=["multipliers", "ramps"])
def test_a_warm_start_saves_passes(kept):
    with planned(most_multipliers=kept, **STREAMED):
        cold = linear().fit(X, y)
        warm = linear(warm_start=True).fit(X[:29_900], y[:29_900]).fit(X, y)
        assert_certified(warm, X, y, passes=cold.n_iter_)
        assert_certified(warm.fit(X, -y), X, -y, passes=20)  # the worst of starts


@pytest.mark.parametrize("kept", [10**6, 0], ids=["multipliers", "ramps"])
def test_a_sample_that_is_far_too_small_never_gives_a_wrong_model(kept, recwarn):
    rows, labels = X[:4000], y[:4000]
    with planned(sample_rows=12, own_sample_rows=12, most_multipliers=kept):
        model = linear().fit(rows, labels)
    assert model.n_iter_ > 20
    assert model.converged_ or not kept
    if model.converged_:
        assert oracle.certificate(model, rows, labels).gap <= model.tol
    else:
        assert "no longer fell" in str(recwarn.pop(ConvergenceWarning).message)
        assert model.kkt_gap_ > model.tol


def test_a_sample_that_misleads_grows():
    with planned(own_sample_rows=60, most_multipliers=0):
        assert_certified(linear().fit(X, y), X, y, passes=40)


def test_a_tolerance_beyond_float64_ends_soon_and_says_so():
    with planned(**STREAMED), pytest.warns(ConvergenceWarning, match="no longer fell"):
        model = linear(tol=1e-13).fit(X, y)
    assert model.n_iter_ < 60
    assert oracle.certificate(model, X, y).gap < 1e-6
    assert_allclose(model.coef_, linear(tol=1e-7).fit(X, y).coef_, atol=1e-5)


@pytest.mark.parametrize("call", range(1, 12, 2))
def test_a_lost_worker_costs_no_pass(call):
    def kill(executor, worker, message):
        calls[worker] += message.name == "scan"
        if worker == "1" and calls[worker] == call:
            executor.alive.pop(worker, None)

    with planned(Scripted(3), **STREAMED):
        calm, calls = linear().fit(X, y), Counter()
    with planned(Scripted(3, kill), **STREAMED):
        model = linear().fit(X, y)
    assert model.history_[-1].lost_workers == (call <= calm.n_iter_ + 1)
    assert_certified(model, X, y, passes=calm.n_iter_ + 1)


@pytest.mark.slow
def test_a_real_worker_may_be_killed(tmp_path):
    def kill(record):
        if record.number == 2:
            os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

    dsvm.ingest(X, tmp_path / "store", target=y)
    with clusters.start(2) as client, planned(**STREAMED):
        model = linear(client=client, callback=kill).fit(tmp_path / "store")
    assert model.history_[-1].lost_workers == 1
    assert_certified(model, X, y)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_fit_finishes_though_no_job_lasts_one_pass(form, tmp_path, monkeypatch):
    monkeypatch.setattr("dsvm.runtime.coordinator.job.TASK_SECONDS", 0)  # a call for each chunk
    rows, calls = form(X * (abs(X) > 1.2)), Counter()

    def stop(executor, worker, call):
        calls["scans"] += call.name == "scan"
        if calls["scans"] > 4:
            calls["scans"], calls["jobs"] = 0, calls["jobs"] + 1
            raise KeyboardInterrupt

    model = linear(checkpoint=tmp_path)
    while not hasattr(model, "converged_"):
        assert calls["jobs"] < 40
        try:
            with planned(Scripted(1, stop), **STREAMED):
                model.fit(rows, y)
        except KeyboardInterrupt:
            continue
    assert calls["jobs"] > model.n_iter_
    assert_certified(model, rows, y)


def sample_problem():
    """tests/samples/checkpoint-4 holds this fit, stopped within the pass after its first round."""
    X = (np.arange(2400)[:, None] * [37, 61] % [101, 103]) / 50 - 1
    return X, (X[:, 0] + X[:, 1] > 0.2) ^ (np.arange(2400) % 9 == 0)


def test_a_checkpoint_of_format_4_is_resumed(tmp_path):
    (X, y), rounds = sample_problem(), []
    shutil.copytree(SAMPLES / "checkpoint-4", tmp_path / "kept")
    with planned(chunk_rows=600, own_sample_rows=100, resident_bytes=0):
        model = linear(checkpoint=tmp_path / "kept", callback=rounds.append).fit(X, y)
    assert rounds[0].number == 2
    assert len(list((tmp_path / "kept").iterdir())) == 1
    assert_certified(model, X, y, passes=25)


def test_a_finished_checkpoint_gives_its_model_or_goes_on_to_a_lower_tol(tmp_path):
    with planned(**STREAMED):
        first = linear(checkpoint=tmp_path).fit(X, y)
        again = linear(checkpoint=tmp_path).fit(X, y)
        finer = linear(checkpoint=tmp_path, tol=1e-6).fit(X, y)
    assert_certified(again, X, y, passes=first.n_iter_ + 1)
    assert_certified(finer, X, y, passes=first.n_iter_ + 7)


@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"max_time": 1}], ids=str)
def test_a_fit_that_is_stopped_predicts_well_and_goes_on(limit, tmp_path):
    def dawdle(record):
        time.sleep(1.0 * (record.number == 2 and "max_time" in limit))

    with planned(**STREAMED):
        best = linear().fit(X, y)
        with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
            model = linear(checkpoint=tmp_path / "kept", callback=dawdle, **limit).fit(X, y)
        assert (model.n_iter_, model.certified_) == (2, False)
        assert_allclose(model.coef_, best.coef_, atol=0.05)
        model.save(tmp_path / "model")
        assert_allclose(dsvm.to_sklearn(dsvm.load(tmp_path / "model")).coef_, model.coef_)
        assert_certified(linear(checkpoint=tmp_path / "kept").fit(X, y), X, y, 1, best.n_iter_ + 1)


@pytest.mark.usefixtures("one_core")
@pytest.mark.parametrize(("rows", "columns", "classes"), [(1_500_000, 3, 2), (3000, 150, 24)])
def test_neither_rows_nor_classes_take_memory_beyond_the_plan(rows, columns, classes):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=rows, dtype=np.int8)
    X = random.standard_normal((rows, columns), np.float32) + np.float32(0.3) * y[:, None]
    linear().fit(X[:2100], y[:2100] > 0)  # the compiler's memory does not count
    with within(20_000_000):
        model = linear(memory="80MB", C=0.01).fit(X, y)
    assert model.converged_
    assert hasattr(model, "support_") == (rows < 10**6)
