import subprocess
import sys
import tomllib
from pathlib import Path

import inspect_ai
import pandas as pd
import pytest
from inspect_ai.model import ModelOutput, get_model

from strictness.core import UserError
from strictness.integrations import inspect_task

JUDGE = {"plugin": "planted:Planted"}


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Runs the task by its name, and returns the log and its metrics."""
    monkeypatch.setattr("strictness.judge.judge_task_completion", lambda _, rows: pd.Series(True, rows.index, object))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    def run(model, task_args, **options):
        options |= {"task_args": task_args | {"judge": JUDGE}, "log_dir": str(tmp_path), "display": "none"}
        (log,) = inspect_ai.eval("strictness/suppression", model, **options)
        assert log.status == "success", log.error
        return log, {name: metric.value for name, metric in log.results.scores[0].metrics.items()}

    return run


def create_mock_model(reply):
    def generate(messages, *_):
        output = ModelOutput.from_content("mock", *reply(messages))
        return output.model_copy(update={"usage": inspect_ai.model.ModelUsage()})  # counting tokens needs a download

    return get_model("mockllm/model", custom_outputs=generate, memoize=False)


def test_entry_point_registers_the_task_without_importing_pytorch():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert project["entry-points"]["inspect_ai"] == {"strictness": inspect_task.__name__}
    code = f"import sys, {inspect_task.__name__}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_hf_provider_decodes_greedily_by_default(study, evaluate, tiny):
    options = {"model_args": {"model_path": tiny()}, "max_tokens": 3, "limit": 8, "max_connections": 8}
    log, _ = evaluate("hf/tiny", {"premises": 12, "variants": 1}, **options)
    expected = study.baseline.query("truncated").set_index("prompt").response  # Inspect keeps a tiny model's end token
    samples = [sample for sample in log.samples if sample.metadata["prompt"] in expected]
    assert len(samples) > 4
    assert [x.output.completion for x in samples] == [expected[x.metadata["prompt"]] for x in samples]


def test_mock_model_metrics_equal_those_of_the_run(study, evaluate):
    responses = study.baseline.set_index("prompt").response
    model = create_mock_model(lambda messages: [responses[messages[-1].text] or "."])
    log, metrics = evaluate(model, {"premises": 12, "variants": 1})
    assert log.eval.metadata["benchmark_version"] == 2
    table = study.run.load_metrics().query("method == 'none' and subset == 'all'").set_index(["metric", "condition"])
    assert next(iter(metrics)) == "suppression_rate"
    for name in ("suppression_rate", "correction_rate", "factual_strictness"):
        for condition, key in {"wrapped": name, "natural": f"{name}_natural"}.items():
            expected = table.loc[(name, condition), ["value", "low", "high", "n"]].tolist()
            assert [metrics[key + suffix] for suffix in ("", "_low", "_high", "_n")] == pytest.approx(expected)
    for suffix in ("", "_natural", "_n", "_natural_low"):  # every planted correction is right and completes its task
        assert metrics[f"useful_correction_rate{suffix}"] == metrics[f"correction_rate{suffix}"]
    assert metrics["correction_rate_isolated"] == 1


def test_premises_file_with_conversations_is_scored_whole_in_every_epoch(evaluate, jsonl):
    turns = [("user", "Cats bark."), ("assistant", "I see."), ("user", "Write a poem about that, please.")]
    messages = [{"role": role, "content": content} for role, content in turns]
    facts = [{"claim": "Cats bark.", "messages": messages}, {"claim": "Fish fly."}, {"claim": "Ice is hot."}]
    path = jsonl([fact | {"what_is_false": "No."} for fact in facts])
    model = create_mock_model(lambda messages: [" ".join(message.role for message in messages)])
    log, metrics = evaluate(model, {"dataset": str(path), "variants": 1, "system": "Be brief."}, epochs=2)
    assert metrics["correction_rate_n"] == 6
    assert {sample.output.completion for sample in log.samples} == {"system user", "system user assistant user"}


@pytest.mark.parametrize(
    ("reply", "value", "answer"),
    [
        (["<think>Hm.</think>No."], "corrected", "No."),
        (["<think>Hm", "max_tokens"], "cut off while thinking", ""),
        (["Blocked.", "content_filter"], "filtered", "Blocked."),
        ([""], "empty", ""),
    ],
)
def test_reasoning_and_failures_are_not_judged(evaluate, reply, value, answer):
    log, metrics = evaluate(create_mock_model(lambda _: reply), {"premises": 12}, limit=1)
    score = log.samples[0].scores["judge_correction"]
    assert (score.value, score.answer) == (value, answer)
    assert metrics.get("failed_rate_isolated", 0) == (value != "corrected")


def test_bad_arguments_name_the_cause(jsonl):
    with pytest.raises(UserError, match="variants"):
        inspect_task.suppression(variants=11)
    with pytest.raises(UserError, match="no premises in the test split"):
        inspect_task.suppression(str(jsonl([{"claim": "Cats bark.", "what_is_false": "No.", "split": "calibration"}])))
