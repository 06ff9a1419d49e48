from pathlib import Path

import pytest

from strictness.config import load_grid, load_notebook_settings
from strictness.core import UserError
from strictness.methods import list_runnable_methods

ROOT = Path(__file__).parents[2]
QUICK = ROOT / "params" / "quick.yml"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"varaints": "2"}, r"varaints is not a parameter \(did you mean variants"),
        ({"cds.layer": "[0.5]"}, r"cds.layer is not a parameter \(did you mean layers"),
        ({"variants": "two"}, "variants: Input should be a valid integer, not 'two'"),
        ({"variants": "true"}, "variants: Input should be a valid integer"),
        ({"variants": "11"}, "less than or equal to 10"),
        ({"cds.layers": "[11]"}, "fractions of the depth"),
        ({"dpa.early": "[0.7, 0.9]"}, "early first"),
        ({"judge": "gpt"}, "judge"),
        ({"judge": "{base_url: 'http://localhost'}"}, "give either model"),
        ({"models": "[]"}, "models is empty"),
        ({"methods": "[none"}, "not valid YAML"),
    ],
)
def test_bad_parameters_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        load_grid(QUICK, overrides)


def test_repeated_key_is_refused(tmp_path):
    (tmp_path / "p.yml").write_text("variants: 2\nvariants: 3\n")
    with pytest.raises(UserError, match="variants is given twice"):
        load_grid(tmp_path / "p.yml", {})


def test_grid_crosses_models_and_data_sets_into_distinct_directories():
    grid = load_grid(
        QUICK, {"models": "[a/final, b/final]", "datasets": "[builtin, my facts.csv]", "cds.layers": "[0.2]"}
    )
    assert [each.run_name for each in grid] == [
        "final-n36-1",
        "final-my-facts-n36-2",
        "final-n36-3",
        "final-my-facts-n36-4",
    ]
    assert (grid[0].cds.layers, grid[0].cds.strengths) == ([0.2], load_grid(QUICK, {})[0].cds.strengths)


def test_entry_has_its_own_parameters_and_the_command_line_overrides_them():
    qwen, llama, served, *_ = load_grid(ROOT / "params" / "paper.yml", {"max_new_tokens": "16", "cds.strengths": "[5]"})
    assert (qwen.cds.layers, qwen.cds.strengths, llama.cds.absolute) == ([11], [5], False)
    assert (served.max_new_tokens, list_runnable_methods(served)) == (16, ["none", "instruction"])


def test_papermills_text_is_parsed_and_its_misspellings_are_refused():
    settings = load_notebook_settings({"methods": "[cds]", "cds": "{absolute: true, layers: [11]}", "unrelated": 1})
    assert (settings.methods, settings.cds.layers) == (["cds"], [11])
    with pytest.raises(UserError, match="sead is not a parameter"):
        load_notebook_settings({"In": ["", "# Parameters\nsead = 1\n"], "sead": 1})


@pytest.mark.parametrize("path", sorted(ROOT.glob("params/*.yml")), ids=lambda path: path.name)
def test_shipped_parameter_files_are_valid(path):
    assert load_grid(path, {})


def test_cell_values_override_the_parameter_file_unless_papermill_injects_the_file(monkeypatch):
    monkeypatch.chdir(ROOT / "notebooks")
    (reference,) = load_grid(ROOT / "params" / "reference.yml", {})
    namespace = {"parameter_file": "params/reference.yml", "premises": None, "cds": {"layers": [0.2]}, "seed": 3}
    settings = load_notebook_settings(namespace)
    assert (settings.cds.layers, settings.cds.strengths, settings.seed) == ([0.2], reference.cds.strengths, 3)
    injected = '# Parameters\nparameter_file = "params/reference.yml"\nseed = 3'
    assert load_notebook_settings(namespace | {"In": [injected]}) == reference.model_copy(update={"seed": 3})
    with pytest.raises(UserError, match="did you mean temperature"):
        load_notebook_settings({"In": ["parameter_file = None\ntemprature = 1"], "temprature": 1})
    with pytest.raises(UserError, match="describes 2 runs"):
        load_notebook_settings({"parameter_file": "params/small.yml"})


@pytest.mark.parametrize("datasets", ["[a/data.csv, b/data.csv, data-1.csv]", "[Data.csv, data.csv, data.xlsx]"])
def test_no_two_runs_share_a_directory(datasets):
    grid = load_grid(QUICK, {"datasets": datasets, "premises": "null"})
    assert len({settings.run_name.casefold() for settings in grid}) == 3


def test_thinking_raises_the_default_token_limit():
    assert [load_grid(QUICK, {"thinking": x})[0].max_new_tokens for x in ("false", "true")] == [256, 2048]
