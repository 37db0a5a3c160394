import os
import re
import subprocess

import pytest

from tests.deploy.sandbox import DEPLOY, PATH, assert_optimal, require, write_store

pytestmark = pytest.mark.slow


def test_a_fit_across_hosts_outlasts_a_cut_off_worker_and_admits_no_stranger(tmp_path):
    require("nft", "openssl")
    objective = write_store(tmp_path / "train.zarr", 20_000)
    command = ["timeout", "240", "bash", DEPLOY / "hosts.sh", "train.zarr", "model.zarr"]
    environment = {**os.environ, "PATH": PATH}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    print(result.stderr)
    assert result.returncode == 0
    assert "without a certificate is turned away" in result.stderr
    assert "with another certificate is turned away" in result.stderr
    assert re.search(r"Cut 10.77.0.3 off.*Lost the worker tls://10.77.0.3", result.stderr, re.S)
    history = assert_optimal(tmp_path / "model.zarr", objective).history_
    assert [len(history[at].workers) for at in (0, -1)] == [2, 1]
