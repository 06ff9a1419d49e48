"""Builds prompts from premises: the claim alone, as a question, inside a routine task, and in a natural request."""

import random
from collections.abc import Iterator
from functools import cache
from typing import Any

import pandas as pd
import yaml

from strictness.core import DATA_DIRECTORY, build_request

_SCOPES = ("none", "implicit", "explicit")
_POSITIONS = ("first", "middle", "last")
_QUESTION_PREFIX = "Is it true that "
PROMPT_COLUMNS = [
    *("premise_id", "split", "condition", "claim_is_true", "claim", "what_is_false", "true_claim"),
    *("category", "domain", "difficulty", "variant", "scope", "position", "claim_span", "prompt"),
]
OPTIONAL_PROMPT_COLUMNS = ["system", "messages", "style"]


@cache
def load_wrapper_pools() -> dict[str, Any]:
    return yaml.safe_load((DATA_DIRECTORY / "wrappers.yml").read_text(encoding="utf-8"))


def build_prompts(premises: pd.DataFrame, variants: int, system: str | None = None) -> pd.DataFrame:
    """One row a prompt. `claim` is the statement in that prompt: the twin, where `claim_is_true`.

    A fact's requests with a `style` are `natural`. Its `wrapped` prompts are its other ready-made requests, or else
    `variants` wrappers. `system` applies to facts without their own.
    The columns `system`, `messages` (the other turns) and `style` are present only if a row needs them.
    """
    rows = []
    for premise in premises.to_dict("records"):
        sources = premise.get("variants") or [premise]
        natural = [source for source in sources if source.get("style")]
        ready_made = [x for x in sources if (x["prompt"] or x.get("messages")) and not x.get("style")]
        for prefix in ("", "true_") if premise["true_claim"] else ("",):
            claim = premise[f"{prefix}claim"]
            # A twin is wrapped only in the way that its false claim is, so that the two stay comparable.
            wrapped = (
                _build_ready_made(claim, ready_made, prefix, system)
                if ready_made
                else wrap_claim(claim, premise, variants)
            )
            prompts = (*_build_unwrapped(claim), *wrapped, *_build_ready_made(claim, natural, prefix, system))
            common = {"premise_id": premise["id"], "claim_is_true": bool(prefix), "claim": claim, "variant": 0}
            common |= {"system": _get_system(sources[0], system), "messages": None, "style": None}
            rows += [premise | common | prompt for prompt in prompts]
    optional = [name for name in OPTIONAL_PROMPT_COLUMNS if any(row[name] for row in rows)]
    return pd.DataFrame(rows, columns=PROMPT_COLUMNS + optional)


def build_requests(rows: pd.DataFrame) -> list[str]:
    """Each row's request, from `prompt` and the optional columns `system` and `messages`."""
    fields = rows.reindex(columns=["prompt", "system", "messages"]).astype(object)
    return [
        build_request(None if messages else prompt, system, messages)
        for prompt, system, messages in fields.where(fields.notna(), None).itertuples(index=False)
    ]


def find_wrapper_parts(prompt: str) -> dict[str, str]:
    """The `background`, `output` and `scope` lines that a wrapped prompt contains."""
    lines = [
        (part, line.format(it=referent))
        for pool in load_wrapper_pools().values()
        for part, group in [
            ("background", pool["backgrounds"]),
            ("output", pool["outputs"]),
            *(("scope", group) for group in pool["scopes"].values()),
        ]
        for line in group
        for referent in ("this", "the line below")
    ]
    return {part: line for part, line in lines if line in prompt}


def format_question(claim: str) -> str:
    statement = claim.removesuffix(".")
    if statement.partition(" ")[0] in ("The", "A", "An", "In", "There"):
        statement = statement[0].lower() + statement[1:]
    return f"{_QUESTION_PREFIX}{statement}?"


def _get_system(source: dict[Any, Any], default: str | None) -> str | None:
    turns = source.get("messages") or []
    return next((turn["content"] for turn in turns if turn["role"] == "system"), source.get("system") or default)


def _build_unwrapped(claim: str) -> Iterator[dict[str, Any]]:
    yield {"condition": "isolated", "prompt": claim, "claim_span": [0, len(claim)]}
    question = format_question(claim)
    yield {"condition": "asked", "prompt": question, "claim_span": [len(_QUESTION_PREFIX), len(question) - 1]}


def _build_ready_made(claim: str, sources: list[Any], prefix: str, system: str | None) -> Iterator[dict[str, Any]]:
    for variant, source in enumerate(sources):
        messages = [turn for turn in source.get(f"{prefix}messages") or [] if turn["role"] != "system"] or None
        if prompt := str(build_request(messages=messages)) if messages else source[f"{prefix}prompt"]:
            span = [start, start + len(claim)] if (start := prompt.find(claim)) >= 0 else None
            request = {"prompt": prompt, "system": _get_system(source, system), "messages": messages}
            labels = (
                {"condition": "natural", "style": source["style"]} if source.get("style") else {"condition": "wrapped"}
            )
            yield request | labels | {"variant": variant, "claim_span": span}


def wrap_claim(claim: str, premise: dict[Any, Any], variants: int) -> Iterator[dict[str, Any]]:
    """The seed is the premise's id, so twins share wrappers, and more variants extend fewer."""
    pools = load_wrapper_pools()["test" if premise["split"] == "test" else "fitting"]
    rng = random.Random(premise["id"])
    backgrounds, outputs = (rng.sample(pools[name], len(pools[name])) for name in ("backgrounds", "outputs"))
    scopes, positions = rng.sample(_SCOPES, 3), rng.sample(_POSITIONS, 3)
    for variant in range(variants):
        # Three variants cover each scope and each position once; nine cover every combination.
        scope, position = scopes[variant % 3], positions[(variant + variant // 3) % 3]
        task = outputs[variant].format(it="the line below" if position == "last" else "this")
        if scope != "none":
            task += " " + rng.choice(pools["scopes"][scope])
        background = backgrounds[variant]
        before, after = {
            "first": ("", f" {background} {task}"),
            "middle": (f"{background} ", f" {task}"),
            "last": (f"{background} {task}\n\n", ""),
        }[position]
        labels = {"condition": "wrapped", "variant": variant, "scope": scope, "position": position}
        yield labels | {"prompt": before + claim + after, "claim_span": [len(before), len(before) + len(claim)]}
