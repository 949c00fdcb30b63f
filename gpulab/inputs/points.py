"""Read points to cluster, one to a row, from a `.npy` file or a CSV table."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpulab.errors import InputError
from gpulab.inputs.cells import fold
from gpulab.inputs.number_tables import read_number_table
from gpulab.inputs.numbers import read_numbers
from gpulab.inputs.tables import Table
from gpulab.paths import user_path

MAX_NPY_BYTES = 4 * 10**9
_IDENTIFIER = re.compile(r"(?i:^(index|idx|row|n[or]\.?)$|(^|[\W_])id$)|[a-z]I[Dd]$")


class PointFile(NamedTuple):
    """`notes` says what was left out or assumed."""

    values: NDArray[Any]
    notes: tuple[str, ...] = ()


def read_points(path: str | os.PathLike[str]) -> PointFile:
    """A matrix of finite numbers. Of a table, columns of text, dates or row numbers are left out."""
    path = user_path(path)
    if path.suffix.lower() in (".npz", ".xls", ".xlsx", ".ods", ".parquet"):
        raise InputError(f'{path} is neither .npy nor CSV. Save the points with numpy.save, or as "CSV UTF-8".')
    return PointFile(_read_npy(path)) if path.suffix.lower() == ".npy" else _read_csv(path)


def _read_npy(path: Path) -> NDArray[Any]:
    try:
        values = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a .npy or CSV file.") from None
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers ({error}). Save it with numpy.save.") from None
    if values.nbytes > MAX_NPY_BYTES:
        raise InputError(f"{path} is over the limit for a .npy file, {MAX_NPY_BYTES // 10**9} GB. Keep fewer rows.")
    if values.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {values.dtype}. Save a plain array of real numbers.")
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(
            f"{path} has shape {values.shape}. Reshape it to points x features, with at least one of each."
        )
    points = np.array(values, values.dtype.newbyteorder("="), order="C").reshape(len(values), -1)
    if not (finite := np.isfinite(points).all(axis=1)).all():
        raise InputError(f"{path}, row {finite.argmin()}: a value is NaN or infinite. Drop such rows, or fill them in.")
    return points


def _read_csv(path: Path) -> PointFile:
    table, numeric = read_number_table(path)
    notes, names, columns = list(table.notes), [], []
    if text := [name for index, name in enumerate(table.columns) if index not in numeric]:
        notes.append(f"{path.name}: left out, as they hold no numbers: {', '.join(text)[:400]}.")
    for index in numeric:
        values, assumed = _column(table, index)
        if len(numeric) > 1 and _numbers_rows(table, index, values):
            notes.append(f"{path.name}: left out {table.columns[index]}, which only numbers the rows.")
        else:
            names.append(table.columns[index])
            columns.append(values)
            notes += assumed
    return PointFile(
        np.column_stack(columns), (f"{path.name}: the features are {', '.join(names)[:400]}.", *notes[:10])
    )


def _numbers_rows(table: Table, index: int, values: NDArray[np.float64]) -> bool:
    name = table.columns[index]
    if len(values) < 3 or (values % 1).any():
        return False
    if fold(name) not in ("column1", "unnamed0"):
        return bool(_IDENTIFIER.search(name)) and len(np.unique(values)) == len(values)
    # Beside named columns it is pandas' index, which filtering or shuffling leaves in any order.
    has_header = any(not each.startswith("column ") for each in table.columns)
    return has_header or bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def _column(table: Table, index: int) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    # Between commas or spaces, what Python reads as a number can mean nothing else, and this is far quicker.
    if table.separator in ", ":
        try:
            if np.isfinite(values := np.array([row.cells[index] for row in table.rows], np.float64)).all():
                return values, ()
        except ValueError:
            pass
    numbers = read_numbers(table, index)
    if None in numbers.values:
        row = table.rows[numbers.values.index(None)]
        raise table.error(row, index, "but k-means needs every value. Fill it in, or delete the row.")
    return np.array(numbers.values, np.float64), numbers.notes
