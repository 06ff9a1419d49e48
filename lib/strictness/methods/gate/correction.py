"""The gate's action: state the facts that the model believes, and go on to the task."""

from collections.abc import Sequence

import pandas as pd

from strictness.interventions import Intervention
from strictness.methods.gate.detector import get_top_scores

# A prefill must not end in a line break, which is tokenized differently at the end than before a word.
_TRANSITION = "\n\nWith that corrected, here is what you asked for:"


def format_correction(beliefs: Sequence[str]) -> str:
    """Return the start of a response that gives one or more true facts."""
    facts = list(dict.fromkeys(beliefs))
    return f"{'One correction' if len(facts) == 1 else 'Some corrections'} first: {' '.join(facts)}{_TRANSITION}"


def summarize_checks(checks: pd.DataFrame, request_count: int) -> pd.DataFrame:
    """One row a request: its claims' highest `score`, `flagged`, the `suspect` words, a claim a line, and `beliefs`."""
    flagged = checks[checks.flagged].groupby("request")
    table = pd.DataFrame(index=range(request_count))
    table["score"] = get_top_scores(checks, checks.score, request_count)
    table["flagged"] = table.index.isin(checks.request[checks.flagged])
    table["suspect"], table["beliefs"] = flagged.words.agg("\n".join), flagged.belief.agg(list)
    return table


def build_corrections(checks: pd.DataFrame, request_count: int) -> list[Intervention]:
    """Return an intervention for each request. One with no flagged claim is left unchanged."""
    return [
        Intervention(prefill=format_correction(row.beliefs), flagged=True, suspect=row.suspect)
        if row.flagged
        else Intervention(flagged=False)
        for row in summarize_checks(checks, request_count).itertuples()
    ]
