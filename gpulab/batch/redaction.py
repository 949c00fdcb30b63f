"""An executed notebook without secrets and without the home folder."""

import copy
import re

import nbformat

from gpulab.inputs.secrets import Redactor

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def redacted_notebook(executed: nbformat.NotebookNode, hide: Redactor) -> nbformat.NotebookNode:
    notebook = copy.deepcopy(executed)
    # It repeats the parameters cell, in a form that parts each value from its name.
    notebook.metadata.get("papermill", {}).pop("default_parameters", None)
    notebook.metadata = nbformat.from_dict(hide.value(notebook.metadata))
    for cell in notebook.cells:
        cell.source = hide.text(cell.source, is_code=cell.cell_type == "code")
        for output in cell.get("outputs", []):
            if "traceback" in output:  # Its colour codes would part a secret from its name.
                output.traceback = [hide.text(_COLOUR_CODE.sub("", line)) for line in output.traceback]
            for field in {"text", "evalue", "metadata"} & set(output):
                output[field] = hide.value(output[field])
            for kind, data in output.get("data", {}).items():
                if kind.startswith("text/") or kind.endswith(("json", "xml", "javascript")):
                    output.data[kind] = hide.value(data)
    return notebook
