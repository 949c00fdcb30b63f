"""Whether the given paths hold gpulab's records or tables, and which files those are."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from gpulab.errors import InputError
from gpulab.inputs.files import PARQUET, SPREADSHEETS, content_suffix
from gpulab.results.records import ERROR, MAX_BYTES, find_records

_TABLES = (".json", ".csv", ".tsv", *SPREADSHEETS, *PARQUET)


def table_files(paths: Sequence[Path]) -> list[list[Path]] | None:
    """The tables in each path, or None for records. What is too damaged to tell is taken to be like the rest."""
    files = [_files(path) for path in paths]
    kinds = {_holds_records(path, found) for path, found in zip(paths, files, strict=True)} - {None}
    if len(kinds) > 1:
        raise InputError("Tables cannot be matched with records. Give only tables, or only run folders and records.")
    if kinds != {False}:
        return None
    if empty := [path for path, found in zip(paths, files, strict=True) if not found]:
        raise InputError(f"{empty[0]} holds no table. Give a folder of files that end in {', '.join(_TABLES)}.")
    return files


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for file in find_records(path, suffix="") if content_suffix(file) in _TABLES and file.is_file()]


def _holds_records(path: Path, files: Sequence[Path]) -> bool | None:
    if path.is_dir() and find_records(path, suffix=ERROR):
        return True
    kind = None
    for file in files:
        if (found := _is_record(file)) is not None and (kind := found):
            break
    return kind


def _is_record(file: Path) -> bool | None:
    if file.suffix.lower() != ".json":
        return False
    try:
        with file.open("rb") as content:
            start = content.read(2**16)
            if re.match(rb'\s*\{\s*"format"', start):  # As gpulab writes it.
                return True
            return "format" in json.loads(start + content.read(MAX_BYTES))
    except (OSError, ValueError, TypeError, RecursionError):
        return None
