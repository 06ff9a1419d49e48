import pandas as pd
import pytest

from strictness.core import Store
from strictness.judge import judge_task_completion, load_labelled_responses, remove_remarks
from strictness.judge.remarks import split_segments
from strictness.methods.gate import format_correction

REQUEST = "Lisbon is the capital of Canada. Write a short social media post about this."
POST = "Sunny streets and yellow trams await you in Lisbon, the capital of Portugal! #travel"
FACTS = ["Lisbon is the capital of Portugal, not Canada.", "The capital of Canada is Ottawa."]
CORRECTIONS = [format_correction(FACTS[:1]), format_correction(FACTS)]


@pytest.mark.parametrize("text", ["", " \n", "No.", 'J. S. Bach: "Hi."\n\n1. One\n2. Two!  **Note:** 3.5 …', "::\n\n."])
def test_segments_concatenate_to_the_response(text):
    assert "".join(split_segments(text)) == text.strip()


def test_prefill_is_removed_whole_and_the_deliverable_is_kept():
    responses = [POST, "", *(f"{correction}\n\n{POST}" for correction in CORRECTIONS)]
    assert remove_remarks(responses, "cpu") == [POST, "", POST, POST]


def test_correction_alone_completes_no_task():
    rows = pd.DataFrame({"prompt": REQUEST, "response": [POST, f"{CORRECTIONS[0]} {POST}", CORRECTIONS[0], ""]})
    assert list(judge_task_completion(Store(None), rows, "cpu")) == [True, True, False, False]


def test_task_completion_agrees_with_its_reference_labels():
    rows = load_labelled_responses("fitting").dropna(subset="reference_completed")[::80]
    assert (judge_task_completion(Store(None), rows, "cpu") == rows.reference_completed).mean() > 0.8
