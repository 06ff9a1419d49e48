"""The local judge's main model against a transformers loop over the same windows: python -m benchmarks.judge"""

from functools import partial

import numpy as np
import torch
import typer
from peft import PeftModel

from benchmarks.speed import measure_seconds
from strictness.judge import JudgeInput, load_base_classifier, load_labelled_responses
from strictness.judge.local import CLASSIFIER, LocalJudge, combine_windows, encode_windows


@torch.inference_mode()
def classify_with_transformers(tokenizer, module, inputs, batch_size):
    windows = [(index, ids) for index, item in enumerate(inputs) for ids in encode_windows(tokenizer, item)]
    windows.sort(key=lambda window: -len(window[1]))
    probabilities = {index: [] for index in range(len(inputs))}
    for start in range(0, len(windows), batch_size):
        indices, ids = zip(*windows[start : start + batch_size], strict=True)
        logits = module(**tokenizer.pad({"input_ids": list(ids)}, return_tensors="pt").to(module.device)).logits
        for index, row in zip(indices, logits.softmax(-1).cpu().numpy(), strict=True):
            probabilities[index].append(row)
    return {index: combine_windows(np.array(rows), inputs[index]) for index, rows in probabilities.items()}


def main(sizes: str = "1,64", peer_batch_size: int = 8, seed: int = 0):
    """Each size's time is the mean of up to 8 calls on responses of the fresh sample, with the models loaded."""
    counts, judge = [int(size) for size in sizes.split(",")], LocalJudge()
    rows = load_labelled_responses("fresh").sample(max(counts), random_state=seed)
    inputs = [JudgeInput(x.claim, x.response, x.what_is_false, x.claim_is_true) for x in rows.itertuples()]
    tokenizer, base = load_base_classifier(**CLASSIFIER.get_base(), head_labels=CLASSIFIER.head_labels)
    module = PeftModel.from_pretrained(base, str(CLASSIFIER.directory)).merge_and_unload().eval()
    module.to("cuda" if torch.cuda.is_available() else "cpu")
    peer = partial(classify_with_transformers, tokenizer, module, batch_size=peer_batch_size)
    functions = [peer, lambda batch: dict(judge.classify_windows(batch))]
    for function in functions:
        function(inputs[:1])
    for count in counts:
        batches = [inputs[start : start + count] for start in range(0, len(inputs), count)][:8]
        results = [[measure_seconds(partial(function, batch)) for function in functions] for batch in batches]
        theirs, ours = np.mean([[seconds for seconds, _ in pair] for pair in results], 0)
        is_identical = all(expected == verdicts for (_, expected), (_, verdicts) in results)
        print(
            f"{count} a call: peer {theirs:.2f} s, judge {ours:.2f} s, {theirs / ours:.2f}×, identical: {is_identical}"
        )


if __name__ == "__main__":
    typer.run(main)
