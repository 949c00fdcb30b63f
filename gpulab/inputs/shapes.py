"""Read a list of matrix-product shapes from a table."""

import os
from typing import NamedTuple

from gpulab.inputs.numbers import read_numbers
from gpulab.inputs.tables import Row, Table, read_table

OPS = ("NN", "NT", "TN", "TT")
MAX_SIZE = 2**31 - 1


class Shape(NamedTuple):
    """C(m, n) = A(m, k) B(k, n). A T in `op` says that A (first letter) or B (second) is stored transposed."""

    m: int
    n: int
    k: int
    op: str = "NN"


def read_shapes(path: str | os.PathLike[str]) -> list[Shape]:
    """One shape per row of a table with the columns M, N, K and optionally op. Other columns are ignored."""
    table = read_table(path, expect=("M", "N", "K", "op"))
    sizes = [_sizes(table, table.index(name)) for name in "MNK"]
    ops = [_op(table, row) for row in table.rows]
    return [Shape(*fields) for fields in zip(*sizes, ops, strict=True)]


def _sizes(table: Table, column: int) -> list[int]:
    numbers = read_numbers(table, column, whole=True)
    sizes = []
    for row, value in zip(table.rows, numbers.values, strict=True):
        if value is None or numbers.unit or not value.is_integer() or not 1 <= value <= MAX_SIZE:
            raise table.error(row, column, f"but a size is a whole number from 1 to {MAX_SIZE}, with no unit.")
        sizes.append(int(value))
    return sizes


def _op(table: Table, row: Row) -> str:
    if not table.has("op"):
        return "NN"
    column = table.index("op")
    op = row.cells[column].upper() or "NN"
    if op not in OPS:
        raise table.error(row, column, f"but it must be one of {', '.join(OPS)}, or empty for NN.")
    return op
