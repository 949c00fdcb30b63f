"""An executed notebook as one HTML file, with its code folded away."""

from pathlib import Path

import nbformat

from gpulab.batch.jobs import Job

TEMPLATES = Path(__file__).with_name("templates")
# Only what shows without a script or a network.
_OUTPUT_TYPES = ["text/html", "text/markdown", "image/svg+xml", "image/png", "image/jpeg", "text/plain"]


def render_notebook(job: Job, executed: nbformat.NotebookNode, title: str, error: str | None) -> str:
    from nbconvert import HTMLExporter  # It takes a second to import, and only a run needs it.

    exporter = HTMLExporter(
        template_file="notebook.html.j2",
        extra_template_paths=[str(TEMPLATES)],
        preprocessors=["nbconvert.preprocessors.CoalesceStreamsPreprocessor"],
        embed_images=True,
    )
    exporter.config.NbConvertBase.display_data_priority = _OUTPUT_TYPES
    notebook = job.request.notebook
    resources = {
        "title": title,
        "setting": f"{job.study} on {job.target.name} ({job.target.folder})",
        "error": error,
        "metadata": {"path": str(notebook.folder or "")},  # Where the pictures that its prose links to are.
    }
    return exporter.from_notebook_node(executed, resources)[0]
