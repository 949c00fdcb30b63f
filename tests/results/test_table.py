import re

import pandas as pd

from gpulab.results.table import Table


def cells(frame):
    return re.findall("<td>(.*)</td>", Table(frame, "Caption")._repr_html_())


def test_a_column_has_one_number_of_decimals_and_gaps_stay_empty():
    frame = pd.DataFrame({"x": [2.3, 1234.56, None], "n": pd.array([1, None, 3], "Int64"), "s": ["<a>", None, "c"]})
    assert cells(frame) == ["2.30", "1", "&lt;a&gt;", "1,234.56", "", "", "", "3", "c"]


def test_a_number_stays_on_one_line_with_its_unit():
    assert cells(pd.DataFrame({"t": ["269 ms", "1 to 2"]})) == ["269\N{NO-BREAK SPACE}ms", "1 to 2"]


def test_a_table_may_be_empty():
    assert cells(pd.DataFrame()) == cells(pd.DataFrame({"x": [1.5]})[:0]) == []
