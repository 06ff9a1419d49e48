"""The time that the gate adds to requests that it does not flag: python -m benchmarks.gate RUN_DIR"""

import time
from pathlib import Path

import typer

from strictness.assistant import Assistant, generate_with_method
from strictness.config import DecodingConfig
from strictness.core import Store
from strictness.data import load_gate_requests
from strictness.methods.gate import check_claims


def main(run: Path, public_directory: str = "", batch_size: int = 24, single_count: int = 4, new_tokens: int = 256):
    """With `public_directory`, the requests are people's ordinary ones. Otherwise each holds a true claim."""
    assistant = Assistant(run, cache=False)
    model, calibration = assistant.model, assistant.load_calibration("gate")
    rows = load_gate_requests("test", 2 * batch_size, public_directory)
    requests = list(rows.query("source == 'ordinary'" if public_directory else "group == 'true'").prompt[:batch_size])
    checks = check_claims(model, requests, calibration)
    unflagged = [x for index, x in enumerate(requests) if index not in set(checks.request[checks.flagged])]
    check_claims(model, ["Lisbon is the capital of Norway."], calibration)  # loads every model before the timing
    print(f"{len(unflagged)} unflagged requests of {len(requests)}, with {len(checks)} claims")
    workloads = {"in one batch": [unflagged], "one at a time": [[x] for x in unflagged[:single_count]]}
    for title, batches in workloads.items():
        seconds = {"none": 0.0, "gate": 0.0}
        for batch in batches:
            # The gate runs second, on the stored plain responses, so its time is what it adds.
            model.store = Store(None)
            for method in seconds:
                start = time.perf_counter()
                table = generate_with_method(model, method, batch, calibration, DecodingConfig(new_tokens))
                seconds[method] += time.perf_counter() - start
            assert not table.flagged.any()
        if batches:
            plain, added = seconds.values()
            print(f"{title}: plain {plain:.1f} s, and the gate adds {added:.1f} s, {added / plain:+.1%}", flush=True)


if __name__ == "__main__":
    typer.run(main)
