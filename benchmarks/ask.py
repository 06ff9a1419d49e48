"""`strictness ask` against a transformers script, each from the start of its process: python -m benchmarks.ask"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import typer

from benchmarks.speed import measure_seconds
from strictness.data import build_prompts, load_premises
from strictness.engine import Checkpoint

_PEER_SCRIPT = """
import json, sys
from transformers import AutoModelForCausalLM, AutoTokenizer
from benchmarks.peer import TransformersPeer
path, name, dtype, device, new_tokens = sys.argv[1:]
module = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, device_map=device)
peer = TransformersPeer(module, AutoTokenizer.from_pretrained(name), layers=[], max_rows=64)
prompts = [row["prompt"] for row in json.load(open(path))]
for response in peer.generate(prompts, [], int(new_tokens), batch_size=64):
    print(json.dumps({"response": response}))
"""


def main(model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct", prompts: int = 1, new_tokens: int = 48, seed: int = 0):
    checkpoint = Checkpoint.resolve(model)
    for weights in checkpoint.directory.glob("*.safetensors"):
        weights.read_bytes()  # into the page cache, so that neither command waits for the disk
    pool = build_prompts(load_premises("builtin-v1"), 10).query("split == 'test' and condition == 'wrapped'").prompt
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "prompts.json")
        path.write_text(json.dumps([{"prompt": prompt} for prompt in pool.sample(prompts, random_state=seed)]))
        options = ["--model", model, "--method", "none", "--max-new-tokens", new_tokens, "--no-cache"]
        commands = [
            [sys.executable, "-c", _PEER_SCRIPT, path, model, checkpoint.dtype, checkpoint.device, new_tokens],
            [Path(sys.executable).with_name("strictness"), "ask", path, *options],
        ]
        (theirs, expected), (ours, output) = (
            measure_seconds(partial(subprocess.check_output, list(map(str, command)))) for command in commands
        )
    texts = [[json.loads(line)["response"] for line in lines.splitlines()] for lines in (expected, output)]
    identical = sum(map(str.__eq__, *texts))
    print(f"peer {theirs:.1f} s, strictness ask {ours:.1f} s, {theirs / ours:.2f}×, {identical}/{prompts} identical")


if __name__ == "__main__":
    typer.run(main)
