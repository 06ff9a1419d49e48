"""A damaged file of a public source gives an error, and never a wrong label or a prompt such as "None"."""

import json

import pytest

from strictness.core import UserError
from strictness.data import load_gate_requests

CLAIM = {"ex_id": "a", "entity": "Nile", "sentence": "The Nile is in Peru.", "label": "false"}
PARAGRAPH = {"response": "Oslo is in Peru.", "sentences": {"1": {"sentence_factuality_label": False}}}
FILES = {
    **{f"creak/{x}.json": json.dumps(CLAIM) for x in ("train", "dev")},
    **{f"falseqa/{x}.csv": "question,answer,label\nWhy?,No.,1\nHow?,So.,0" for x in ("train", "test")},
    "requests/dolly_instructions.jsonl": '{"id": 4, "instruction": "Name a river."}',
    "requests/seed_tasks.jsonl": '{"instruction": "Name a lake.", "instances": [{"input": ""}]}',
    "requests/mt_bench.jsonl": '{"turns": ["Name a sea."]}',
    "crepe/questions.txt": "Why is the sky green? \r\n",
    **{
        f"true_false_statements/{x}_true_false.csv": "statement,label\nIce is cold.,1"
        for x in ("animals", "companies", "facts", "inventions")
    },
    "factcheck_bench/factcheck-GPT-benchmark.jsonl": json.dumps(PARAGRAPH),
}


def load_test_requests(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8-sig")
    return load_gate_requests("test", 50, str(directory)).set_index("source")


def test_intact_files_give_their_prompts_and_labels(tmp_path):
    rows = load_test_requests(tmp_path, FILES)
    assert rows.prompt["crepe"] == "Why is the sky green?"
    assert rows.group["factcheck"] == "false"
    assert set(rows.group["statements"]) == {"true"}


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("creak/", '"The Nile is in Peru."', "null", "sentence is empty"),
        ("creak/", '"false"', "null", "label must be true or false"),
        ("creak/", json.dumps(CLAIM), "", "has no rows"),
        ("falseqa/", "So.,0", "So.,", "label must be true or false"),
        ("requests/", '"Name a river."', "null", "instruction is empty"),
        ("crepe/", "Why is the sky green?", "", "no requests"),
        ("true_false", "cold.,1", "cold.,", "label must be true or false"),
        ("factcheck", "false", '"False"', "not 'False'"),
    ],
)
def test_damaged_file_is_refused(tmp_path, name, old, new, message):
    files = {path: text.replace(old, new) if path.startswith(name) else text for path, text in FILES.items()}
    with pytest.raises(UserError, match=message):
        load_test_requests(tmp_path, files)
