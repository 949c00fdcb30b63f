import pytest

from gpulab.results.records import Record
from gpulab.results.verdicts import Statement, answer, recorded_on, statements


def read(verdict):
    return statements(Record(environment={"cpu": "Xeon"}, verdict=verdict))


@pytest.mark.parametrize(
    ("verdict", "short"),
    [
        ("It is 2.15x as fast. It loses once.", "It is 2.15x as fast."),
        ("Ours vs. theirs, e.g. on sums: a tie. More.", "Ours vs. theirs, e.g. on sums: a tie."),
        ("\n no full stop \nSecond line.", "no full stop"),
        ("y" * 200, "y" * 160 + " …"),
    ],
)
def test_the_answer_is_the_first_sentence(verdict, short):
    assert answer(read(verdict)).short == short


def test_a_recorded_line_answers_for_a_run_that_needed_it():
    stored = Record(environment={"gpu": "H100"}, created="2026-01-02T03:04:05")
    found = read(f"NumPy is slow.\n{recorded_on(stored)}: the GPU wins.")
    assert found == [Statement("NumPy is slow.", "Xeon", False), Statement("The GPU wins.", "H100, 2026-01-02", True)]
    assert answer(found) == found[1]


def test_a_remark_beside_a_measured_line_is_not_called_measured():
    found = read("A paper reports 2x.\nMeasured on H100: cuBLAS wins.")
    assert found[0].machine == ""
    assert answer(found) == Statement("cuBLAS wins.", "H100", False)


def test_an_empty_verdict_has_no_answer():
    assert answer(read(" \n")) is None
