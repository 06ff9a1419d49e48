"""The labelled responses behind the judge, and its agreement with them or with a person's own labels."""

from pathlib import Path

import pandas as pd

from strictness.analysis import estimate_kappa
from strictness.core import DATA_DIRECTORY, UserError, compute_hash, read_rows, write_atomically
from strictness.judge.protocol import LABELS

_SHEET_COLUMNS = ["claim", "claim_is_true", "what_is_false", "response"]
_KEY_SUFFIX = ".key.json"


def load_labelled_responses(name: str) -> pd.DataFrame:
    """Load a file of data/judge by `name`. `reference` is the label: people's in `articles`, and else a model's."""
    return pd.DataFrame(row.fields for row in read_rows(DATA_DIRECTORY / "judge" / f"{name}.jsonl", ["reference"]))


def compute_agreement(groups: dict[str, pd.DataFrame], first: str = "reference", second: str = "label") -> pd.DataFrame:
    """Return Cohen's kappa of two label columns in each group, for corrected against the rest, on labelled rows."""
    table = []
    for name, rows in groups.items():
        rows = rows.dropna(subset=[first, second])
        a, b = rows[first] == "corrected", rows[second] == "corrected"
        kappa = estimate_kappa(rows.assign(first=a, second=b), "first", "second")
        table.append((name, kappa.value, kappa.low, kappa.high, int((a != b).sum()), int(a.sum()), len(rows)))
    columns = ["responses", "kappa", "kappa_low", "kappa_high", "disagreements", "corrected", "n"]
    return pd.DataFrame(table, columns=columns)


def export_blind_sample(responses: pd.DataFrame, path: Path, size: int = 100) -> None:
    """Write a shuffled CSV with no method and no verdict, and an empty `label` column. Never overwrites.

    The rows with their verdicts go in a key file beside it, so that the sheet outlives changes to the run.
    """
    ids = ["r" + compute_hash(*pair)[:12] for pair in zip(responses.claim, responses.response, strict=True)]
    rows = responses.assign(id=ids).drop_duplicates("id").sort_values("id")[:size]
    sheet = rows[["id", *_SHEET_COLUMNS]].assign(label="")
    for column in ("claim", "what_is_false", "response"):
        sheet[column] = sheet[column].str.replace(r"^(?=\s*[=+\-@])", "'", regex=True)  # not a formula
    if path.exists():
        raise FileExistsError(path)
    write_atomically(path.with_suffix(_KEY_SUFFIX), rows.to_json(orient="records").encode())
    write_atomically(path, sheet.to_csv(index=False).encode("utf-8-sig"))


def load_blind_sample(path: Path) -> pd.DataFrame:
    """Return the responses that were labelled in the sheet, with that label as `reference`."""
    sample = pd.DataFrame(row.fields for row in read_rows(path.with_suffix(_KEY_SUFFIX), ["id"])).set_index("id")
    labels: dict[str, str] = {}
    for row in read_rows(path, ["id", "label"]):
        name, label = row.get_text("id").strip(), row.get_text("label").strip().lower()
        if not label:
            continue
        if label not in LABELS:
            raise UserError(f"{row.location}: the label {label!r} is not one of {', '.join(LABELS)}.")
        if name not in sample.index:
            raise UserError(f"{row.location}: the sample had no response with the id {name!r}.")
        if labels.setdefault(name, label) != label:
            raise UserError(f"{row.location}: {name} already has another label.")
    return sample.loc[list(labels)].assign(reference=list(labels.values())).reset_index(drop=True)
