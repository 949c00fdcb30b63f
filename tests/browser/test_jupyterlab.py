"""A study in JupyterLab, with its cells run in order and out of it."""

import json
import os
import subprocess
import sys
import time

import nbformat
import pytest

from gpulab.batch.notebooks import studies

MAGIC = "%load_ext gpulab\n%gpulab --device cpu --name '<i>mine</i>' --budget 0.05 sum(range(10_000))"


@pytest.fixture
def lab(browser, variables, tmp_path):
    """The address of a server on loopback, with no settings but its own. It serves `tmp_path`."""
    pytest.importorskip("jupyterlab", reason="not run: needs JupyterLab")
    home = tmp_path / ".jupyter"
    folders = {f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = ["--no-browser", "--ip=127.0.0.1", "--expose-app-in-browser", "--LabApp.news_url="]
    options += ["--LabApp.extension_manager=readonly", *["--allow-root"] * (os.geteuid() == 0)]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=variables | folders
    ) as server:
        try:
            # The server writes this page once it has described itself in the JSON file.
            while not list(home.glob("jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.1)
            about = json.loads(next(home.glob("jpserver-*.json")).read_text())
            yield f"{about['url']}lab/tree/{{}}?token={about['token']}"
        finally:
            server.terminate()


def test_a_study_runs_reruns_and_takes_the_magic(lab, page, tmp_path):
    notebook = nbformat.read(studies()["timers"], as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(MAGIC))
    nbformat.write(notebook, tmp_path / "timers.ipynb")
    page.set_viewport_size({"width": 1200, "height": 9000})  # JupyterLab draws only the cells in view.
    page.set_default_timeout(180_000)
    page.goto(lab.format("timers.ipynb"))
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'", polling=200
    )

    def cell(source):
        return page.locator(".jp-CodeCell", has=page.locator(".cm-content", has_text=source))

    def command(name):
        page.evaluate("async name => { await jupyterapp.commands.execute(name) }", f"notebook:{name}")

    def run(source):
        cell(source).locator(".cm-content").click()
        command("run-cell")
        return cell(source).locator(".jp-OutputArea")

    command("run-all-cells")
    cell("%gpulab").locator(".jp-OutputArea").get_by_text("<i>mine</i> takes").wait_for()
    assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_inner_texts() == []
    assert cell("study.reading_figure()").locator("img").count() == 1

    run("study = Study")
    run("study.record()").get_by_text("study.run()` first").last.wait_for()
    run("study.run()")
    run("study.record()").get_by_text("gpulab's GPU time is within").wait_for()
    run("%gpulab").get_by_text("<i>mine</i> takes").wait_for()
