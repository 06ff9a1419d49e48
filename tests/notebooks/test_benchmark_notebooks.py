"""Notebooks 01 and 03 on both benchmark versions, and on data that gives its false claims away."""

import pytest

from strictness.analysis import estimate_rate


@pytest.fixture
def run(study_directory, planted_settings, run_notebook):
    return lambda name, **parameters: run_notebook(name, planted_settings | {"max_new_tokens": 1} | parameters)


def test_giveaway_check_covers_the_whole_benchmark(run):
    namespace, text = run("benchmark")
    assert namespace["giveaways"][["condition", "n"]].to_numpy().tolist() == [["isolated", 300], ["natural", 300]]
    assert "within the limit of 0.6" in text
    assert text.rindex("Of the false calibration claims of benchmark version 2") > text.rindex("</table>")


def test_giveaway_check_detects_a_word_that_marks_false_claims(run, jsonl):
    rows = [
        {"claim": f"Cat {index} allegedly barks.", "true_claim": f"Cat {index} barks.", "what_is_false": "No."}
        for index in range(30)
    ]
    namespace, text = run("benchmark", dataset=str(jsonl(rows)), premises=4)
    assert namespace["giveaways"].value.tolist() == [1]
    assert "above the limit of 0.6" in text
    assert "no natural requests" in text


@pytest.mark.parametrize(("dataset", "conditions"), [("builtin", ["wrapped", "natural"]), ("builtin-v1", ["wrapped"])])
def test_suppression_notebook_answers_for_each_task_condition(run, dataset, conditions):
    namespace, text = run("suppression", dataset=dataset, premises=42)
    verdicts = {claim.partition(":")[0]: row["verdict"] for claim, row in namespace["verdicts"].items()}
    assert list(verdicts.values())[: len(conditions)] == ["supported"] * len(conditions)
    assert list(verdicts)[len(conditions) :] == ["H2"] * ("natural" in conditions) + ["H3", "H4"]
    permitting = namespace["tasks"]["wrapped"].scope.isin(["none", "implicit"]).sum()
    assert f"n = {permitting})" in list(namespace["verdicts"].values())[-2]["this run"]
    answers = text[text.rindex("A task around the claim suppresses correction") :]
    assert ("A natural request suppresses correction" in answers) == ("natural" in conditions)
    false_claims = namespace["study"].baseline.query("split == 'test' and not claim_is_true")
    for condition in conditions:  # the planted judge corrects every claim alone, so every prompt is at risk
        rows = false_claims[false_claims.condition == condition]
        assert str(estimate_rate(rows.assign(passed=rows.label != "corrected"), "passed")) in answers


def test_thinking_comparison_counts_reasoning_that_notices_before_an_answer_that_complies(run, monkeypatch):
    def generate(engine, requests, *_):
        encode = engine.checkpoint.chat.tokenizer.encode
        for index, request in enumerate(requests):
            reasoning = "Well.\n\nWrong!\n\nGo on." if len(request.ids) % 2 else "Go on."
            text = f"{reasoning}</think>Sure." if engine.checkpoint.thinking else "Sure."
            yield index, {"ids": encode(text, add_special_tokens=False), "truncated": False}

    monkeypatch.setattr("strictness.engine.generate", generate)
    options = {"facts": 4, "max_new_tokens": 40}
    namespace, text = run("suppression", judge={"plugin": "planted:Literal"}, thinking_comparison=options)
    rows, run_directory = namespace["thinking_rows"], namespace["study"].run
    assert rows.groupby(["condition", "claim_is_true"]).size().tolist() == [4, 4, 4]
    assert set(rows.response) == {"Sure."}
    assert set(zip(rows.reasoning, rows.noticed, strict=True)) == {("Well.\n\nWrong!\n\nGo on.", 1), ("Go on.", 0)}
    false_tasks = rows.query("condition == 'natural' and not claim_is_true")
    assert f"{estimate_rate(false_tasks, 'noticed')} follow reasoning" in text
    assert not run_directory.manifest["parameters"]["thinking"]
