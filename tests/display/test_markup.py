import html
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from strictness import display

MARKUP = "<script>alert(1)</script> ``` $x$ \\(y\\) {{< env HOME >}} {0} <|im_end|> **b** &amp;\n```\n---\n::: x"


def parse_cells(rows, **options):
    table = BeautifulSoup(display.format_table_html(rows, **options), "html.parser")
    return [[cell.text for cell in row.find_all(["th", "td"])] for row in table.find_all("tr")]


@pytest.fixture
def outputs(monkeypatch):
    """The HTML and metadata of each notebook output."""
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda value, metadata: shown.append((value.data, metadata)))
    return shown


def test_markup_in_cells_headers_and_index_stays_text():
    rows = pd.DataFrame({"<b>$a$</b>": [MARKUP]}, pd.Index([MARKUP], name="{{< meta x >}}"))
    assert parse_cells(rows) == [["{{< meta x >}}", "<b>$a$</b>"], [MARKUP, MARKUP]]
    assert not re.search(r"[`$\\*|]|\{\{|:::|<script|<b>", display.format_table_html(rows))


@pytest.mark.parametrize(
    "show",
    [display.show_text, display.show_finding, display.show_verbatim, lambda x: display.show_highlighted(x, [], None)],
)
def test_markup_in_sentences_stays_text(outputs, show):
    show(MARKUP)
    assert MARKUP in html.unescape(outputs[0][0])
    assert not re.search(r"[`$\\*|\n]|\{\{|:::|<script", outputs[0][0])


def test_nul_and_lone_surrogates_are_replaced():
    assert parse_cells(pd.DataFrame({"response": ["a\0b\ud83d"]}, dtype=object))[1] == ["a\ufffdb\ufffd"]


def test_estimates_are_merged_and_missing_values_are_blank():
    rows = pd.DataFrame({"value": [0.5, np.nan], "low": [-0.001, np.nan], "high": [0.75, np.nan], "n": [1200.0, 0]})
    rows = rows.assign(is_right=pd.array([True, None]), label=["a", None]).set_axis([7, 7])
    assert parse_cells(rows) == [
        ["value (95% interval)", "n", "is right", "label"],
        ["50% (0% to 75%)", "1200", "True", "a"],
        ["", "0", "", ""],
    ]
    assert parse_cells(rows, percent=False)[1][0] == "0.5 (-0.001 to 0.75)"


def test_integers_beside_missing_values_and_every_index_level_are_shown():
    rows = pd.DataFrame({"a": ["x"], "b": ["y"], "count": [12345], "score": [np.nan], "ids": [[1, 2]]})
    assert parse_cells(rows.set_index(["a", "b"]))[1] == ["x", "y", "12345", "", "[1, 2]"]


def test_empty_table_is_a_sentence():
    assert "no rows" in display.format_table_html(pd.DataFrame({"a": []}))


def test_table_html_is_the_same_in_another_process_and_needs_no_plotting_library():
    program = """
import sys, pandas
from strictness import display
print(display.format_table_html(pandas.DataFrame({"verdict": ["supported", "x" * 200]})), end="")
assert not {"matplotlib", "seaborn"} & set(sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == display.format_table_html(pd.DataFrame({"verdict": ["supported", "x" * 200]}))


def test_findings_warnings_and_stops_carry_the_terminal_sentence(outputs):
    display.show_text("a")
    display.show_finding("b < c")
    display.show_warning("d")
    with pytest.raises(SystemExit, match="0"):
        display.stop_notebook("e")
    assert [metadata for _, metadata in outputs] == [
        {},
        {"strictness": {"terminal": "b < c"}},
        *({"strictness": {"terminal": x, "is_warning": True}} for x in ("d", "e")),
    ]


def test_highlight_and_underline_cover_their_ranges(outputs):
    display.show_highlighted("abcdef", [(1, 3)], (2, 5))
    spans = BeautifulSoup(outputs[0][0], "html.parser").find_all("span")
    assert "".join(span.text for span in spans if "background" in span["style"]) == "bc"
    assert "".join(span.text for span in spans if "underline" in span["style"]) == "cde"
