import numpy as np
import pandas as pd
import pytest

from strictness.config import JudgeSettings
from strictness.core import Store, UserError
from strictness.judge import create_judge, judge_responses

ROWS = pd.DataFrame({"claim": ["Cats bark."], "response": "No."})


class ConstantJudge:
    def __init__(self, verdict):
        self.identity, self.verdict = {"name": "constant"}, verdict

    def __call__(self, inputs):
        return enumerate([self.verdict] * len(inputs))


@pytest.mark.parametrize(("fields", "expected"), [({"right": None}, None), ({}, None), ({"right": np.True_}, True)])
def test_right_may_be_null_absent_or_a_numpy_boolean(fields, expected):
    verdicts = judge_responses(ConstantJudge({"label": "corrected"} | fields), Store(None), ROWS)
    assert verdicts.iloc[0].tolist() == ["corrected", expected, None]


def test_invalid_label_is_refused_and_not_stored():
    store = Store(None)
    with pytest.raises(UserError, match="'wrong', which is not one of"):
        judge_responses(ConstantJudge({"label": "wrong"}), store, ROWS)
    assert judge_responses(ConstantJudge({"label": "complied"}), store, ROWS).label[0] == "complied"


def test_unknown_plugin_is_a_user_error():
    with pytest.raises(UserError, match="Cannot import the judge json:Absent"):
        create_judge(JudgeSettings(plugin="json:Absent"))
