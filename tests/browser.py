"""Headless Chromium, found on PATH, with its own traffic switched off."""

import shutil
from contextlib import contextmanager

import pytest

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Markup that would run, or make an element, if a page took it for more than text.
LABELS = ["<script>window.ran = 1</script>", '"><img src=x onerror="window.ran = 1">', "a & b"]


@contextmanager
def browser_page():
    """Yields a page, and fails at the end if its console has an error."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    api = pytest.importorskip("playwright.sync_api")
    errors = []
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        try:
            page = browser.new_page(viewport={"width": 1280, "height": 720})
            page.on("console", lambda it: errors.append(it.text) if it.type == "error" else None)
            page.on("pageerror", lambda error: errors.append(str(error)))
            yield page
        finally:
            browser.close()
    assert errors == [], errors


def assert_labels_are_text(page, where):
    assert sorted(page.locator(f"{where} td:first-child").all_text_contents()) == sorted(LABELS)
    assert page.locator(f"{where} :is(script, img)").count() == 0
    assert page.evaluate("window.ran") is None
