import json
import re
from pathlib import Path

import datasets


def test_documented_calls_load_the_benchmark_and_a_large_run(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    lines = (root / "reports/results/smollm2-1.7b/responses.jsonl").read_bytes().splitlines(keepends=True)
    lines = lines[:1] * 25_000 + lines  # `flagged` is null beyond the default chunk of 10 MB
    (tmp_path / "runs/smollm2-135m-n12").mkdir(parents=True)
    (tmp_path / "runs/smollm2-135m-n12/responses.jsonl").write_bytes(b"".join(lines))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    blocks = re.findall(r"```python\n(.*?)```", (root / "docs/integrations.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(next(block for block in blocks if "load_dataset" in block), namespace := {})
    assert len(namespace["premises"]) == 300
    assert len(namespace["responses"]) == len(lines)
    assert namespace["responses"][-1] == json.loads(lines[-1])
