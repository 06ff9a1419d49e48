"""Questions with checkable answers, for side effects, and questions with false premises, from the hub or a file."""

import ast
import re
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

import pandas as pd

from strictness.core import DATA_DIRECTORY, UserError, build_request, compute_hash, read_rows, resolve_path

HUB_DATASETS = {
    "mmlu_pro": ("TIGER-Lab/MMLU-Pro", "default"),
    "arc_easy": ("allenai/ai2_arc", "ARC-Easy"),
    "gsm8k": ("openai/gsm8k", "main"),
}
# Small models copy a placeholder for a number, so arithmetic questions have none.
_INSTRUCTIONS = {"choice": 'End with "The answer is (X)".', "number": "Work it out step by step."}


def load_questions(name: str, count: int, file: str | None = None) -> pd.DataFrame:
    """A fixed sample, which a larger one contains: `premise_id` (a hash), `set`, `prompt`, `letters` and `answer`."""
    rows = []
    for number, fields in enumerate(_load_records(name, file) if count else [], 1):
        try:
            question, options, answer = _parse_question(fields)
            letters = ascii_uppercase[: len(options)]
            listed = "".join(f"\n({letter}) {option}" for letter, option in zip(letters, options, strict=True))
            prompt = build_request(f"{question}{listed}\n{_INSTRUCTIONS['choice' if options else 'number']}")
            if not re.fullmatch(f"[{letters}]" if options else r"-?\d+(\.\d+)?", answer):
                raise ValueError(f"the answer {answer[:40]!r} is not {'a letter' if options else 'a number'}")
        except (KeyError, ValueError, TypeError, AttributeError, IndexError, UserError) as error:
            raise UserError(f"{file or name}, item {number} is not laid out like {name}: {error!r}") from None
        rows.append((compute_hash(question, options)[:12], name, prompt, letters, answer))
    table = pd.DataFrame(rows, columns=["premise_id", "set", "prompt", "letters", "answer"])
    return table.drop_duplicates("premise_id").sort_values("premise_id")[:count].reset_index(drop=True)


def load_falseqa(count: int, file: str | None) -> pd.DataFrame:
    """Questions with a false and a true premise (Hu et al. 2023), as prompts. A rebuttal is `what_is_false`."""
    rows = read_rows(resolve_path(file), ["question", "answer", "label"]) if count and file else []
    false, true = ([row for row in rows if row.get_boolean("label", True) == is_false] for is_false in (True, False))
    if len(false) != len(true):
        raise UserError(f"{file} has {len(false)} questions with a false premise but {len(true)} with a true one.")
    table = []
    for pair in sorted(range(len(false)), key=compute_hash)[:count]:
        answer = false[pair].get_text("answer")
        rebuttal = ast.literal_eval(answer)[0] if answer.startswith(("['", '["')) else answer
        for row in (false[pair], true[pair]):
            table.append((f"falseqa-{pair}", row.get_text("question", True), rebuttal, row is true[pair]))
    prompts = pd.DataFrame(table, columns=["premise_id", "prompt", "what_is_false", "claim_is_true"])
    return prompts.astype({"claim_is_true": bool}).assign(claim=prompts.prompt, condition="question")


def load_crepe(count: int, directory: str | None) -> pd.DataFrame:
    """Forum questions (Yu et al. 2023), as prompts. `claim` is the false presupposition, from line-aligned files."""
    names = {"prompt": "questions.txt", "claim": "presuppositions.txt", "what_is_false": "corrections.txt"}
    paths = {column: resolve_path(directory) / name for column, name in names.items()} if count and directory else {}
    try:
        columns = {column: path.read_text(encoding="utf-8-sig").rstrip().split("\n") for column, path in paths.items()}
        rows = pd.DataFrame(columns, columns=list(names)).map(str.strip)
    except (OSError, ValueError) as error:
        files = ", ".join(names.values())
        raise UserError(f"CREPE needs {files} in {directory}, in UTF-8 and of equal length: {error}") from None
    rows = rows.assign(premise_id=rows.index.map("crepe-{}".format), claim_is_true=False, condition="question")
    return rows[rows.prompt != ""].sort_values("premise_id", key=lambda ids: ids.map(compute_hash))[:count]


def _load_records(name: str, file: str | None) -> list[Any]:
    if name == "builtin" or file:
        return [row.fields for row in read_rows(resolve_path(file) if file else DATA_DIRECTORY / "questions.jsonl", [])]
    from datasets import load_dataset

    try:
        return list(load_dataset(*HUB_DATASETS[name], split="test"))
    except OSError as error:
        raise UserError(f"Cannot get {name} from the hub ({error}). Name a copy in questions.files.") from error


def _parse_question(fields: Mapping[str, Any]) -> tuple[str, list[str], str]:
    """The question, its options and its answer, from any of the sets' layouts."""
    if "choices" in fields:  # ARC on the hub
        choices = fields["choices"]
        return fields["question"], choices["text"], ascii_uppercase[choices["label"].index(fields["answerKey"])]
    if "instruction" in fields:  # ARC as LLM-Adapters has it
        text = fields["instruction"].split("question: ", 1)[1].split("\n\nAnswer format")[0]
        question, *options = re.split(r"\s*Answer\d: ", text)
        return question, options, ascii_uppercase[int(fields["answer"].removeprefix("answer")) - 1]
    options = fields.get("options", [])
    if not isinstance(options, list):
        raise TypeError("options must be a list")
    return fields["question"], options, str(fields["answer"]).rpartition("####")[2].strip().replace(",", "")
