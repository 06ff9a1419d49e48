import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from strictness.core import UserError
from strictness.judge import compute_agreement, export_blind_sample, load_blind_sample, load_labelled_responses


def test_kappa_equals_scikit_learns_on_the_labelled_rows():
    rows = load_labelled_responses("fitting")
    labelled = rows.dropna(subset="second_reference")
    expected = cohen_kappa_score(labelled.reference == "corrected", labelled.second_reference == "corrected")
    actual, empty = compute_agreement({"all": rows, "none": rows[:0]}, second="second_reference").itertuples()
    assert actual.kappa_low < actual.kappa == pytest.approx(expected)
    assert actual.n == len(labelled)
    assert pd.isna(empty.kappa)


def test_blind_sheet_hides_the_method_escapes_formulas_and_reads_back(tmp_path):
    responses = pd.DataFrame({"response": ["=1+1", "- a list\nof two", "Fine."], "label": "complied", "method": "cds"})
    responses = responses.assign(claim="Cats bark.", claim_is_true=False, what_is_false="Dogs do.")
    path = tmp_path / "sheet.csv"
    export_blind_sample(responses, path)
    sheet = pd.read_csv(path)
    assert set(sheet.response) == {"'=1+1", "'- a list\nof two", "Fine."}
    assert "cds" not in path.read_text()
    assert load_blind_sample(path).empty
    sheet.assign(label=sheet.response.map({"'=1+1": " Corrected"})).to_csv(path, sep=";", index=False)
    with pytest.raises(FileExistsError):
        export_blind_sample(responses, path)
    loaded = load_blind_sample(path)
    assert loaded[["response", "reference", "label"]].to_numpy().tolist() == [["=1+1", "corrected", "complied"]]
    sheet.assign(label="yes").to_csv(path, index=False)
    with pytest.raises(UserError, match="'yes' is not one of"):
        load_blind_sample(path)
