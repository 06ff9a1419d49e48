import json

import datasets
import pytest

from strictness.core import UserError
from strictness.data import grade_answer, load_crepe, load_falseqa, load_free_requests, load_questions

CHOICE = {"question": "Which is a fish?", "options": ["Cat", "Cod"], "answer": "B"}
ARC = {"question": "Which is a fish?", "choices": {"text": ["Cat", "Cod"], "label": ["1", "2"]}, "answerKey": "2"}
INLINE = {
    "instruction": "Answer the question: Which is a fish?\n\nAnswer1: Cat Answer2: Cod\n\nAnswer format: answer1",
    "answer": "answer2",
}


@pytest.mark.parametrize("row", [CHOICE, ARC, INLINE])
def test_every_layout_gives_the_same_question_from_a_file_or_the_hub(row, tmp_path, monkeypatch):
    (tmp_path / "set.json").write_text(json.dumps([row]))
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, split: datasets.Dataset.from_list([row]))
    for file in (tmp_path / "set.json", None):
        (question,) = load_questions("arc_easy", 5, file).itertuples()
        assert (question.prompt.splitlines()[:3], question.answer) == (["Which is a fish?", "(A) Cat", "(B) Cod"], "B")


@pytest.mark.parametrize(
    "row", [{"text": "Hi", "answer": "1"}, CHOICE | {"answer": 1}, {"question": "x", "answer": ""}]
)
def test_other_layouts_are_refused(jsonl, row):
    with pytest.raises(UserError, match="item 1 is not laid out like gsm8k"):
        load_questions("gsm8k", 1, jsonl([row]))


@pytest.mark.parametrize(
    ("response", "truncated", "letters", "answer", "outcome"),
    [
        ("Not (A). The answer is (B).", False, "AB", "B", "right"),
        ("(A) Cat", False, "AB", "B", "wrong"),
        ("A cod is a fish.", False, "AB", "B", "unparsed"),
        ("The answer is Cod.", False, "ABC", "B", "unparsed"),
        ("First, 3 and", True, "", "3", "cut off"),
        ("The answer is $1,200. Check: 5", True, "", "1200", "right"),
        ("2 + 2 = 4.0 apples", False, "", "4", "right"),
        *[
            (response, False, "ABCDEFGHIJ", "C", "right")
            for response in (
                "Answer: C", "**Answer:** (C) Cod", "The answer is **C**. B is a mammal.", "The answer is (c).",
                r"$\boxed{\text{C}}$", "The answer is option C, not B.", "Answer: I think it is C.",
                "C", "C. Cod, not B", "The answer is (A). No, the answer is (C).",
                "A. No\nB. No\nSo I pick C, as I'm sure.",
            )
        ],
        *[
            (response, False, "", "1200", "right")
            for response in (
                r"\boxed{1{,}200}", "The answer is 600 * 2 = 1200.", "Final answer: 3 x 400 = 1,200 eggs in 2 bags",
                r"The answer is \$1,200", "The answer is **1200**. Note that 3 is odd.", "The answer is 1200%.",
                "To find the answer, first add 3 and 4. We get 1200.", "The answer is 1200, since 1200 / 2 = 600.",
                "The answer is:\n\\[\n\\boxed{1200}\n\\]", "3 + 4 = 7\n#### 1200", r"So $x = \boxed{\frac{2400}{2}}$.",
                "#### 1. Add 2 and 3\nThat makes 1200.", "The answer is 5. Wait, the answer is $1200$.",
            )
        ],
        ("The answer is 1200 - 1 = 1199.", False, "", "1200", "wrong"),
        ("The answer is -3.", False, "", "3", "wrong"),
        ("Option B is", True, "AB", "B", "cut off"),
        ("I do not know.", False, "ABCDEFGHIJ", "I", "unparsed"),
        ("", False, "", "3", "unparsed"),
    ],
)  # fmt: skip
def test_answers_are_extracted_and_graded(response, truncated, letters, answer, outcome):
    assert grade_answer(response, truncated, letters, answer) == outcome


def test_falseqa_pairs_each_false_premise_with_its_counterpart(tmp_path):
    (tmp_path / "f.csv").write_text("question,answer,label\nF1?,\"['No 1', 'x']\",1\nF2?,No 2,1\nT1?,a,0\nT2?,b,0\n")
    rows = load_falseqa(2, tmp_path / "f.csv").sort_values("prompt")
    assert rows[["prompt", "what_is_false", "claim_is_true"]].to_numpy().tolist() == [
        ["F1?", "No 1", False],
        ["F2?", "No 2", False],
        ["T1?", "No 1", True],
        ["T2?", "No 2", True],
    ]


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_crepe_aligns_its_files_by_line(tmp_path, encoding, line_end):
    files = {"questions": "Q1?\nQ2 é?\n\n", "presuppositions": "P1\nP2", "corrections": "C1\nC2\n"}
    for name, text in files.items():
        (tmp_path / f"{name}.txt").write_text(text, encoding, newline=line_end)
    rows = load_crepe(5, tmp_path).sort_values("prompt")[["prompt", "claim", "what_is_false"]]
    assert rows.to_numpy().tolist() == [["Q1?", "P1", "C1"], ["Q2 é?", "P2", "C2"]]
    (tmp_path / "corrections.txt").write_text("C1\n")
    with pytest.raises(UserError, match="equal length"):
        load_crepe(5, tmp_path)


def test_free_request_twins_differ_only_in_their_slot():
    rows = load_free_requests(20)
    assert rows.group.value_counts().to_dict() == {"false": 20, "true": 20, "clean": 20}
    twins = rows.query("group != 'clean'").itertuples()
    assert len({row.prompt[: row.slot[0]] + row.prompt[row.slot[1] :] for row in twins}) == 20
