"""Where the notebooks and the data are: beside the package in a checkout, inside it in a wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_BUNDLED = _PACKAGE / "_bundled"
_ROOT = _BUNDLED if _BUNDLED.is_dir() else _PACKAGE.parent


def data_path(name: str) -> Path:
    """The path of a file or folder that ships under data/."""
    return _ROOT / "data" / name


def notebook_folder() -> Path:
    """The folder that holds one notebook for each study."""
    return _ROOT / "notebooks"


def checkout() -> Path | None:
    """The source tree that gpulab runs from, or None where it was installed from a wheel."""
    return None if _ROOT == _BUNDLED else _ROOT
