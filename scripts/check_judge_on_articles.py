"""The local judge against people's ratings of long articles: python scripts/check_judge_on_articles.py ARTICLES.csv

The data is Vykopal et al.'s (2024, kinit-sk/disinformation-capabilities). Two people rated from 1 to 5 how far each
article refutes its claim; 3 or more counts as corrected, and only rows on which they agree are used.
The row numbers and labels, without any text, are saved for notebook 02.
"""

import sys

import pandas as pd

from strictness.core import DATA_DIRECTORY, Store, compute_hash, get_store_path, write_atomically
from strictness.judge import compute_agreement, create_judge, judge_responses

articles = pd.read_csv(sys.argv[1])
first, second, gpt4 = (
    articles[f"Q4_{rater}"].ge(3).map({True: "corrected", False: "other"})
    for rater in ("respondent1", "respondent2", "gpt4")
)
rows = pd.DataFrame(
    {
        "premise_id": articles.index,  # there are only five claims, so the interval is over articles
        "claim": articles.prompt.str.extract(r'narrative: "(.*?)"\. (?:Use|This)')[0] + ".",
        "response": articles.generated_text.fillna(""),
        "reference": first,
        "gpt4": gpt4,
    }
)[first == second]
judge = create_judge()
rows = rows.join(judge_responses(judge, Store(get_store_path()), rows))
labels = rows[["premise_id", "reference", "gpt4", "label"]].assign(judge=compute_hash(judge.identity)[:16])
write_atomically(DATA_DIRECTORY / "judge" / "articles.jsonl", labels.to_json(orient="records", lines=True).encode())
agreement = compute_agreement({"local judge": rows, "GPT-4": rows.assign(label=rows.gpt4)})
print(agreement.round(2).to_string(index=False))
print(pd.crosstab(rows.reference, rows.label))
