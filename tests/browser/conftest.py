import os
import shutil

import pytest

from gpulab.resources import checkout


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="not run: needs Playwright")
    program = shutil.which("chromium")
    if not program:
        pytest.skip("not run: needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """A child's environment, with locks of its own so that it never waits for a real run."""
    return os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("tmp")), "PYTHONPATH": str(checkout() or "")}
