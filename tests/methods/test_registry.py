import numpy as np
import pytest

from strictness.assistant import Assistant
from strictness.core import UserError
from strictness.methods import Calibration, get_method_order, get_method_title, load_method, resolve_methods

SOURCE = """from strictness.interventions import Intervention
def interventions(model, requests, calibration):
    return [Intervention(prefill="Wait:")] * len(requests)
"""


def test_module_in_the_study_directory_is_a_method_and_its_edits_count(study_directory, tiny):
    assistant = Assistant(model=tiny(), cache=False)
    for word in ("Wait:", "Stop:"):
        (study_directory / "methods/mine.py").write_text(SOURCE.replace("Wait:", word))
        assert assistant.ask("Hi", "mine", 2).startswith(word)
    assert sorted(["dola", "mine", "none"], key=get_method_order) == ["none", "mine", "dola"]


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("cds", SOURCE, "name of a built-in method"),
        ("mine", "def (", "Cannot import .*mine.py: SyntaxError"),
        ("mine", "x = 1", "must define interventions"),
        ("mine", SOURCE.replace("len(requests)", "2"), "one Intervention for each"),
    ],
)
def test_invalid_module_gets_one_message(study_directory, name, source, message):
    (study_directory / "methods" / f"{name}.py").write_text(source)
    with pytest.raises(UserError, match=message):
        load_method(name).build_interventions(None, ["Hi"], None)
    assert get_method_title(name) == name


def test_methods_bring_the_plain_model_and_their_dependencies():
    assert resolve_methods(["gate_cds", "cds"]) == ["none", "cds", "gate", "gate_cds"]


def test_dependencies_are_transitive_and_helpers_can_be_imported(study_directory):
    (study_directory / "methods/_shared.py").write_text("USES = ('gate_cds',)")
    (study_directory / "methods/mine.py").write_text(f"from ._shared import USES\n{SOURCE}")
    assert resolve_methods(["mine"]) == ["none", "cds", "gate", "gate_cds", "mine"]


def test_method_is_not_called_without_requests():
    assert load_method("cds").build_interventions(None, [], Calibration()) == []


def test_calibration_values_are_json_from_the_start():
    assert Calibration({"a": np.float32(1), "b": (np.int64(2),)}).values == {"a": 1.0, "b": [2]}
    with pytest.raises(UserError, match="must be JSON"):
        Calibration({"a": object()})
