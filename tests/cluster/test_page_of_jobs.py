"""What /dsvm shows in a browser of a search, of a fit's start, and of its calibration."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urljoin
from urllib.request import urlopen

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import dsvm
from dsvm.cli.main import main
from dsvm.cluster.dashboard.searches import Entry, Leaderboard
from dsvm.cluster.monitor import page_link, watching_search
from tests.browser import browser_page
from tests.cluster.test_page import set_quiet_seconds
from tests.clusters import outside, until
from tests.estimators.helpers import blobs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("many_rounds")]

X, y = blobs(6000, classes=3)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with outside(tmp_path_factory.mktemp("site")) as client, browser_page() as page:
        client.add_worker()
        client.add_worker()
        client.wait_for_workers(2, timeout=90)
        link = page_link(client)
        page.goto(link)

        def shows(where, text, seconds=40):
            page.locator(where, has_text=text).first.wait_for(timeout=1000 * seconds)

        def metrics():
            with urlopen(f"{client.site}/metrics") as answer:
                return answer.read().decode()

        yield SimpleNamespace(client=client, page=page, shows=shows, link=link, metrics=metrics)


@contextmanager
def beside(function, *arguments, finally_):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(function, *arguments)
        try:
            yield running
        finally:
            finally_()


def gated(folder):
    """A kernel with which a worker waits, at C = 10, for as long as the file exists."""
    stop, here = folder / "stop", os.getpid()

    def kernel(A, B):
        import inspect

        while os.getpid() != here and stop.exists():
            frames = (it.frame.f_locals for it in inspect.stack(0))
            if next((it["candidate"].C for it in frames if "candidate" in it), 0) < 10:
                break
            time.sleep(0.1)
        return (A @ B.T / 4 + 1) ** 2

    stop.touch()
    return kernel, stop


def test_a_search_shows_fits_as_they_run_and_end_and_what_its_workers_do(site, tmp_path):
    kernel, stop = gated(tmp_path)
    search = dsvm.SearchCV(dsvm.SVC(kernel=kernel), {"C": [0.01, 0.1, 1, 10]}, client=site.client)
    workers, left = site.client.processes[1:], "#search-tiles .card:has-text('Time left') dd"
    with beside(search.fit, X, y, finally_=stop.unlink) as running:
        site.shows("#candidates tr:has-text('C = 10')", "running, ")
        site.shows("#candidates tr:has-text('C = 0.1')", "2 of 3")  # though no task has ended
        site.shows("#search-activity", "Stage 1 of 2: 6 of 12 fits on ")
        site.shows("#search-activity", "about 12 fits on 6,000 rows")
        site.shows(left, " s")
        site.shows("#workers", "fit, ")
        for worker in workers:
            worker.send_signal(signal.SIGSTOP)
        try:
            site.shows("#search-activity .worrying", "No sign of 2 workers")
            site.shows(left, "unknown", 3)
            text = site.metrics()
            assert re.search(r'dsvm_search_state\{search="\w+",state="running"\} 1', text)
            assert float(re.search(r"dsvm_search_idle_seconds\{.*\} (.*)", text)[1]) > 3
            workers[0].kill()
            site.shows("#search-activity .worrying", "Lost the worker")
        finally:
            workers[1].send_signal(signal.SIGCONT)
            site.client.add_worker()
    running.result()
    site.shows("#search-state", "ended")
    site.shows("#search-activity", "The best is C = ")


def test_a_search_says_that_its_time_ran_out_and_that_it_resumed(site, tmp_path):
    def slow(A, B):
        time.sleep(0.05)
        return A @ B.T

    def search(**limit):
        model = dsvm.SVC(kernel=slow, checkpoint=tmp_path / "kept", **limit)
        return dsvm.SearchCV(model, {"C": np.logspace(-3, -1, 60)}, client=site.client)

    dsvm.SearchCV(dsvm.SVC(kernel=slow), {"C": [1]}, client=site.client).fit(
        X[:150], y[:150] > 0
    )  # loads the code
    with pytest.warns(UserWarning, match="time limit"):
        best = search(max_time=12).fit(X[:150], y[:150] > 0).best_estimator_
    site.shows("#search-state", "stopped")
    site.shows("#search-activity", "reached its time limit. The best so far")
    site.shows("#search-activity", "Not tried, of 60 candidates: C = ")
    # The report takes no Python kernel, so another model gets this search's record.
    model = dsvm.SVC().fit(X[:150], y[:150] > 0)
    model.model_ = replace(model.model_, validation=best.model_.validation)
    model.save(tmp_path / "model")
    with pytest.raises(SystemExit):
        main(["report", str(tmp_path / "model"), str(tmp_path / "report.html")])
    assert "Not tried, of 60 candidates: C = " in (tmp_path / "report.html").read_text()

    interrupt = threading.Timer(4, signal.raise_signal, [signal.SIGINT])
    interrupt.start()
    with pytest.raises(KeyboardInterrupt):
        search().fit(X[:150], y[:150] > 0)
    site.shows("#search-activity", "It was interrupted after")
    site.shows("#search-activity", "Resumed: an earlier run left")


def test_a_selected_row_stays_whole_while_the_rows_change_places(site):
    def tell(*scores):
        entries = [Entry(f"C = {it}", 100, it / 10, 3) for it in scores]
        send(replace(table, entries=tuple(entries), candidates=len(entries)))
        site.shows("#candidates tbody tr:first-child", f"C = {max(scores)}")

    table = Leaderboard("0rdered0", fits=9, folds=3, stages=[(100, 3)], stage=1)
    with watching_search(site.client, table) as send:
        tell(5, 3, 1)
        site.page.evaluate(
            "getSelection().selectAllChildren(document.querySelector('#candidates td'))"
        )
        tell(9, 7, 5, 1)
        rows = site.page.locator("#candidates tbody tr").all_inner_texts()
        assert [it.split()[2:5:2] for it in rows] == [[it, f"0.{it}"] for it in "9751"]
        assert site.page.evaluate("getSelection().toString()") == "C = 5"
        site.page.evaluate("getSelection().empty()")


def test_a_fit_is_listed_while_its_store_does_not_answer(site, tmp_path):
    stop, here = tmp_path / "stop", os.getpid()

    def stalling(block):
        from distributed.utils import thread_state

        while os.getpid() != here and stop.exists() and "survey" in str(thread_state.key):
            time.sleep(0.1)
        return block

    stop.touch()
    rows = da.from_array(X[:400]).map_blocks(stalling, meta=X[:0])
    site.client.run_on_scheduler(set_quiet_seconds, 7)  # longer than a client's heartbeat
    try:
        with beside(dsvm.SVC(client=site.client).fit, rows, y[:400], finally_=stop.unlink) as fit:
            site.shows("h1", "Array → SVC running")
            site.shows("#activity", "Surveying the data")
            site.shows("#activity .worrying", "its tasks use no CPU")
        fit.result()
    finally:
        site.client.run_on_scheduler(set_quiet_seconds, 60)
    site.page.goto(f"{site.link}?fit=<b>nothing")
    site.shows("#fits", "This scheduler has no job <b>nothing.")
    assert site.page.locator("#state").count() == 0
    site.page.goto(site.link)


def test_calibration_is_part_of_the_fit_and_the_reader_keeps_their_place(site):
    turn = threading.Semaphore(0)
    names = np.array([f"{'a very long name of a class, ' * 2}number {at}" for at in range(3)])
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=pd.Categorical(np.arange(len(X)) % 3))
    page, left = site.page, "#tiles .card:has-text('Time left') dd"

    def hold(record):
        if record.number == 1 or record.certified:
            turn.acquire(timeout=90)

    model = dsvm.SVC(C=10, probability=True, client=site.client, callback=hold)
    with beside(model.fit, frame, names[y], finally_=lambda: turn.release(99)) as running:
        site.shows("#activity", "5 features, 7 coded features. Calibration follows")
        site.shows("#problems", "number 2")
        jobs = page.locator("#recent tbody tr").count()
        assert page.evaluate("""[...document.querySelectorAll('#problems, #problems td')]
            .every(it => it.scrollWidth <= it.clientWidth)""")

        page.set_viewport_size({"width": 420, "height": 720})
        page.evaluate("""workers.scrollLeft = 60;
            getSelection().selectAllChildren(document.querySelector('#workers td'))""")
        selected, clock = page.evaluate("getSelection().toString()"), page.inner_text("#tiles")
        until(lambda: page.inner_text("#tiles") != clock)
        assert page.evaluate("[workers.scrollLeft, getSelection().toString()]") == [60, selected]
        assert selected.startswith("tcp://")
        page.set_viewport_size({"width": 1280, "height": 720})

        site.client.run_on_scheduler(set_quiet_seconds, 0)
        site.shows(left, "unknown")
        assert "dsvm_remaining_seconds{" not in site.metrics()
        site.client.run_on_scheduler(set_quiet_seconds, 60)

        turn.release()
        site.shows("#problems h2", "3 of 3 within tol")
        assert re.fullmatch(r"[\d.]+ s", page.inner_text(left))
        assert page.inner_text(left) != "0.0 s"
        turn.release()
        site.shows("#calibration", "Calibrating its probabilities on folds: round 1")
        assert page.locator("#problems tr").count() == 3
        assert page.locator("#recent tbody tr").count() == jobs
    running.result()
    site.shows("#state", "converged")


def test_a_resumed_fit_has_its_curves_at_once_and_counts_a_frozen_worker(
    site, tmp_path, monkeypatch
):
    monkeypatch.setattr("dsvm.cluster.roster.SILENCE_SECONDS", 4.0)
    site.client.wait_for_workers(2, timeout=90)
    stop, here, frozen = tmp_path / "stop", os.getpid(), site.client.processes[-1]

    def kernel(A, B):
        while os.getpid() != here and stop.exists():
            time.sleep(0.1)
        return np.tanh(A @ B.T / 40)

    model = dsvm.SVC(kernel=kernel, client=site.client, checkpoint=tmp_path / "kept", tol=1e-6)
    with pytest.warns(UserWarning, match="max_iter"):
        model.set_params(max_iter=2).fit(X, y > 0)
    stop.touch()
    with beside(model.set_params(max_iter=-1).fit, X, y > 0, finally_=stop.unlink) as running:
        site.shows("#checkpoint", "Resumed from a checkpoint")
        assert site.page.inner_text("#state") == "running"
        assert site.page.locator("#gap circle").count() == 2
        frozen.send_signal(signal.SIGSTOP)
        try:
            site.shows("#tiles .card:has-text('Lost workers') dd", "1", 15)
        finally:
            frozen.send_signal(signal.SIGCONT)
    running.result()


def test_a_status_tab_of_an_earlier_run_puts_nothing_in_the_terminal(site, tmp_path):
    script = (
        "import sys, dsvm.cluster.connect as it\n"
        "it.DASHBOARD_PORT = int(sys.argv[1])\n"
        "with it.connect(1) as client: print(client.dashboard_link, flush=True); input()"
    )

    def run(port):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([sys.executable, "-c", script, port], text=True, **pipes)
        return process, process.stdout.readline().strip()

    first, link = run("0")
    tab = site.page.context.browser.new_page()
    with tab.expect_websocket():
        tab.goto(urljoin(link, "status"))
    tab.wait_for_timeout(2000)
    first.communicate("\n")
    second, _ = run(re.search(r":(\d+)/", link)[1])
    with tab.expect_websocket(timeout=60_000):
        pass
    tab.wait_for_timeout(4000)
    assert second.communicate("\n")[1] == ""
    tab.close()
