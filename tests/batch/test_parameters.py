from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulab.batch.jobs import make_requests
from gpulab.batch.notebooks import find_notebooks
from gpulab.batch.parameters import Parameter
from gpulab.errors import InputError


def requests(notebooks, *pairs, size=None):
    return make_requests(notebooks, pairs, size=size, timeout=1)


@pytest.mark.parametrize(
    ("cell", "text", "value"),
    [
        ("x = True", "FALSE", False),
        ("x = 1", "-1_000", -1000),
        ("x = 1.5", "2", 2.0),
        ("x: float = 1", "2.5", 2.5),
        ("x = ''", "007", "007"),
        ("x = 'a=b'  # c = d", "true", "true"),
        ("x = [1]", "[1,2]", [1, 2]),
        ("x = (0.5,)", "1, 2.5", [1, 2.5]),
        ("x = {}", '{"a": true}', {"a": True}),
        ("x = None", "3", 3),
        ("x = None", "my file.csv", "my file.csv"),
        ("x: str | None = None", "3", "3"),
        ("x: list[int] = []", "[3]", [3]),
        ("x = 2**20", "8", 8),
        ("%load_ext gpulab\nw, x = 'a', 2", "8", 8),
        ("x: Literal['a', 'b'] = 'a'", "b", "b"),
    ],
)
def test_text_takes_the_parameters_type(notebook, cell, text, value):
    given = requests([notebook("n", parameters=cell)], ("x", text))[0].given["x"]
    assert (given, type(given)) == (value, type(value))


@pytest.mark.parametrize(
    ("cell", "name", "text", "message"),
    [
        ("x = True", "x", "maybe", "true or false"),
        ("x = 1", "x", "1.5", "whole number"),
        ("x = 2**20", "x", "many", "whole number"),
        ("x = 1.5", "x", "1,5", "a number"),
        ("x = [1]", "x", "[1,", "a list"),
        ("x = [1]", "x", "['a']", "a list"),
        ("x: Literal['a', 'b'] = 'a'", "x", "c", "a or b"),
        ("size = 'quick'", "size", "huge", "quick or full"),
        ("x = 1\ny = 2 * x", "x", "3", r"`y = 2 \* x` .* Move it to a later cell"),
        ("x = 1\ndevice = 'auto'\ngpu = device != 'cpu'", "x", "3", "default of device"),
        ("device = 'auto'", "device", "cpu", "Use --device"),
        ("x = = 1", "x", "1", "Fix line 1"),
        (None, "x", "1", "tagged 'parameters'"),
    ],
)
def test_unusable_settings_are_refused(notebook, cell, name, text, message):
    with pytest.raises(InputError, match=message):
        requests([notebook("n", parameters=cell)], (name, text))


def test_each_notebook_gets_only_its_own_parameters(notebook):
    both = [notebook("a", parameters="x = 1\nsize = 'quick'"), notebook("b", parameters="size = 1024")]
    assert [request.given for request in requests(both, ("x", "2"), size="full")] == [{"x": 2, "size": "full"}, {}]


def test_a_recorded_path_does_not_name_the_user(notebook):
    (request,) = requests([notebook("n", parameters="x = ''")], ("x", str(Path.home() / "shapes.csv")))
    assert request.parameters == {"x": "~/shapes.csv"}


def test_two_notebooks_of_one_name_are_refused(notebook):
    notebook("a/n"), notebook("b/n")
    with pytest.raises(InputError, match="Two notebooks are named 'n'"):
        find_notebooks(["a/n.ipynb", "b/n.ipynb"])


@settings(derandomize=True, deadline=None)
@given(st.sampled_from([True, 1, 1.5, "", [1], {}]), st.text() | st.text("[]{}(),:'1.-e "))
def test_any_text_is_refused_or_has_the_defaults_type(default, text):
    try:
        value = Parameter("x", default, type(default)).parse(text)
    except InputError:
        return
    assert type(value) is type(default)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-p", "shapes"], "-p takes a name and a value"),
        (["-pshapes", "mine.csv"], "-p takes a name and a value"),
        (["-p", "shapes", "-p", "-p", "shaeps", "-1"], "shaeps"),
    ],
)
def test_the_command_line_reads_parameters_in_pairs(cli, words, message):
    status, output = cli("run", "gemm", *words)
    assert status == 2
    assert message in output


def test_nor_does_a_path_inside_a_dict(notebook):
    (request,) = requests([notebook("n", parameters="x = {}")], ("x", f'{{"data": "{Path.home()}/a.csv"}}'))
    assert request.parameters == {"x": {"data": "~/a.csv"}}
