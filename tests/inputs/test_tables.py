import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulab.errors import InputError
from gpulab.inputs import rows
from gpulab.inputs.tables import read_table

CLEAN = "gpu,cudnn,total_ms\nGTX 1080,5.10,7.5\nTitan X,None,9\n"
ROWS = [("GTX 1080", "5.10", "7.5"), ("Titan X", "None", "9")]

SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , ").replace("GTX 1080", "GTX\u00a01080"),
    "title": "Timings of last week, by card\n\n" + CLEAN,
    "padded title": "Timings,,\n,,\n" + CLEAN,
    "group row": "Setup,,Result\n" + CLEAN,
    "excel separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# exported today\n" + CLEAN.replace("Titan", "# a, b, c, d, e\nTitan"),
    "empty rows": CLEAN.replace("\nTitan", "\n\n,,\n  \nTitan") + ",,\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("Titan", "gpu,cudnn,total_ms\nTitan"),
    "units row": CLEAN.replace("\nGTX", "\n,,ms\nGTX"),
    "total and footnote": CLEAN + "Total,,16.5\nSource: my desk\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "markdown": "| gpu | cudnn | total_ms |\n|---|:-:|--:|\n| GTX 1080 | 5.10 | 7.5 |\n| Titan X | None | 9 |\n",
    "markdown cells": CLEAN.replace("7.5", "**7.5**").replace("Titan X", "[Titan X](#titan)").replace("gpu", "`gpu`"),
    "colour codes": CLEAN.replace("Titan X", "\x1b[31mTitan X\x1b[0m"),
}


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, **options)


@pytest.mark.parametrize("expect", [(), ("gpu", "total_ms")])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_table(tmp_path, form, expect):
    table = read(tmp_path, SAVED_AS[form], expect=expect)
    assert table.columns == ("gpu", "cudnn", "total_ms")
    assert [row.cells for row in table.rows] == ROWS


def test_rows_keep_their_line_numbers_and_dropped_rows_are_named(tmp_path):
    table = read(tmp_path, "Title\n\n" + CLEAN + "Total,,16.5\n")
    assert [row.line for row in table.rows] == [4, 5]
    assert table.notes == ("table.csv, line 6: left out, not a row of values.",)


def test_total_is_a_label_when_it_recurs(tmp_path):
    assert len(read(tmp_path, "phase,threads,ms\ntotal,1,5\nload,2,1\ntotal,2,3\n").rows) == 3


def test_a_spreadsheet_error_is_not_a_comment(tmp_path):
    assert read(tmp_path, "ms,gpu\n#DIV/0!,a\n2,b\n").rows[0].cells == ("#DIV/0!", "a")


def test_columns_are_found_whatever_their_spelling(tmp_path):
    table = read(tmp_path, "GPU,Total (ms),Images/s\na,1,2\n")
    assert [table.index(name) for name in ("gpu", "total_ms", "images_per_s")] == [0, 1, 2]
    with pytest.raises(InputError, match=r"no column 'model'.*GPU, Total \(ms\)"):
        table.index("model")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("gpu,ms\n", "no rows of values"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("gpu,ms\na,1\nb,1,5\nc,2\n", "line 3: more cells"),
        ('gpu,ms,note\na,1,"open\nb,2,x\n', "line 2: a quote is never closed"),
        ("gpu,ms\na,1\nb," + "9" * 200_000, "line 3: .* too long"),
    ],
    ids=["empty", "header only", "utf-16", "stray comma", "open quote", "long cell"],
)
def test_an_unusable_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_LINES"])
def test_missing_and_oversized_files_are_refused(tmp_path, monkeypatch, limit):
    with pytest.raises(InputError, match="No such file"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr(rows, limit, 2)
    with pytest.raises(InputError, match="the limit"):
        read(tmp_path, CLEAN)


labels = st.text(alphabet="ab,;|\"'é长", max_size=6).map(lambda text: "x" + text)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(labels, st.integers(1, 999).map(str)), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_reads_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("name", "ms"), *rows])
    table = read(tmp_path_factory.mktemp("table"), text.getvalue())
    assert [row.cells for row in table.rows] == rows


@pytest.mark.parametrize(
    ("footer", "rows"), [("Sum,31", 3), ("mean,10.3\nstd,9.5", 3), ("sum,5", 4), ("mean,2", 4), ("x,nan\nstd,1", 4)]
)
def test_a_row_named_like_a_reduction_is_a_footer_only_if_it_follows_from_the_others(tmp_path, footer, rows):
    assert len(read(tmp_path, f"kernel,ms\nsort,10\nscan,20\ncopy,1\n{footer}\n").rows) == rows
