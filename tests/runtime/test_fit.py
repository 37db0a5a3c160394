"""Random problems give the optimum however they are cut up."""

import warnings
from unittest import mock

import numpy as np
import pytest
import sklearn.svm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn.metrics.pairwise import rbf_kernel

import dsvm
from dsvm.runtime.worker.pool import Pool
from tests import oracle
from tests.estimators.helpers import blobs, data_for, dense, gram, objective, values
from tests.runtime.scripted import (
    Scripted,
    as_local,
    assert_optimal,
    in_groups,
    never_falling,
    planned,
    rings,
    total,
)

pytestmark = pytest.mark.usefixtures("many_rounds")

SEEDED = settings(
    derandomize=True, deadline=None, database=None, max_examples=8, phases=["generate"]
)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"])
@SEEDED
@given(
    seed=st.integers(0, 999),
    rows=st.integers(40, 260),
    chunk_rows=st.integers(17, 300),
    workers=st.integers(1, 4),
    working_rows=st.sampled_from([48, 300]),
    by_label=st.booleans(),
    step_rows=st.sampled_from([12, 4096]),
    form=st.sampled_from([np.array, sparse.csr_matrix]),
)
def test_any_cut_agrees_with_libsvm(
    name, kernel, seed, rows, chunk_rows, workers, working_rows, by_label, step_rows, form
):
    X, y = data_for(name, rows, seed=seed)
    order = np.argsort(y) if by_label else np.arange(rows)
    X, y = X[order] + 2 * (name == "OneClassSVM"), y[order]
    options = {"kernel": kernel, "gamma": 0.2, "coef0": 1, "degree": 2, "tol": 1e-5}
    options |= {"nu": 0.85} if name == "NuSVC" else {}
    fields = {"chunk_rows": chunk_rows, "working_rows": min(rows, working_rows)}
    with planned(Scripted(workers), step_rows=step_rows, **in_groups(16), **fields):
        model = getattr(dsvm, name)(**options).fit(form(X), y)
    peer = getattr(sklearn.svm, name)(**options).fit(X, y)
    assert model.converged_
    target = {"SVC": 2.0 * y - 1, "SVR": y, "NuSVR": y}.get(name, np.zeros(rows))
    found, expected = (objective(it, X, target) for it in (model, peer))
    if name == "NuSVC":  # its multipliers are divided by rho, which need not be unique
        found /= np.abs(dense(model.dual_coef_)).sum() ** 2
        expected /= np.abs(peer.dual_coef_).sum() ** 2
    assert found == pytest.approx(expected, rel=1e-5)
    ours, theirs = values(model, X), values(peer, X)
    share = np.abs(peer.dual_coef_) / np.abs(peer.dual_coef_).max()
    free = peer.dual_coef_[(share > 0.01) & (share < 0.99)]
    if len(set(np.sign(free))) > name.startswith("Nu"):  # else w0 has an interval
        np.testing.assert_allclose(ours, theirs, atol=5e-3 * max(1, np.abs(theirs).max()))
    if name in ("SVC", "SVR"):
        assert_optimal(model, X, y)


@pytest.mark.parametrize("seed", range(3))
def test_a_generic_qp_solver_finds_the_same_objective(seed):
    X, y = blobs(40, seed=seed)
    t, weight = 2.0 * y - 1, np.random.default_rng(seed).uniform(0.5, 2, 40)
    with planned(Scripted(2), chunk_rows=9, **in_groups(8)):
        model = dsvm.SVC(C=3, gamma=0.3, tol=1e-6).fit(X, y, weight)
    Q = gram(model, X) * np.outer(t, t)
    found = optimize.minimize(
        lambda a: (a @ Q @ a / 2 - a.sum(), Q @ a - 1),
        np.zeros(40),
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(0, 3 * weight),
        constraints=optimize.LinearConstraint(t, 0, 0),
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    assert model.objective_ == pytest.approx(-found.fun, rel=1e-7)


def test_the_oracle_sees_a_model_that_is_not_optimal():
    X, y = rings(300)
    assert oracle.certificate(sklearn.svm.SVC(gamma=1, tol=0.5).fit(X, y), X, y).gap > 0.1
    assert oracle.certificate(sklearn.svm.SVC(gamma=1).fit(X, y), X, y).gap < 1.1e-3


@pytest.mark.parametrize(
    ("options", "workers", "positives"),
    [
        ({"gamma": 1e-4, "C": 100}, 3, None),
        ({"gamma": 0.5, "C": 0.01}, 3, None),
        ({"gamma": 0.5, "C": 1e4}, 3, None),
        ({"gamma": 0.5, "C": 10}, 3, 3),
        ({"gamma": 0.5, "C": 10}, 8, None),
        ({"gamma": 40, "C": 10}, 3, None),
    ],
    ids=["tiny gamma", "tiny C", "huge C", "0.1% positives", "8 workers", "local kernel"],
)
@pytest.mark.parametrize(
    ("way", "task"),
    [(in_groups(100), "groups"), ({"step_rows": 200}, "select")],
    ids=["groups", "steps"],
)
def test_hard_problems_converge_in_groups_and_in_steps(options, workers, positives, way, task):
    X, y = rings(3000, columns=2)
    y = y if positives is None else np.arange(3000) < positives
    executor = Scripted(workers)
    model = dsvm.SVC(**options)
    with (
        planned(executor, block_rows=400, **way),
        as_local(task == "groups"),
        never_falling(model, X, y),
    ):
        model.fit(X, y)
    assert task in {name for _, name in executor.handled}
    assert_optimal(model, X, y)


def test_the_record_and_the_log_name_each_rounds_way(caplog, tmp_path):
    caplog.set_level("DEBUG", "dsvm")
    with planned(small_rows=100, step_rows=50):
        model = dsvm.SVC(C=10, gamma=0.5).fit(*rings(400))
    ways = [it.way for it in model.history_]
    assert ways[0] == "steps, by SMO: steps spare scans; few rows are free"
    assert ways[0] in caplog.text
    model.save(tmp_path / "model")
    assert [it.way for it in dsvm.load(tmp_path / "model").history_] == ways


def test_only_the_last_round_keeps_the_gaps_of_many_problems(tmp_path):
    X, y = blobs(200, classes=50)
    seen = []
    with planned(problems=100):
        model = dsvm.SVC(multiclass="ovo", callback=seen.append).fit(X, y)
    assert [len(it.gaps) for it in seen] == [1225] * 13
    assert [len(it.gaps) for it in model.history_] == [0] * 12 + [1225]
    model.save(tmp_path / "model")
    assert (tmp_path / "model" / "zarr.json").stat().st_size < 60_000


def test_linear_problems_of_the_same_few_wide_rows_share_their_matrix():
    X, y = sparse.random(600, 5000, 0.02, "csr", random_state=0), np.arange(600) % 12
    model = dsvm.SVC(kernel="linear").fit(X, y)
    assert total(model, "entries") <= 600**2
    assert_optimal(model, X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_precomputed_kernel_in_this_process_is_not_copied(dtype):
    X, y = blobs(1500, classes=3)
    K = rbf_kernel(X, gamma=0.3).astype(dtype)
    peer = sklearn.svm.SVC(kernel="precomputed", tol=1e-6).fit(K, y)
    model = dsvm.SVC(kernel="precomputed", tol=1e-6, multiclass="ovo")
    for executor in None, Scripted(2):
        with (
            planned(executor, small_rows=0, first_rows=300),
            mock.patch.object(Pool, "add", autospec=True, side_effect=Pool.add) as add,
        ):
            model.fit(K, y)
        assert {it.args[1].width for it in add.call_args_list} == {1500 if executor else 1}
        np.testing.assert_allclose(model.decision_function(K), peer.decision_function(K), atol=1e-4)


def test_a_working_set_may_be_nearly_all_free_rows():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2400, 300)), random.integers(0, 2, 2400)
    model = dsvm.SVC(C=10, gamma=0.02).fit(X, y)
    assert model.history_[-1].free == 2400
    assert_optimal(model, X, y)


def test_groups_of_one_class_converge():
    X, y = blobs(3000)
    with planned(Scripted(2), group_rows=20, block_rows=400), as_local():
        model = dsvm.SVC(gamma=0.5).fit(X + 30 * y[:, None], y)
    assert total(model, "deals")
    assert_optimal(model, X + 30 * y[:, None], y)


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(
    "room", [{}, {"gram_bytes": 0, "block_rows": 600}], ids=["ample", "cramped"]
)
def test_weighted_classes_of_a_wide_kernel_converge_in_groups(form, room):
    X, y = rings(2200, columns=12, noise=1)
    X, weight = X * (np.abs(X) > 1), np.random.default_rng(0).uniform(0, 2, 2200)
    y = y + 2 * (X[:, 2] > 0)
    with planned(Scripted(3), **in_groups(200), **room), as_local(False):
        model = dsvm.SVC(C=10, gamma=0.1).fit(form(X), y, weight)
    assert total(model, "deals") > 20
    assert_optimal(model, X, y, weight)


def test_a_hard_margin_in_groups_is_found_or_refused():
    X, y = rings(2500, columns=2, noise=0)
    keep = np.abs(np.square(X).sum(axis=1) - 1.4) > 0.1
    with planned(Scripted(2), group_rows=100), as_local():
        assert_optimal(dsvm.SVC(C=np.inf, gamma=1).fit(X[keep], y[keep]), X[keep], y[keep])
        with pytest.raises(dsvm.InputError, match="not separable"):
            dsvm.SVC(C=np.inf, kernel="linear").fit(X, y)


def test_classes_in_several_batches_give_the_same_model():
    X, y = blobs(600, classes=5)
    whole = dsvm.SVC(gamma=0.3, tol=1e-6).fit(X, y)
    with planned(Scripted(2), problems=2, chunk_rows=100):
        batched = dsvm.SVC(gamma=0.3, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(batched.decision_function(X), whole.decision_function(X), atol=1e-4)
    assert batched.history_[0].gaps[-1] is None


@pytest.mark.parametrize("tol", [1e-7, 1e-12, 1e-15])
def test_a_tol_near_float64s_rounding_is_met_or_said_to_be_out_of_reach(tol):
    X, y = blobs(120, seed=1)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        model = dsvm.SVC(kernel="linear", C=100, tol=tol).fit(10 * X, y)
    X, t, beta = 10 * X.astype(np.longdouble), 2.0 * y - 1, np.zeros(120, np.longdouble)
    beta[model.support_] = model.dual_coef_[0]
    residual = t - X @ (X.T @ beta)
    gap = residual[beta < 100 * (t > 0)].max() - residual[beta > -100 * (t < 0)].min()
    assert gap <= model.kkt_gap_
    assert model.converged_ == (model.kkt_gap_ <= tol) == (tol == 1e-7)
    assert model.converged_ or "raise tol" in str(warned[0].message)
