"""Runs in a job's kernel as it starts. After each cell it lists the modules in use that no installer put there."""


def _list_modules_after_each_cell() -> None:
    import json
    import os
    import sys
    import sysconfig
    from pathlib import Path

    from IPython.core.getipython import get_ipython

    listing = Path(os.environ.pop("GPULAB_MODULES"))
    found: set[str] = set()

    def write(_: object) -> None:
        # Not by getattr, since asking a lazy module for anything makes it load.
        files = (object.__getattribute__(m, "__dict__").get("__file__") for m in modules())
        found.update(file for file in files if isinstance(file, str) and is_own(file))
        listing.write_text(json.dumps(sorted(map(os.path.abspath, found))))

    def modules() -> list[object]:
        return [module for module in list(sys.modules.values()) if issubclass(type(module), type(sys))]

    def is_own(file: str) -> bool:
        return not file.startswith(standard) and "/site-packages/" not in file and "/dist-packages/" not in file

    standard = sysconfig.get_path("stdlib")
    if shell := get_ipython():
        shell.events.register("post_run_cell", write)


if __name__ == "__main__":
    _list_modules_after_each_cell()
del _list_modules_after_each_cell
