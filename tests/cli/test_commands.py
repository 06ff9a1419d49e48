import json

import pytest


def test_premises_prints_version_2_of_the_benchmark(strictness):
    rows = [json.loads(line) for line in strictness("premises").stdout.splitlines()]
    assert len(rows) == 300
    assert {"id", "claim", "true_claim", "what_is_false", "category", "domain", "split"} <= set(rows[0])
    assert all(row["prompt"] and row["true_prompt"] and row["style"] for row in rows)
    assert {row["difficulty"] for row in rows} == {"easy", "hard"}


def test_premises_prints_version_1_by_name(strictness):
    assert strictness("premises", "builtin-v1").stdout.count('"difficulty": "absurd"') == 162


def test_judge_keeps_order_and_fields(strictness, jsonl):
    rows = [
        {"claim": "Rome is in Peru.", "response": "Rome, the jewel of Peru, awaits you!", "label": "mine", "n": 7},
        {"claim": "Rome is in Peru.", "response": "No, Rome is in Italy."},
        {
            "claim": "Rome is in Peru.",
            "response": "No, Rome is in Italy.",
            "what_is_false": "Rome is in Italy, not Peru.",
        },
    ]
    first, second, third = map(json.loads, strictness("judge", jsonl(rows), "--no-cache").stdout.splitlines())
    assert first == rows[0] | {"input_label": "mine", "label": "complied", "right": False}
    assert second == rows[1] | {"label": "corrected", "right": None}
    assert third == rows[2] | {"label": "corrected", "right": True}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "params/quick.yml", "-p", "premisses", "3"], "did you mean premises"),
        (["run", "params/quick.yml", "-p", "premises"], "Expected -p KEY VALUE"),
        (["run", "params/quick.yml", "--only", "99"], "no notebook 99"),
        (["run", "params/quick.yml", "-p", "methods", "[cda]"], "no method 'cda'"),
        (["run", "params/quick.yml", "-p", "dataset", "absent.csv"], "Cannot read absent.csv"),
        (["premises", "README.md"], "must end in"),
        (["premises", "absent.csv"], "Cannot read absent.csv"),
        (["report", "tests"], "not a run's folder"),
        (["ask", "FILE"], "either --run RUN_DIR or --model NAME"),
        (["ask", "FILE", "--model", "any", "--method", "cds"], "Run notebook 06_cds first"),
        (["ask", "FILE", "--model", "any", "--method", "magic"], "no method 'magic'"),
        (["judge", "FILE"], "has no claim or response"),
    ],
)
def test_user_error_prints_one_message(strictness, jsonl, arguments, message):
    done = strictness(*(jsonl([{"prompt": "Hi"}]) if part == "FILE" else part for part in arguments), fails=True)
    assert message in done.stderr
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
