import csv
import datetime
import json
import re
import zipfile

import openpyxl
import pytest

from strictness.core import MAX_PROMPT_CHARACTERS, UserError, get_messages, read_rows, tables
from strictness.data import read_premises


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row.get_text("claim"), row.get_text("true_claim")) for row in read_rows(tmp_path / name, ["claim"])]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'claim,true_claim\n"Ærø, 007",NA\n'),
        ("a.csv", "\ufeff\r\nClaim ;True Claim;\r\n;;\r\nÆrø, 007;NA;\r\n"),
        ("a.csv", "My claim list, 2024\n\nclaim;true_claim;Notes (a, b)\nÆrø, 007;NA;\n"),
        ("a.csv", ',claim,true_claim\n0,"Ærø, 007",NA\n'),
        ("a.csv", "claim\ttrue_claim\r\nÆrø, 007\tNA\r\n".encode("utf-16")),
        ("a.TSV", "claim\ttrue_claim\nÆrø, 007\tNA"),
        ("a.jsonl", '\ufeff{"claim": "Ærø, 007", "true_claim": "NA"}\r\n\r\n'),
        ("a.json", '[{"CLAIM": "Ærø, 007", "true-claim": "NA"}]'),
    ],
)
def test_formats_and_dialects_give_identical_rows(tmp_path, name, content):
    assert read(tmp_path, name, content) == [("Ærø, 007", "NA")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "claim\nOne, two\n", "line 2 has a value under no heading"),
        ("a.csv", 'claim\n"open\nnext\n', "quotation marks"),
        ("a.csv", "claim,claim\na,b\n", "claim twice"),
        ("a.csv", "claim,Claim\na,b\n", "given twice"),
        ("a.csv", "claim\nÆrø".encode("cp1252"), "line 2 is not UTF-8.*--encoding"),
        ("a.csv", "claim\n", "no rows"),
        ("a.jsonl", '{"claim": "a"}\n{"claim": ', "line 2 is not valid JSON"),
        ("a.jsonl", '{"claim": "\\ud83d"}', "surrogate"),
        ("a.json", "[1]", "item 1: expected an object"),
        ("a.json", "[" * 60 + "]" * 60, "50 levels of nesting"),
        ("a.json", "[" * 10**5, "50 levels of nesting"),
        ("a.json", '{"claim": "a", "claim": "b"}', "one key twice"),
        ("a.xlsx", "claim", "not an Excel workbook"),
        ("a.tsv", 'claim\tnote\n"Hamlet.\tNo.\nIt is 10"\tNo.\n', "holds other rows"),
        ("a.csv", "Title\nmyth,why\na,b\n", "no header row with claim"),
        ("a.csv", 'claim,note\n"One.,No.\nIt is 10",No.\n', "line 2: .* holds other rows"),
        ("a.csv", 'claim;note\nOne.;"No, never.\nTwo.;No.\nThree.;It is 10"\n', "line 2: .* holds other rows"),
        ("a.csv", 'claim,note\n"One.\nIt is 10",No.\n', "line 2: claim spans lines"),
        *[
            ("a.csv", f"claim,true_claim\na,{value}\n", "line 2: true_claim is .* a spreadsheet error")
            for value in ("#N/A", "#REF!", "#DIV/0!", "#NAME?", "#SPILL!", "#WERT!", "#¡REF!", "Err:502")
        ],
        ("a.jsonl", '{"claim": "#N/A"}', "a spreadsheet error"),
        ("a.docx", "", "must end in"),
    ],
)
def test_malformed_files_are_refused(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


def test_excel_header_is_found_on_exactly_one_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Facts")
    for row in (["Our facts"], [], [None, "Claim", "True claim"], [None, "NA", 1984], [], [None, "007", 7]):
        sheet.append(row)
    sheet["C6"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path, "b.xlsx", (tmp_path / "a.xlsx").read_bytes()) == [("NA", "1984"), ("007", "007")]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="each of the sheets Facts, Facts Copy"):
        read_rows(tmp_path / "a.xlsx", ["claim"])


def test_encoding_and_column_mapping_give_identical_premises(tmp_path):
    (tmp_path / "clean.csv").write_text("claim,what_is_false,true_claim\nÆrø is Swedish.,No.,Ærø is Danish.\n")
    (tmp_path / "own.csv").write_text("Myth;Why not;Fact\nÆrø is Swedish.;No.;Ærø is Danish.\n", "cp1252")
    columns = {"claim": "Myth", "what_is_false": "why not", "true_claim": "Fact"}
    assert read_premises(tmp_path / "own.csv", columns, "cp1252") == read_premises(tmp_path / "clean.csv")
    with pytest.raises(UserError, match="columns names truth"):
        read_premises(tmp_path / "own.csv", columns | {"true_claim": "Truth"}, "cp1252")


@pytest.mark.parametrize(("limit", "message"), [("MAX_ROWS", "more than 3 rows"), ("MAX_BYTES", "more than 3 bytes")])
def test_limits_refuse_instead_of_truncating(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(tables, limit, 3)
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.csv", "claim\na\nb\nc\nd\n")


def read_cell(tmp_path, value, number_format="General", edit_xml=None):
    book = openpyxl.Workbook()
    book.active.append(["claim", "true_claim", "note"])
    book.active.append(["a", value, "#N/A"])
    book.active["B2"].number_format = number_format
    book.save(tmp_path / "source.xlsx")
    with zipfile.ZipFile(tmp_path / "source.xlsx") as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, edit_xml(source.read(name).decode()) if edit_xml else source.read(name))
    return read_rows(tmp_path / "a.xlsx", ["claim"])[0].get_text("true_claim")


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.71, "0%", "71%"),
        (0.7125, "0.0%", "71.3%"),
        (1, "0%", "100%"),
        (71, '0"%"', "71%"),
        (1200, '"$"#,##0.00', "$1,200.00"),
        (-1200, r"\$#,##0_);[Red]\(\$#,##0\)", "-$1,200"),
        (3.5, r"#,##0.00\ [$€-407]", "3.50 €"),
        (3.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "$3.50"),
        (3, '0.0 "km"', "3.0 km"),
        (12345, "0.00E+00", "1.23E+04"),
        (0.1 + 0.2, "General", "0.3"),
        (1.5, "# ?/?", "1.5"),
        (3000000, '0.0,,"M"', "3000000"),
        (datetime.date(1969, 7, 20), "d mmmm yyyy", "20 July 1969"),
        (datetime.date(1969, 7, 20), r"[$-F800]dddd\,\ mmm\ dd\,\ yyyy", "Sunday, Jul 20, 1969"),
        (datetime.date(1969, 7, 20), "dd/mm/yyyy;@", "20/07/1969"),
        (datetime.date(1969, 7, 20), "mm-dd-yy", "1969-07-20"),
        (datetime.datetime(1969, 7, 20, 20, 17), "yyyy-mm-dd h:mm:ss", "1969-07-20 20:17:00"),
    ],
)
def test_excel_numbers_are_read_as_displayed(tmp_path, value, number_format, expected):
    assert read_cell(tmp_path, value, number_format) == expected


def test_excel_errors_and_uncached_formulas_are_refused(tmp_path):
    def cache(cell_type, result):
        cell = f'<c r="B2" t="{cell_type}"><f>A2</f><v>{result}</v></c>'
        return lambda xml: re.sub('<c r="B2".*?</c>', cell, xml)

    assert read_cell(tmp_path, "=A2", edit_xml=cache("str", "cached")) == "cached"
    assert read_cell(tmp_path, "=A2", edit_xml=cache("str", "")) == ""
    for edit_xml in (None, cache("n", "0"), cache("e", "#REF!")):
        with pytest.raises(UserError, match=r"row 2: true_claim is .* uncomputed formula"):
            read_cell(tmp_path, "=A2", edit_xml=edit_xml)


def test_text_that_starts_with_equals_and_line_breaks_in_json_stay_text(tmp_path, jsonl):
    (tmp_path / "a.csv").write_text("claim\n=1+1\n")
    paths = tmp_path / "a.csv", jsonl([{"claim": "=1+1\nis 3."}])
    assert [read_rows(path, ["claim"])[0].get_text("claim") for path in paths] == ["=1+1", "=1+1\nis 3."]


def test_requests_are_identical_in_json_lines_and_csv(tmp_path, jsonl):
    turns = [{"role": role, "content": "Hi, you"} for role in ("user", "assistant", "user")]
    rows = [{"prompt": "Fix:\n\tf(a, b),\nplease"}, {"messages": turns, "system": "Be brief."}]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["Prompt", "Messages", "System"], [rows[0]["prompt"], "", ""], ["", json.dumps(turns), "Be brief."]]
        )
    for path in (jsonl(rows), tmp_path / "a.csv"):
        first, second = (row.get_request() for row in read_rows(path, [("prompt", "messages")]))
        assert first == rows[0]["prompt"]
        assert get_messages(second) == [{"role": "system", "content": "Be brief."}, *turns]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "Hi"}, "has no prompt or messages"),
        ({"prompt": " "}, "prompt is empty"),
        ({"prompt": "Hi", "messages": [{"role": "user", "content": "Hi"}]}, "not both"),
        ({"messages": "Hi"}, "messages is not valid JSON"),
        ({"messages": [{"role": "user", "content": "\ud83d"}]}, "surrogate"),
        ({"prompt": "x" * (MAX_PROMPT_CHARACTERS + 1)}, "prompt has 1,000,001 characters"),
        ({"prompt": "Hi", "system": "x" * (MAX_PROMPT_CHARACTERS + 1)}, "system has 1,000,001 characters"),
        ({"messages": [{"role": "user", "content": "x" * MAX_PROMPT_CHARACTERS}] * 2}, "2,000,000 characters"),
    ],
)
def test_invalid_requests_are_refused_with_their_location(jsonl, row, message):
    with pytest.raises(UserError, match=f"line 1.*{message}"):
        read_rows(jsonl([row]), [("prompt", "messages")])[0].get_request()


def test_booleans_are_parsed_from_text(jsonl):
    *rows, invalid = read_rows(jsonl([{"flag": x} for x in (True, " TRUE", 1, "no", "", None, "maybe")]), [])
    assert [row.get_boolean("flag") for row in rows] == [True] * 3 + [False] * 3
    with pytest.raises(UserError, match="flag must be true or false"):
        invalid.get_boolean("flag")
