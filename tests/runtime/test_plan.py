import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsvm
from dsvm.budget import usable
from dsvm.estimators import arguments
from dsvm.inputs.sources import open_source
from dsvm.kernels.functions import Traits
from dsvm.runtime.plan import Profile, Resources
from dsvm.runtime.planning import make_plan, reading_rows
from dsvm.sizes import parse_bytes
from dsvm.solver.problem import Batch
from dsvm.solver.thresholds import Thresholds, thresholds_for
from dsvm.source import Shape
from tests.problems import small_classes
from tests.runtime.scripted import assert_optimal, rings, surveyed_plan
from tests.runtime.test_passes import assert_certified


@settings(derandomize=True, deadline=None, database=None)
@given(
    rows=st.integers(1, 10**9),
    columns=st.integers(1, 5000),
    problems=st.integers(1, 2000),
    budget=st.integers(10**6, 10**11),
    workers=st.integers(1, 1000),
    threads=st.integers(1, 64),
)
def test_a_plan_fits_its_budget_or_names_one_that_does(
    rows, columns, problems, budget, workers, threads
):
    shape = Shape(rows, columns, False, 4 * columns, 1000, 8000 * columns, False)
    profile = Profile(
        columns,
        False,
        columns,
        4 * columns,
        5 * columns,
        8 * columns,
        Traits(costly=True),
        Thresholds(),
    )
    try:
        plan = make_plan(
            shape, profile, problems, Resources(budget, workers, threads, workers == 1)
        )
    except dsvm.InputError as error:
        budget = parse_bytes(re.search(r"will do is (\S+B)", str(error))[1])
        plan = make_plan(
            shape, profile, problems, Resources(budget, workers, threads, workers == 1)
        )
    shares = [value for name, value in vars(plan).items() if name.endswith("_bytes")]
    assert min(shares) >= 0
    assert sum(shares) <= usable(budget)


@pytest.mark.parametrize("threads", [1, 16])
def test_the_plan_for_a_thousand_workers_and_a_hundred_million_rows_fits(threads):
    shape = Shape(10**8, 54, False, 432, 10_000, 10**7, False)
    profile = Profile(
        54, True, 12, 152, 486, 144, (local := Traits(local=True)), thresholds_for(local)
    )
    budget = 4_000_000_000
    plan, few = (
        make_plan(shape, profile, 1, Resources(budget, it, threads, False)) for it in (1000, 10)
    )
    assert sum(value for name, value in vars(plan).items() if name.endswith("_bytes")) <= usable(
        budget
    )
    assert plan.resident_share == 1
    batch = Batch(*np.array([[[1.0]], [[0]], [[1]]]), np.zeros(1))
    assert (
        plan.scope(batch, False, [threads] * 1000).working_set_rows
        >= 10**8
        > plan.working_rows
        > 10**6
    )
    assert plan.message_rows == few.message_rows > 100_000


def plan_of(rows, columns, problems=1, stored_rows=1000, budget=700_000_000):
    shape = Shape(rows, columns, False, 4 * columns, stored_rows, 4_000_000, False)
    profile = Profile(
        columns, False, columns, 4 * columns, 5 * columns, 8 * columns, Traits(), Thresholds()
    )
    return make_plan(shape, profile, problems, Resources(budget, 2, 1, False))


def test_the_working_sets_of_streamed_wide_rows_get_a_good_part_of_the_budget():
    plan = plan_of(10**6, 1024, problems=20)
    assert plan.problems == 20
    assert plan.pool_rows * plan.profile.row_bytes > 0.25 * usable(700_000_000)


def test_the_working_set_gives_way_if_all_chunks_can_then_stay():
    streamed, resident = plan_of(10**7, 100), plan_of(400_000, 100)
    assert streamed.resident_share < resident.resident_share == 1
    assert 20_000 < resident.working_rows < streamed.working_rows


@pytest.mark.parametrize("stored_rows", [64, 1000, 4096, 8192])
def test_chunks_are_whole_stored_chunks_or_even_parts_of_one(stored_rows):
    rows = plan_of(1_000_003, 768, stored_rows=stored_rows).chunk_rows
    assert rows % stored_rows == 0 or stored_rows % rows == 0


@pytest.mark.parametrize("size", ["2GB", "2 gb", "2G", 2e9, 2_000_000_000, " 2000MB "])
def test_sizes_are_read_as_people_type_them(size):
    assert parse_bytes(size) == 2_000_000_000


@pytest.mark.parametrize("size", ["", "much", "1.2.3GB", "0", "-1GB", "2XB"])
def test_other_sizes_are_refused(size):
    with pytest.raises(dsvm.InputError, match="not a size"):
        parse_bytes(size)


def test_the_smallest_budget_that_a_refusal_names_trains():
    X, y = rings(2000)
    with pytest.raises(dsvm.InputError, match="too small") as refusal:
        dsvm.SVC(memory="1MB").fit(X, y)
    least = re.search(r"will do is (\S+B)", str(refusal.value))[1]
    assert_optimal(dsvm.SVC(gamma=0.5, memory=least).fit(X, y), X, y)


def dsvm_plan(model, store):
    return surveyed_plan(open_source(store), model.model_.parameters, arguments.run_of(model))


def traced(model, X, y, store):
    """The peak of a fit from a store."""
    dsvm.ingest(X, store, target=y)
    model.fit(X[:3000], y[:3000])  # compiling is the interpreter's share
    tracemalloc.start()
    try:
        model.fit(store)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "classes"), [("rbf", 2), ("laplacian", 2), ("linear", 3)])
def test_the_arrays_of_full_working_sets_stay_within_the_budget(kernel, classes, tmp_path):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((6000, 600)), random.integers(0, classes, 6000)
    model = dsvm.SVC(kernel=kernel, C=0.001, memory="160MB", max_iter=2)
    peak = traced(model, X, y, tmp_path / "data")
    assert len(model.support_) > dsvm_plan(model, tmp_path / "data").working_rows
    assert peak <= usable(160_000_000)


@pytest.mark.slow
@pytest.mark.parametrize(("multiclass", "classes", "rows"), [("ovo", 60, 60), ("ovr", 300, 15)])
def test_the_arrays_of_many_classes_stay_within_the_budget(multiclass, classes, rows, tmp_path):
    problem = small_classes(classes, rows)
    model = dsvm.SVC(**problem.params | {"multiclass": multiclass, "memory": "160MB"})
    assert traced(model, problem.X, problem.y, tmp_path / "data") <= usable(160_000_000)
    assert model.converged_


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.slow
def test_the_arrays_of_a_streamed_fit_stay_within_the_budget(kernel, tmp_path):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((400_000, 50), np.float32), random.random(400_000) < 0.5
    X[y, :4] += 5
    model = dsvm.SVC(kernel=kernel, gamma=0.005, memory="200MB")
    assert traced(model, X, y, tmp_path / "data") <= usable(200_000_000) < X.nbytes
    (assert_certified if kernel == "linear" else assert_optimal)(model, X, y)


def test_the_survey_of_very_wide_rows_keeps_the_budget_or_is_refused():
    shape = Shape(10**6, 10**6, False, 4 * 10**6, 10**4, 8 * 10**7, False)
    assert reading_rows(shape, Resources(10**9, 2, 1, False)) * 20 * 10**6 < usable(10**9) / 2
    with pytest.raises(dsvm.InputError, match="too small to read"):
        reading_rows(replace(shape, read_bytes=10**9), Resources(10**9, 2, 1, False))


def test_a_long_survey_says_how_far_it_is(monkeypatch, caplog):
    monkeypatch.setattr("dsvm.runtime.coordinator.job.PROGRESS_SECONDS", 0)
    monkeypatch.setattr("dsvm.runtime.coordinator.job.TASK_SECONDS", 0)
    caplog.set_level("INFO", "dsvm")
    X, y = rings(40_000, noise=0.1)
    dsvm.SVC(memory="40MB", tol=1).fit(X, y)
    assert re.search(r"Read 1 of \d+ chunks", caplog.text)
