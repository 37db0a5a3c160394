"""The options that steer a fit and leave its optimum alone."""

import re
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

import dsvm
from dsvm import SVC, SVR, InputError, NuSVC, NuSVR
from dsvm.inputs.sources import open_source
from dsvm.model.parameters import Parameters
from dsvm.training.setup import set_up
from dsvm.training.train import Run, checkpoint_key, warm_start
from tests.estimators.helpers import blobs, data_for, fold_over, values
from tests.runtime.scripted import surveyed_plan

X, y = blobs(classes=3)
LARGE = blobs(9000, seed=4)  # too many rows to be solved in one round


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC(C=0), "C must be above 0"),
        (SVC(C=np.nan), "C must be above 0"),
        (NuSVR(C=np.inf), "C must be a finite number"),
        (NuSVC(nu=1.5), "nu must be above 0 and at most 1"),
        (SVR(epsilon=-1), "epsilon must be"),
        (SVC(kernel="gauss"), "kernel must be one of 'linear'"),
        (SVC(gamma="big"), "gamma must be 'scale', 'auto' or"),
        (SVC(gamma=1, sigma=1), "without gamma"),
        (SVC(kernel="poly", sigma=1), "with kernel='rbf'"),
        (SVC(degree=2.5), "degree must be a whole number"),
        (SVC(tol=0), "tol must be"),
        (SVC(scale="robust"), "scale must be one of"),
        (SVC(multiclass="all"), "multiclass must be one of"),
        (SVC(class_weight="even"), "class_weight must be 'balanced'"),
        (SVC(class_weight={0: -1}), r"class_weight\[0\] must be"),
        (SVC(decision_function_shape="ovo"), "Pass multiclass='ovo'"),
        (SVC(kernel="precomputed"), "square matrix.*120 x 4"),
        (SVC(kernel="precomputed", scale="unit"), "cannot be scaled"),
        (SVC(kernel=lambda some, others: some), "one value for each pair"),
        (SVC(max_iter=-5), "max_iter must be"),
        (SVC(max_time="soon"), "max_time must be seconds"),
        (SVC(memory=-1), "memory must be"),
        (SVC(callback=3), "callback must be a function"),
        (SVC(random_state="x"), "random_state must be"),
    ],
    ids=lambda value: "" if isinstance(value, str) else repr(value)[:30],
)
def test_a_bad_option_is_refused_by_name(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, y)


def test_the_callback_and_verbose_see_every_round(capsys):
    rounds = []
    model = SVC(callback=rounds.append, verbose=True).fit(X, y)
    assert rounds == model.history_
    assert len(rounds) == model.n_iter_ == capsys.readouterr().out.count("round ")
    assert rounds[-1].gap == model.kkt_gap_


@pytest.mark.parametrize(("limit", "value"), [("max_iter", 1), ("max_time", "1s")])
def test_a_fit_that_is_cut_short_warns_and_leaves_a_usable_model(limit, value, tmp_path):
    with pytest.warns(ConvergenceWarning, match=limit):
        model = SVC(**{limit: value}, callback=lambda _: time.sleep(limit == "max_time")).fit(
            *LARGE
        )
    model.save(tmp_path / "model")
    loaded = dsvm.load(tmp_path / "model")
    assert not loaded.converged_
    assert np.isfinite(loaded.decision_function(LARGE[0][:10])).all()


def test_a_checkpoint_carries_a_stopped_fit_on(tmp_path):
    options = {"checkpoint": tmp_path / "checkpoints", "checkpoint_every": 0}
    with pytest.warns(ConvergenceWarning):
        SVC(max_iter=2, **options).fit(*LARGE)
    rounds = []
    model = SVC(callback=rounds.append, **options).fit(*LARGE)
    assert rounds[0].number > 1
    assert model.objective_ == pytest.approx(SVC().fit(*LARGE).objective_, rel=1e-5)


def setup_of(X, y, weight=None, chunk_rows=50, **options):
    source = open_source(X, y, weight)
    return set_up(source, fold_over(source, chunk_rows), Parameters(**options), fingerprint=True)


def test_a_checkpoint_key_names_the_data_and_the_optimum_but_not_the_chunks():
    key = checkpoint_key(setup_of(X, y))
    assert key == checkpoint_key(setup_of(X, y, chunk_rows=7, tol=0.1))
    assert key == checkpoint_key(setup_of(sparse.csr_array(X), y))
    nudged = X.copy()
    nudged[60, 2] += 1e-9
    others = [
        setup_of(nudged, y),
        setup_of(X[::-1], y[::-1]),
        setup_of(X[:, ::-1], y),
        setup_of(X, np.roll(y, 1)),
        setup_of(X, y.astype(str)),
        setup_of(X, y, np.linspace(1, 2, len(y))),
        setup_of(X, y, C=np.inf),
        setup_of(X, y, class_weight={0: 2}),
        setup_of(X, y, class_weight={1: 2}),
        setup_of(X, y, kernel=lambda a, b: a @ b.T),
        setup_of(X, y, kernel=lambda a, b: 2 * a @ b.T),
    ]
    keys = [key, *map(checkpoint_key, others)]
    assert len({tuple(each.items()) for each in keys}) == len(keys)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_a_warm_start_ends_at_the_optimum_on_more_fewer_or_other_rows(name):
    X, y = data_for(name, 160, classes=3)
    warm = getattr(dsvm, name)(warm_start=True, tol=1e-7)
    path = [{"C": C} for C in (1, 8, 0.2, 3)] if "C" in warm.get_params() else None
    rows = [slice(100), slice(160), slice(80), slice(60, 160)]
    for change, some in zip(path or [{"nu": nu} for nu in (0.5, 0.3, 0.4, 0.5)], rows, strict=True):
        warm.set_params(**change).fit(X[some], y[some])
        cold = getattr(dsvm, name)(tol=1e-7, **change).fit(X[some], y[some])
        assert_allclose(warm.objective_, cold.objective_, rtol=1e-6)
        assert_allclose(values(warm, X), values(cold, X), atol=1e-4)


def test_a_warm_start_scales_with_c_and_needs_the_same_classes():
    model = SVC(C=2).fit(X, y)
    start, _ = warm_start(model.model_, setup_of(X, y, C=6))
    assert_allclose(start.beta.toarray()[:, model.support_], 3 * model.dual_coef_)
    assert warm_start(model.model_, setup_of(X, y + 1))[0] is None
    assert warm_start(model.model_, setup_of(X, y, multiclass="ovo"))[0] is None


def test_a_warm_start_saves_rounds_after_rows_are_appended(tmp_path):
    X, y = LARGE
    dsvm.ingest(X[:8900], tmp_path / "store", target=y[:8900])
    SVC(gamma=0.2).fit(tmp_path / "store").save(tmp_path / "model")
    dsvm.ingest(X[8900:], tmp_path / "store", target=y[8900:], append=True)
    warm = dsvm.load(tmp_path / "model").set_params(warm_start=True).fit(tmp_path / "store")
    cold = SVC(gamma=0.2).fit(tmp_path / "store")
    assert warm.objective_ == pytest.approx(cold.objective_, rel=1e-5)
    assert warm.history_[0].objective > 0.9 * cold.objective_
    assert warm.n_iter_ < cold.n_iter_


def test_planning_trains_nothing_and_passes_on_advice_to_scale():
    rounds, advice = [], []
    run = Run(callback=rounds.append, advise=advice.append)
    assert surveyed_plan(open_source(X * [1, 1, 1, 1e4], y), Parameters(), run) is not None
    assert not rounds
    assert "column 3 spans" in advice[0]


def test_a_fit_that_time_ends_far_from_its_optimum_names_a_sample_that_needs_less_work():
    X, y = make_classification(9000, 6, flip_y=0.3, random_state=0)
    with pytest.warns(ConvergenceWarning, match="fewer rows is usually better") as caught:
        stopped = SVC(C=10, max_time=1, callback=lambda _: time.sleep(1)).fit(X, y)
    rows = int(re.search(r"--sample (\d+)", str(caught[0].message))[1])
    whole = SVC(C=10).fit(X[:rows], y[:rows])
    allowed, needed = (
        sum(it.entries for it in m.model_.solution.history) for m in (stopped, whole)
    )
    assert allowed / 30 < needed < allowed
