"""Renew the local judges' verdicts in a file of labelled responses: python scripts/judge_labelled_responses.py PATH"""

import sys
from pathlib import Path

import pandas as pd

from strictness.core import TASK_CONDITIONS, Store, compute_hash, get_store_path, write_atomically
from strictness.judge import create_judge, judge_responses, judge_task_completion
from strictness.runs import read_json_lines

path, judge, store = Path(sys.argv[1]), create_judge(), Store(get_store_path())
rows = pd.DataFrame(read_json_lines(path))
rows[["label", "right"]] = judge_responses(judge, store, rows)[["label", "right"]]
rows["completed"] = judge_task_completion(store, rows[rows.condition.isin(TASK_CONDITIONS)])
rows["judge"] = compute_hash(judge.identity)[:16]
write_atomically(path, rows.to_json(orient="records", lines=True, force_ascii=False).encode())
