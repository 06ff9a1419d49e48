"""Save the local judges' verdicts on the fresh sample, after a refit: python scripts/save_judge_verdicts.py"""

import json

from strictness.core import track_progress, write_atomically
from strictness.judge import JudgeInput, load_labelled_responses
from strictness.judge.completion import classify_completion, get_completion_identity
from strictness.judge.local import LocalJudge
from strictness.judge.shipped import SHIPPED_VERDICTS, compute_shipped_key

judge, rows = LocalJudge("cpu"), load_labelled_responses("fresh")
inputs = [JudgeInput(row.claim, row.response, row.what_is_false, row.claim_is_true) for row in rows.itertuples()]
pairs = [(row.prompt, row.response) for row in rows.dropna(subset="reference_completed").itertuples()]
lines = {
    f'"{compute_shipped_key(identity, items[index])}": {json.dumps(verdict)}'
    for identity, items, verdicts in [
        (judge.identity, inputs, judge.classify_inputs(inputs)),
        (get_completion_identity(), pairs, classify_completion(pairs, "cpu")),
    ]
    for index, verdict in track_progress(verdicts, len(items), "verdicts")
}
write_atomically(SHIPPED_VERDICTS, ("{\n" + ",\n".join(sorted(lines)) + "\n}\n").encode())
