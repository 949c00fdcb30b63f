"""Running notebooks on devices, here or on a Dask cluster, the HTML reports of those runs, and racing commands."""

import sys
from importlib import import_module

# nbformat imports jsonschema, which loads this optional checker of web addresses if JupyterLab has installed it.
# That takes seconds in every job's process, and no notebook needs it.
if "rfc3987_syntax" not in sys.modules:
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    try:
        import_module("nbformat")
    finally:
        del sys.modules["rfc3987_syntax"]
