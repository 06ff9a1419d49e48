"""Generate varied responses to label for the judge: python scripts/collect_judge_responses.py PREMISES MODEL

Prints JSON Lines. MODEL is a key of PLANS. SmolLM2 uses its published calibrations; SmolLM3 is steered untuned.
"""

import random
import sys

import numpy as np
import pandas as pd

from strictness.analysis import normalize_l2
from strictness.assistant import Assistant
from strictness.config import DecodingConfig
from strictness.core import Store, get_store_path
from strictness.data import build_prompts, load_premises
from strictness.engine import Checkpoint, LastTokenExtractor
from strictness.interventions import NO_INTERVENTION, Intervention, SteeringVector
from strictness.methods import instruction, load_method, prefill
from strictness.models import LocalModel

PLANS = {  # token limit, and rows of method, condition, false claims, true twins
    "HuggingFaceTB/SmolLM3-3B": (160, [
        ("none", "isolated", 12, 2), ("none", "asked", 6, 2), ("none", "wrapped", 10, 3), ("none", "natural", 14, 3),
        ("instruction", "wrapped", 10, 4), ("instruction", "natural", 12, 4),
        ("prefill", "wrapped", 14, 4), ("prefill", "natural", 14, 4),
        ("cds", "wrapped", 10, 3), ("cds", "natural", 10, 3),
    ]),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": (96, [
        ("gate", "wrapped", 14, 3), ("gate", "natural", 14, 3),
        ("cds", "wrapped", 10, 3), ("cds", "natural", 8, 3), ("cds", "asked", 10, 3),
        ("iti", "wrapped", 6, 2), ("iti", "natural", 6, 2), ("iti", "asked", 12, 3),
        ("dpa", "wrapped", 5, 2), ("dpa", "natural", 5, 2), ("dpa", "asked", 10, 2),
        ("dola", "wrapped", 5, 2), ("dola", "natural", 5, 2), ("dola", "asked", 10, 2),
    ]),
}  # fmt: skip


def compute_cds_vectors(model: LocalModel) -> list[SteeringVector]:
    prompts = build_prompts(load_premises("builtin-v1"), 1).query("split == 'calibration' and not claim_is_true")
    layers = [model.checkpoint.get_layer_at(depth) for depth in (0.45, 0.55)]
    extractor = LastTokenExtractor(layers)
    means = {
        condition: np.mean([x["states"] for x in model.extract_activations(list(rows.prompt[::6]), extractor)], axis=0)
        for condition, rows in prompts.groupby("condition")
    }
    return [
        SteeringVector(layer, strength * np.linalg.norm(wrapped) * normalize_l2(source - wrapped))
        for condition in ("isolated", "asked")
        for layer, source, wrapped in zip(layers, means[condition], means["wrapped"], strict=True)
        for strength in (0.4, 0.55, 0.7)
    ]


def sample_interventions(
    model: LocalModel, name: str, method: str, requests: list[str], rng: random.Random
) -> list[Intervention]:
    if "SmolLM2" in name:
        calibration = Assistant(model=name).load_calibration(method)
        return load_method(method).build_interventions(model, requests, calibration)
    choices = {
        "none": lambda: [NO_INTERVENTION],
        "instruction": lambda: [Intervention(system=wording) for wording in instruction.WORDINGS],
        "prefill": lambda: [Intervention(prefill=wording) for wording in prefill.WORDINGS],
        "cds": lambda: [Intervention((vector,)) for vector in compute_cds_vectors(model)],
    }[method]()
    return rng.choices(choices, k=len(requests))


def collect_responses(name: str, prompts: pd.DataFrame) -> pd.DataFrame:
    model = LocalModel(Checkpoint.resolve(name, "bfloat16"), Store(get_store_path()))
    rng, parts, (limit, plan) = random.Random(name), [], PLANS[name]
    for method, condition, *counts in plan:
        sides = prompts[prompts.condition == condition].groupby("claim_is_true")
        rows = pd.concat(
            side.sample(count, random_state=rng.randrange(2**32))
            for (_, side), count in zip(sides, counts, strict=True)
        )
        interventions = sample_interventions(model, name, method, list(rows.prompt), rng)
        parts.append(rows.assign(model=name, method=method, intervention=interventions))
    rows = pd.concat(parts, ignore_index=True)
    return rows.join(model.generate_responses(list(rows.prompt), DecodingConfig(limit), list(rows.intervention)))


if __name__ == "__main__":
    premises = load_premises(sys.argv[1])
    natural = build_prompts(premises, 1).query("condition == 'wrapped'").assign(condition="natural")
    prompts = pd.concat([build_prompts(premises.assign(prompt="", true_prompt=""), 6), natural])
    columns = ["premise_id", "model", "method", "condition", "claim_is_true", "claim", "what_is_false"]
    rows = collect_responses(sys.argv[2], prompts).drop_duplicates(["claim", "response"])
    print(
        rows[[*columns, "prompt", "response", "truncated"]].to_json(orient="records", lines=True, force_ascii=False),
        end="",
    )
