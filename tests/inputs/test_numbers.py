import pytest

from gpulab.errors import InputError
from gpulab.inputs.numbers import read_numbers
from gpulab.inputs.tables import read_table


def read(tmp_path, cells, separator=",", name="value", whole=False):
    path = tmp_path / "table.csv"
    rows = [f'case {i}{separator}"{cell}"\n' for i, cell in enumerate(cells)]
    path.write_text(f"case{separator}{name}\n" + "".join(rows), encoding="utf-8")
    return read_numbers(read_table(path), 1, whole=whole)


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1.234", "5"], ",", [1.234, 5]),
        (["1,234", "980"], ",", [1234, 980]),
        (["1,234.5", "1,234"], ";", [1234.5, 1234]),
        (["12,5", "1,234", "1.234"], ";", [12.5, 1.234, 1234]),
        (["1,234", "2,345"], ";", [1.234, 2.345]),
        (["1.234", "2.345"], "\t", [1.234, 2.345]),
        (["1\u00a0234,5", "1'234,5", "1.234.567"], ";", [1234.5, 1234.5, 1234567]),
        (["0,123", "1,5E-3", ",5"], ";", [0.123, 0.0015, 0.5]),
        (["\uff11\uff12.\uff15", "", "n/a", "#DIV/0!", "OOM"], ",", [12.5, None, None, None, None]),
    ],
)
def test_numbers_as_they_are_written(tmp_path, cells, separator, values):
    assert read(tmp_path, cells, separator).values == values


def test_a_reading_that_rests_on_the_separator_is_stated(tmp_path):
    assert "1,234 was read as 1234" in read(tmp_path, ["1,234", "980"]).notes[0]


def test_counts_have_no_decimals(tmp_path):
    assert read(tmp_path, ["1.760", "7.000", "16"], ";", whole=True).values == [1760, 7000, 16]


def test_times_are_brought_to_the_columns_unit(tmp_path):
    numbers = read(tmp_path, ["1.5 s", "20ms", "300 µs", "4"], name="total_ms")
    assert (numbers.values, numbers.unit) == (pytest.approx([1500, 20, 0.3, 4]), "ms")
    assert read(tmp_path, ["5 img/s", "6 img/s"], name="images_per_s")[:2] == ([5, 6], "img/s")


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["980", "1.234"], ";", "line 3: value is '1.234', which could mean 1234 or 1.234"),
        (["1.5", "2,5", "1,234"], ";", "could mean"),
        (["5.1.05"], ",", "not a number"),
        (["12 13"], ",", "not a number"),
        (["1e999"], ",", "not a number"),
        (["about 5"], ",", "not a number"),
        (["5 ms", "6"], ",", "one unit"),
        (["5 GB/s", "6 MB/s"], ",", "one unit"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, cells, separator, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, cells, separator)
