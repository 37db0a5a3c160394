"""The manual's shell snippets and the demo, in a real shell and an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def shell(folder, *arguments):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path}
    ended = subprocess.run(
        ["sh", "-e", *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.mark.parametrize("page", ["command-line.md", "ingest.md"])
def test_a_pages_snippets_run_top_to_bottom(tmp_path, page):
    snippets = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)
    assert "rows" in shell(tmp_path, "-c", "".join(snippets))


def test_the_demo_reads_digits_and_can_be_run_twice(tmp_path):
    for _ in range(2):
        out = shell(tmp_path, ROOT / "examples" / "demo.sh", "a folder")
        assert float(re.search(r"^accuracy +(\S+)", out, re.M)[1]) > 0.98
