"""Real fits on real clusters, as the scheduler's page, metrics and spans show them."""

import asyncio
import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.request import urlopen

import dask
import numpy as np
import pytest
from dask.utils import key_split
from distributed import Client, get_task_stream
from prometheus_client.parser import text_string_to_metric_families
from sklearn.exceptions import ConvergenceWarning

from dsvm import SVC, InputError, ingest
from dsvm.cli.main import main
from dsvm.inputs.sources import open_source
from dsvm.model.parameters import Parameters
from dsvm.stores.location import Location
from dsvm.training.train import Run, train
from dsvm.tuning import trials
from dsvm.tuning.search import Search, tune
from tests.browser import LABELS, assert_labels_are_text, browser_page
from tests.cluster.test_page import set_quiet_seconds
from tests.clusters import outside, start, until
from tests.runtime.scripted import planned

IN_PROCESS = {"processes": False, "protocol": "tcp://"}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6000, 6))
Y = np.array(LABELS)[(X[:, :3] + 0.3 * RANDOM.normal(size=(len(X), 3))).argmax(axis=1)]


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """It knows nothing of dsvm yet."""
    with outside(tmp_path_factory.mktemp("foreign")) as client:
        client.add_worker()
        yield client


def get(url):
    with urlopen(url) as response:
        return response.read().decode()


def newest_state(client):
    return re.search(r'id="state"[^>]*>(\w+)', get(f"{client.site}/dsvm"))[1]


@pytest.mark.slow
@pytest.mark.usefixtures("many_rounds")
def test_the_page_follows_a_fit_in_a_browser(foreign):
    turns = threading.Semaphore(0)
    model = SVC(C=10, client=foreign, callback=lambda record: turns.acquire(timeout=60))
    with browser_page() as page, ThreadPoolExecutor() as pool:
        fitting = pool.submit(model.fit, X, Y)
        try:
            until(lambda: 'href="dsvm"' in get(f"{foreign.site}/status") or fitting.done())
            page.goto(f"{foreign.site}/dsvm")
            for points in (1, 2):
                page.wait_for_function(f"document.querySelectorAll('#gap circle').length=={points}")
                assert page.inner_text("#state") == "running"
                assert "Working" in page.inner_text("#activity")
                turns.release()
        finally:
            turns.release(1000)
        fitting.result()
        page.wait_for_selector("#state.converged")
        for curve in ("#gap", "#objective", "#support .c1", "#swaps .c1"):
            assert page.locator(f"{curve} circle").count() == model.n_iter_
        assert "6,000" in page.inner_text("#workers")
        assert "3 of 3 within tol" in page.inner_text("#problems h2")
        assert_labels_are_text(page, "#problems")
        assert page.locator(".navbar a[href=status]").count() == 1


def test_metrics_agree_with_the_model(foreign):
    model = SVC(client=foreign).fit(X, Y)
    fit = re.search(r"<h1>Fit (\w+)", get(f"{foreign.site}/dsvm"))[1]
    families = text_string_to_metric_families(get(f"{foreign.site}/metrics"))
    samples = [it for family in families for it in family.samples if it.labels.get("fit") == fit]
    values = {it.name: it.value for it in samples}
    assert values["dsvm_gap"] == model.kkt_gap_
    assert values["dsvm_round"] == model.n_iter_
    assert values["dsvm_objective"] == pytest.approx(model.objective_.sum())
    assert values["dsvm_worker_rows"] == len(X)
    assert values["dsvm_kernel_entries_total"] == sum(it.entries for it in model.history_)
    assert [it.labels["state"] for it in samples if it.name == "dsvm_state"] == ["converged"]
    assert {it.labels["problem"] for it in samples if "problem" in it.labels} == set(LABELS)


@pytest.mark.parametrize("large", [False, True])
def test_a_search_is_one_job_with_its_candidates(foreign, monkeypatch, caplog, large):
    def look(rows, done, total):
        until(lambda: f" of {total} fits on 200 rows" in get(f"{foreign.site}/dsvm"))
        pages.append(get(f"{foreign.site}/dsvm"))

    if large:
        monkeypatch.setattr(trials, "ALONE_ROWS", 0)
    pages, source = [], open_source(X[:200], X[:200, 0] > 0)
    search = Search({"C": [0.001, 10], "gamma": [0.1]}, "accuracy", folds=2, progress=look)
    with caplog.at_level("INFO", "dsvm"):
        findings, _ = tune(source, Parameters(), Run(foreign), search)
    assert "Stage 1 of 1" in pages[0]
    assert ("Scoring C = 0.001, gamma = 0.1 on 200 rows." in caplog.text) == large
    last = get(f"{foreign.site}/dsvm")
    assert re.search(r'id="search-state"[^>]*>ended', last)
    listed = re.findall(r"<td>(C = [^<]*)</td><td>200</td>\s*<td>([^<]*)</td><td>2 of 2", last)
    assert listed == [(str(it.candidate), f"{it.score:.4g}") for it in findings.trials]
    assert re.search(r"<tbody>\s*<tr>.*\s*<td>search of 2 ", last.partition('id="recent"')[2])


def test_tasks_span_and_fine_metrics_are_named(foreign, tmp_path):
    ingest(X, tmp_path / "train.zarr", target=Y)
    with get_task_stream(foreign) as stream:
        SVC(client=foreign).fit(tmp_path / "train.zarr").predict(tmp_path / "train.zarr")
    names = {key_split(it["key"]) for it in stream.data}
    assert {f"dsvm-{it}" for it in ("survey", "scan", "round", "certify", "predict")} <= names

    def activities(dask_scheduler):
        span = dask_scheduler.extensions["spans"].spans_search_by_name["dsvm fit",][-1]
        return [(key[1], key[2]) for key in span.cumulative_worker_metrics if key[0] == "execute"]

    def seen():  # they come with heartbeats
        pairs = set(foreign.run_on_scheduler(activities))
        tasks, kinds = {task for task, _ in pairs}, {kind for _, kind in pairs}
        return tasks >= {"dsvm-scan", "dsvm-round", "dsvm-certify"} and kinds >= {
            "read",
            "kernel",
            "solve",
        }

    until(seen, 10)


@pytest.mark.parametrize(
    ("error", "state", "shown"),
    [
        (InputError("row <5> is odd"), "failed", "row &lt;5&gt; is odd"),
        (ValueError("secret=hunter2"), "failed", "ValueError"),
        (KeyboardInterrupt(), "interrupted", "interrupted"),
    ],
)
def test_a_fit_that_raises_is_shown_so_without_foreign_messages(foreign, error, state, shown):
    def fail(record):
        raise error

    with pytest.raises(type(error)):
        SVC(client=foreign, callback=fail).fit(X[:300], Y[:300])
    assert newest_state(foreign) == state
    assert shown in get(f"{foreign.site}/dsvm")
    assert "hunter2" not in get(f"{foreign.site}/dsvm")


@pytest.mark.usefixtures("many_rounds")
def test_a_fit_cut_short_is_not_shown_as_converged(foreign):
    with pytest.warns(ConvergenceWarning):
        SVC(client=foreign, max_iter=1).fit(X, Y)
    assert newest_state(foreign) == "stopped"


def page_text(client):
    return " ".join(re.sub(r"<[^>]*>", "", get(f"{client.site}/dsvm")).split())


@pytest.mark.usefixtures("many_rounds")
def test_the_page_says_which_limit_was_reached_and_what_was_written(foreign, tmp_path):
    ingest(X, tmp_path / "data", target=Y)
    where = "--scheduler", foreign.scheduler.address
    with pytest.raises(SystemExit):
        main(["train", str(tmp_path / "data"), str(tmp_path / "early"), "--max-iter", "1", *where])
    text = page_text(foreign)
    assert "It reached max_iter before the fit had converged." in text
    assert "The model was written to early. No checkpoint was written." in text


@pytest.mark.usefixtures("many_rounds")
def test_a_resumed_fit_lists_only_its_own_workers(foreign, tmp_path):
    def look(status):
        until(lambda: "Resumed from" in page_text(foreign))
        seen.append(page_text(foreign))

    source, seen = open_source(X, Y), []
    run = Run(checkpoint=Location(tmp_path), max_rounds=1)
    train(source, Parameters(), run)
    train(source, Parameters(), replace(run, client=foreign, watcher=look))
    assert "Workers 1 " in seen[0]
    assert "gone" not in seen[0]


@pytest.mark.slow
def test_a_long_certificate_is_seen_to_move(foreign, tmp_path):
    slowly, told = tmp_path / "slowly", []

    def kernel(A, B):
        time.sleep(2.0 * slowly.exists())  # it uses no CPU
        return A @ B.T

    def note(status):
        told.append(page_text(foreign))

    source, parameters = (
        open_source(X[:3072], np.arange(3072) % 2),
        Parameters(kernel=kernel, C=0.01),
    )
    run = Run(client=foreign, checkpoint=Location(tmp_path / "kept"), watcher=note)
    with planned(first_rows=2800):
        train(source, parameters, replace(run, max_rounds=1))
    del told[:]
    foreign.run_on_scheduler(set_quiet_seconds, 10)
    slowly.touch()
    try:
        with planned(chunk_rows=3072):
            train(source, parameters, replace(run, max_rounds=0))
    finally:
        foreign.run_on_scheduler(set_quiet_seconds, 60)
    assert sum("Slow, not stuck" in it for it in told) >= 2
    assert not any("may be stuck" in it for it in told)


@pytest.mark.slow
def test_a_fit_whose_client_is_killed_is_shown_as_abandoned(foreign):
    script = (
        "import sys, time, numpy, distributed, dsvm\n"
        "def hang(record): print('round', flush=True); time.sleep(600)\n"
        "client = distributed.Client(sys.argv[1])\n"
        "dsvm.SVC(client=client, callback=hang).fit(numpy.eye(4), [0, 0, 1, 1])"
    )
    command = [sys.executable, "-c", script, foreign.scheduler.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"round\n"
            until(lambda: "<td>1</td>" in get(f"{foreign.site}/dsvm"))
            until(lambda: newest_state(foreign) == "running")
        finally:
            process.kill()
    until(lambda: newest_state(foreign) == "abandoned")


def test_a_long_task_is_shown_while_no_round_ends(foreign, tmp_path):
    gate = tmp_path / "gate"

    def kernel(A, B):
        from distributed.utils import thread_state

        task = getattr(thread_state, "key", "")
        while task and task[0].startswith("dsvm-round") and not gate.exists():
            time.sleep(0.05)
        return A @ B.T

    with ThreadPoolExecutor() as pool:
        fitting = pool.submit(SVC(kernel=kernel, client=foreign).fit, X[:200], X[:200, 0] > 0)
        try:
            until(lambda: re.search(r">optimise, [\d.]+ s", get(f"{foreign.site}/dsvm")), 30)
            assert re.search(r"finished in it: [1-9]", get(f"{foreign.site}/dsvm"))
        finally:
            gate.touch()
        fitting.result()


def test_training_waits_for_no_monitor_that_hangs_or_fails(caplog):
    async def hang(**_):
        calls.append(1)
        await asyncio.sleep(600)

    def refuse(**_):
        raise ImportError("no dsvm here")

    calls = []
    with start(workers=1, **IN_PROCESS) as client:
        handlers = client.cluster.scheduler.handlers
        register, handlers["register_scheduler_plugin"] = (
            handlers["register_scheduler_plugin"],
            refuse,
        )
        assert SVC(client=client).fit(X[:300], Y[:300]).converged_
        assert caplog.text.count("cannot show this fit") == 1

        handlers["register_scheduler_plugin"] = register
        with Client(client.cluster, set_as_default=False) as second:
            SVC(client=second).fit(X[:300], Y[:300])
            handlers["dsvm_news"] = hang
            assert SVC(client=second).fit(X, Y).converged_
            assert calls == [1]


@pytest.mark.slow
def test_an_adaptive_cluster_keeps_a_fits_workers_and_then_lets_them_go():
    def adapt(record):
        if record.number == 1:
            until(lambda: "dsvm" in plugins and plugins["dsvm"].board.running())
            client.cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=2)
            time.sleep(1.5)  # many of the cluster's looks at its idle workers
            counts.append(len(workers))

    counts = []
    with start(workers=2, **IN_PROCESS) as client:
        workers, plugins = client.cluster.scheduler.workers, client.cluster.scheduler.plugins
        model = SVC(client=client, callback=adapt).fit(X, Y)
        assert counts == [2]
        assert model.history_[-1].lost_workers == 0
        until(lambda: not workers)
        assert SVC(client=client, max_time=60).fit(X[:300], Y[:300]).converged_  # and gets one back


@pytest.mark.usefixtures("many_rounds")
@pytest.mark.slow
def test_a_busy_fit_makes_an_adaptive_cluster_grow():
    def slow_kernel(A, B):
        time.sleep(0.1)
        return A @ B.T

    def stop_once_grown(record):
        if len(record.workers) > 1:
            raise StopIteration

    with start(workers=1, **IN_PROCESS) as client:
        client.cluster.adapt(minimum=1, maximum=2, interval="100ms", target_duration="500ms")
        model = SVC(kernel=slow_kernel, client=client, callback=stop_once_grown)
        with pytest.raises(StopIteration):
            model.fit(X[:3000], X[:3000, 0] + X[:3000, 1] ** 2 > 1)


def test_autoscalers_that_ask_by_method_or_by_http_see_a_fits_demand():
    """The first is Dask Gateway's way, and the second the Kubernetes operator's."""

    def by_method(dask_scheduler):
        return dask_scheduler.adaptive_target(target_duration=5)

    def targets():
        port = client.cluster.scheduler.http_server.port
        with urlopen(f"http://127.0.0.1:{port}/api/v1/adaptive_target") as answer:
            return client.run_on_scheduler(by_method), json.load(answer)["workers"]

    routes = {"distributed.scheduler.http.routes": ["distributed.http.scheduler.api"]}
    with (
        dask.config.set(routes),
        start(workers=0, **IN_PROCESS) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        assert targets() == (0, 0)
        fit = thread.submit(SVC(client=client).fit, X[:300], Y[:300])
        try:
            until(lambda: targets() == (1, 1))
        finally:
            client.cluster.scale(1)
        assert fit.result().converged_
