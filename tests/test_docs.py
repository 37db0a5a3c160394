"""The manual's snippets run, each page from the top in an empty folder, and its links hold."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPET = re.compile(r"^```(sh|python)\n(.*?)^```", re.M | re.S)


def shell(folder, *arguments):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path}
    ended = subprocess.run(
        ["sh", "-e", *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [it for it in PAGES if SNIPPET.search(it.read_text())], ids=lambda it: it.name
)
def test_a_pages_snippets_run(tmp_path, page):
    """Its Python snippets are one script, which runs in the place of the first of them."""
    snippets = SNIPPET.findall(page.read_text())
    (tmp_path / "page.py").write_text("".join(it for kind, it in snippets if kind == "python"))
    steps = dict.fromkeys(it if kind == "sh" else "python page.py\n" for kind, it in snippets)
    assert shell(tmp_path, "-c", "".join(steps) + "echo ran").endswith("ran\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


@pytest.mark.slow
def test_the_demo_reads_digits_and_can_be_run_twice(tmp_path):
    for _ in range(2):
        out = shell(tmp_path, ROOT / "examples" / "demo.sh", "a folder")
        assert float(re.search(r"^accuracy +(\S+)", out, re.M)[1]) > 0.98
