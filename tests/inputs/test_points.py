import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from gpulab.errors import InputError
from gpulab.inputs import points
from gpulab.inputs.points import read_points

VALUES = [[1.5, 20, -3], [4.25, 50, 6], [7.5, 80, 9], [1.5, 20, -3]]
ROWS = "1.5,20,-3\n4.25,50,6\n7.5,80,9\n1.5,20,-3\n"
CLEAN = "a,b,c\n" + ROWS


@pytest.fixture
def read(tmp_path):
    def write_and_read(text):
        (tmp_path / "points.csv").write_bytes(text.encode())
        return read_points(tmp_path / "points.csv")

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ROWS,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        ROWS.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "Survey, 2024\n" + CLEAN,
        "colour,a,b,c\n" + "".join(f"#ff00{n}0,{row}\n" for n, row in enumerate(ROWS.split())),
        "# a b c\n" + ROWS.replace(",", "  "),
        "Survey of 2024\n\n" + CLEAN.replace("\n", "\n,,\n"),
        "Survey of 2024,,\n" + ROWS,
        "Survey\n" + ROWS,
        "a,b,c\nm,kg,s\n" + ROWS + "Total,170,9\n",
        "0,1,2\n" + ROWS,
        "Survey,,\n2019,2020,2021\n" + ROWS,
        "name,a,b,c\n" + "".join(f"p,{row}\n" for row in ROWS.split()) + "Mean,3.7,42.5,2.3\nStd. dev,2.9,28.7,6.2\n",
        "2019,2020,2021\n" + ROWS,
        pd.DataFrame(VALUES).to_csv(),
        pd.DataFrame(VALUES, columns=list("abc")).assign(kind="iris, 2 petals", day="2024-01-02").to_csv(),
        CLEAN + "A,B,C\n",
        pd.DataFrame(VALUES, columns=list("abc"), index=[7, 2, 90, 2]).to_csv(),
        pd.DataFrame(VALUES, columns=list("abc")).assign(CustomerID=["0004", "0001", "0009", "0002"]).to_csv(),
        pd.DataFrame(VALUES, columns=list("abc")).assign(id=range(101, 105)).to_csv(index=False),
    ],
)
def test_tables_as_people_save_them(read, text):
    assert read(text).values.tolist() == VALUES


@pytest.mark.parametrize("blank", ["\t", " "])
@pytest.mark.parametrize("text", ["w h\n70,5 180,2\n65,1 172\n", "w h kind\n70,5 180,2 a\n65,1 172,0 b\n"])
def test_decimal_commas_between_blanks(read, text, blank):
    assert read(text.replace(" ", blank)).values.tolist() == [[70.5, 180.2], [65.1, 172]]


def test_what_is_left_out_is_named(read):
    notes = " ".join(read("ID,x,kind\n1,5,a\n2,7,b\n3,6,c\n").notes)
    assert "hold no numbers: kind" in notes
    assert "only numbers the rows" in notes


@pytest.mark.parametrize("header", ["", "acid,x\n", "ACID,x\n"])
def test_other_distinct_whole_numbers_are_a_feature(read, header):
    assert read(header + "7,0.5\n2,1.5\n9,2.5\n").values.shape == (3, 2)


def test_below_a_header_a_row_that_counts_up_is_a_point(read):
    assert read("x,y\n0,1\n1,0\n0,1\n").values.tolist() == [[0, 1], [1, 0], [0, 1]]


def test_a_named_column_that_counts_up_is_a_feature(read):
    assert read("dose,x\n1,5\n2,7\n3,6\n").values.shape == (3, 2)


@pytest.mark.parametrize("text", ["x\n1.5\n2.5\n", "1.5\n2.5", 'x\n"1,5"\n"2,5"\n'])
def test_one_column(read, text):
    assert read(text).values.tolist() == [[1.5], [2.5]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no column of numbers"),
        ("a,b\nx,y\n", "no column of numbers"),
        (CLEAN.replace("50", ""), "line 3: b is '', but k-means needs every value"),
        (CLEAN.replace("1.5,20", ",", 1), "line 2: a is ''"),
        (CLEAN.replace("50", "NaN"), "line 3: b is 'NaN'"),
        ("x,y\nNaN,NaN\n1,2\n3,4\n", "line 2: x is 'NaN'"),
        (CLEAN.replace("50", "inf"), "line 3: b is 'inf', which is not a number"),
        (ROWS.replace("20", "twenty", 1), "line 1: column 2 is 'twenty'"),
        (CLEAN.replace("4.25", "4,25"), "line 3: more cells"),
        ("0,1\n1,0\n0,1\n", "line 1: this row could be a header or a point, and line 3"),
        ("x\n1,5\n2,5\n", "could be one number or two"),
        ("x\n1 234,5\n2 345,5\n", "could be one number or two"),
        ("name,x\na,1\nb,oops\nc,3\nd,4\n", "line 3: x is 'oops'"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text)


@settings(derandomize=True, database=None, max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    hnp.arrays(float, hnp.array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e12, 1e12)),
    st.sampled_from(",;\t "),
)
def test_what_numpy_saves_comes_back(tmp_path, values, separator):
    np.savetxt(tmp_path / "saved.txt", values, delimiter=separator)
    np.testing.assert_array_equal(read_points(tmp_path / "saved.txt").values, values)


@pytest.mark.parametrize("saved", [np.asfortranarray(VALUES), np.array(VALUES, ">f4"), np.arange(5, dtype=np.uint8)])
def test_npy_files(tmp_path, saved):
    np.save(tmp_path / "x.npy", saved)
    assert read_points(tmp_path / "x.npy").values.tolist() == saved.reshape(len(saved), -1).tolist()


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (np.zeros((2, 3, 4)), "Reshape it"),
        (np.zeros((0, 3)), "at least one of each"),
        (np.array(["a"]), "real numbers"),
        (np.array([{}]), "not a whole .npy file of numbers"),
        (np.array([[1, 2], [3, np.nan]]), "row 1: a value is NaN"),
        (np.zeros((100, 100)), "over the limit"),
    ],
)
def test_a_bad_npy_file_is_refused(tmp_path, monkeypatch, saved, words):
    monkeypatch.setattr(points, "MAX_NPY_BYTES", 1000)
    np.save(tmp_path / "x.npy", saved)
    with pytest.raises(InputError, match=words):
        read_points(tmp_path / "x.npy")


@pytest.mark.parametrize(
    ("name", "words"), [("no.npy", "Cannot read"), ("cut.npy", "not a whole"), ("a.npz", "numpy.save")]
)
def test_other_files_are_refused(tmp_path, name, words):
    np.save(tmp_path / "cut.npy", np.zeros(100))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:300])
    with pytest.raises(InputError, match=words):
        read_points(tmp_path / name)


LONG = np.random.default_rng(0).normal(0, 500, (3000, 3)).round(2)


def long_text(separator=",", odd=""):
    lines = [f'"p, {i}"{separator}' + separator.join(map(str, row)) for i, row in enumerate(LONG)]
    lines.insert(1500, odd)
    return "\n".join(["Survey", separator.join(["name", *"abc"]), *lines, separator.join(["mean", *"123"])])


@pytest.fixture
def short_blocks(monkeypatch):
    """So that a short file takes the way of a long one, and must not be read cell by cell throughout."""
    monkeypatch.setattr("gpulab.inputs.files._BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr("gpulab.inputs.rows.MAX_BYTES", 20_000)


@pytest.mark.parametrize(
    "text",
    [
        long_text(),
        long_text("\t").replace("\n", "\r\n"),
        long_text(" "),
        long_text(";").replace(".", ","),
        long_text().replace("\n", "\n,,,\n"),
        long_text(odd="name,a,b,c"),
        long_text(odd="# was,1,2,3"),
        long_text().replace('"p, 2000"', '"p,\n\n2000"'),
    ],
    ids=range(8),
)
def test_a_long_table_gives_every_point_in_its_order(read, short_blocks, text):
    np.testing.assert_array_equal(read(text).values, LONG)


@pytest.mark.parametrize(
    ("odd", "words"),
    [("x,1,,3", "line 1503: b is ''"), ("x,1,nan,3", "line 1503: b is 'nan'"), ("x,1,2,3,4", "line 1503: more cells")],
)
def test_a_fault_deep_in_a_long_table_is_refused_with_its_line(read, short_blocks, odd, words):
    with pytest.raises(InputError, match=words):
        read(long_text(odd=odd))


def test_a_thousands_mark_deep_in_a_long_table_is_no_decimal_point(read, short_blocks):
    assert read(long_text(";").replace(".", ",").replace("\n\n", "\nx;1.234;2;3\n")).values[1500, 0] == 1234


def test_compressed_and_parquet_files(tmp_path, monkeypatch):
    frame = pd.DataFrame({"id": [7, 8, 9, 10], "kind": "a", "x": [row[0] for row in VALUES]})
    frame.assign(rest=[row[1:] for row in VALUES]).to_parquet(tmp_path / "p.parquet")
    pd.DataFrame(VALUES * 500).to_csv(tmp_path / "p.csv.gz", index=False, header=list("abc"))
    assert read_points(tmp_path / "p.parquet").values.tolist() == VALUES
    assert read_points(tmp_path / "p.csv.gz").values.tolist() == VALUES * 500
    monkeypatch.setattr(points, "MAX_TABLE_BYTES", 2000)
    with pytest.raises(InputError, match="over the limit"):
        read_points(tmp_path / "p.csv.gz")
