"""One browser on one outside scheduler, through all that can happen to a fit."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import numpy as np
import pytest

from dsvm import SVC, InputError
from dsvm.cluster.monitor import page_link
from tests.browser import browser_page
from tests.clusters import outside

X = np.random.default_rng(0).normal(size=(6000, 6))
Y = X[:, 0] + np.random.default_rng(1).normal(size=len(X)) > 0


def set_quiet_seconds(seconds):
    from dsvm.cluster.dashboard import activity

    activity.QUIET_SECONDS = seconds


@pytest.mark.slow
@pytest.mark.usefixtures("many_rounds")
def test_the_page_says_what_happens_until_the_cluster_closes(tmp_path):
    def shows(where, text, seconds=60):
        page.locator(where, has_text=text).wait_for(timeout=1000 * seconds)

    def fit(callback=None, checkpoint=tmp_path / "kept"):
        return SVC(C=10, client=client, checkpoint=checkpoint, callback=callback).fit(X, Y)

    def hold_then_interrupt(record):
        gate.wait(120)
        raise KeyboardInterrupt

    def fail(record):
        raise InputError("row <5> is odd")

    gate = threading.Event()
    with outside(tmp_path) as client, browser_page() as page, ThreadPoolExecutor(1) as pool:
        page.goto(page_link(client))
        assert page.locator(".navbar a[href=dsvm]").count() == 1
        shows("#fits", "Waiting for a worker")
        client.add_worker()
        client.add_worker()
        client.wait_for_workers(2, timeout=90)
        scheduler, worker, _ = client.processes

        fitting = pool.submit(fit, hold_then_interrupt)
        try:
            shows(".tiles .card:has-text('Time left') dd", " s")
            with urlopen(f"{client.site}/metrics") as metrics:
                assert b"dsvm_remaining_seconds{" in metrics.read()
            client.run_on_scheduler(set_quiet_seconds, 6)  # longer than a client's heartbeat
            shows("#activity .worrying", "It may be stuck: the coordinator sends no tasks")
            client.run_on_scheduler(set_quiet_seconds, 60)

            worker.send_signal(signal.SIGSTOP)
            shows("#activity .worrying", "No sign of the worker", 8)
            assert "%" not in page.inner_text("#workers tr:has-text('silent')")
            worker.kill()
            shows("#activity .worrying", "Lost the worker", 5)
            shows(".tiles .card:has-text('Lost workers') dd", "1", 1)
        finally:
            gate.set()
        assert isinstance(fitting.exception(), KeyboardInterrupt)
        shows("#state", "interrupted")
        shows("#checkpoint", "A checkpoint holds the work up to round 1.")
        shows(".tiles .card:has-text('Checkpoints') dd", "1")

        with pytest.raises(InputError):
            fit(fail, checkpoint=None)
        shows("#state", "failed")
        shows("#activity", "row <5> is odd")
        shows("#checkpoint", "No checkpoint was written.")

        assert fit().converged_
        scheduler.send_signal(signal.SIGINT)
        shows("#closed", "The cluster has closed.")
        scheduler.wait(30)
        shows("#state", "converged", 1)
        shows("#checkpoint", "Resumed from a checkpoint with the work up to round 1;", 1)
        assert page.is_hidden("#offline")
