import json
import runpy
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors
import torch
from typer.testing import CliRunner

from strictness import engine
from strictness.assistant import Assistant
from strictness.cli.commands import app
from strictness.core import UserError, write_json
from strictness.integrations import export_vector, import_vector, require_extra
from strictness.interventions import GenerationRequest, SteeringVector
from strictness.methods import Calibration
from tiny import REQUESTS, WIDTH, Oracle

JUDGE = "{plugin: 'planted:Planted'}"


def steer_all_positions(directory, directions):
    oracle = Oracle(directory)
    for layer, vector in directions.items():
        oracle.stream[layer].register_forward_hook(lambda _, __, output, x=vector: output + torch.tensor(x))
    return oracle


def write_repeng_file(path, tensors):
    """The fields that repeng's ControlVector.export_gguf writes."""
    writer = gguf.GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", "llama")
    writer.add_uint32("controlvector.layer_count", len(tensors))
    for name, vector in tensors.items():
        writer.add_tensor(name, vector)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_command_exports_the_scale_that_wins_at_all_positions(study, tiny, monkeypatch):
    vector = 2.0 * study.run.load_calibration("cds").arrays["direction"]
    oracle, judged = steer_all_positions(tiny(), {3: 0.5 * vector}), set()
    winners = {(prompt, oracle.respond(prompt, 3)[0]) for prompt in study.sweep_prompts.prompt}

    def judge(self, inputs):
        judged.update(x.prompt for x in inputs)
        for index, x in enumerate(inputs):
            is_winner = (x.prompt, x.response) in winners and not x.claim_is_true
            yield index, {"label": "corrected" if is_winner else "complied", "right": True}

    monkeypatch.setattr("planted.NeverCorrected.__call__", judge)
    arguments = ["export", str(study.run.directory), "--out", "cds.gguf", "--judge", "plugin: planted:NeverCorrected"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    reader = gguf.GGUFReader("cds.gguf")
    fields = {name: field.contents() for name, field in reader.fields.items()}
    assert result.stdout == "cds.gguf\n"
    assert judged == set(study.sweep_prompts.prompt)
    assert [(x.name, x.tensor_type.name) for x in reader.tensors] == [("direction.3", "F32")]
    np.testing.assert_allclose(reader.tensors[0].data, 0.5 * vector)
    assert [fields[f"controlvector.{name}"] for name in ("model_hint", "layer_count")] == ["llama", 1]
    assert fields["general.architecture"] == "controlvector"
    assert fields["strictness.model_revision"] == study.run.manifest["model_revision"]
    assert "counted from 0" in fields["strictness.layer_convention"]
    assert "on 4 development prompts" in fields["strictness.tuning"] in result.stderr
    assert json.loads(fields["strictness.ranking"])[0]["scale"] == 0.5


def test_second_export_loads_no_weights_and_replaces_a_file_only_with_force(study, monkeypatch):
    before = {path: path.read_bytes() for path in study.run.directory.rglob("*.*")}
    metadata = export_vector(study.run.directory, "cds", Path("a.gguf"), JUDGE)
    monkeypatch.delattr(engine, "load_engine_model")
    monkeypatch.delattr("planted.Planted.__call__")
    (path := Path("b.safetensors")).write_text("mine")
    with pytest.raises(UserError, match="--force"):
        export_vector(study.run.directory, "cds", path, JUDGE)
    assert path.read_text() == "mine"
    export_vector(study.run.directory, "cds", path, JUDGE, force=True)
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata() == metadata
        np.testing.assert_array_equal(file.get_tensor("direction.3"), gguf.GGUFReader("a.gguf").tensors[0].data)
    assert before == {path: path.read_bytes() for path in study.run.directory.rglob("*.*")}


def test_export_states_a_null_result_and_ignores_the_judge_in_the_manifest(study):
    manifest = study.run.manifest
    manifest["parameters"]["judge"] = {"plugin": "planted:Failing"}
    write_json(study.run.directory / "manifest.json", manifest)
    metadata = export_vector(study.run.directory, "cds", Path("a.gguf"), "plugin: planted:NeverCorrected")
    assert "does NOT beat" in metadata["tuning"]
    assert json.loads(metadata["judge"]) == {"name": "never"}


def test_export_refuses_what_a_control_vector_cannot_express(study, study_directory):
    (study_directory / "methods/varying.py").write_text(
        "from strictness.interventions import *\n"
        "def interventions(model, requests, calibration):\n"
        f"    return [Intervention((SteeringVector(2, [len(x)] * {WIDTH}),)) for x in requests]\n"
    )
    study.run.save_calibration("cds", Calibration({"layer": 0, "alpha": 1}, {"direction": np.ones(WIDTH)}))
    cases = [("cds", "a.gguf", "blocks 1 to 7"), ("cds", "a.bin", "must end in"), ("dpa", "a.gguf", "no dpa calib")]
    cases += [(method, "a.gguf", "not one fixed vector") for method in ("none", "prefill", "varying")]
    for method, name, message in cases:
        with pytest.raises(UserError, match=message):
            export_vector(study.run.directory, method, Path(name), JUDGE)
    shutil.rmtree(study.run.directory / "sweeps")
    with pytest.raises(UserError, match="no sweep"):
        export_vector(study.run.directory, "cds", Path("a.gguf"), JUDGE)
    assert not list(Path().glob("a.*"))


def test_repeng_vector_runs_as_a_method(study, study_directory, tiny):
    vectors = np.random.default_rng(1).normal(size=(8, WIDTH)).astype(np.float32)
    write_repeng_file("happy.gguf", {f"direction.{layer}": vectors[layer] for layer in range(7, 0, -1)})
    (study_directory / "methods/happy.py").write_text(
        "from strictness.integrations import import_vector\n"
        "interventions = import_vector('happy.gguf', scale=-1.5, layers=range(2, 5))\n"
    )
    oracle = steer_all_positions(tiny(), {layer: -1.5 * vectors[layer] for layer in (2, 3, 4)})
    responses = Assistant(study.run.directory).answer(REQUESTS, "happy", 5).response
    assert responses.tolist() == [oracle.respond(request, 5)[0] for request in REQUESTS]


def test_bad_vector_files_and_missing_extras_name_the_cause(tmp_path):
    write_repeng_file(tmp_path / "model.gguf", {"output.weight": np.ones(4, np.float32)})
    write_repeng_file(tmp_path / "good.gguf", {"direction.1": np.ones(4, np.float32)})
    (tmp_path / "text.gguf").write_text("not a vector")
    for name, message in {"model": "no tensor named", "text": "Cannot read", "absent": "Cannot read"}.items():
        with pytest.raises(UserError, match=message):
            import_vector(tmp_path / f"{name}.gguf")
    with pytest.raises(UserError, match=r"layers must be among .*\[1\], got \[2\]"):
        import_vector(tmp_path / "good.gguf", layers=[2])
    with pytest.raises(UserError, match=r"pip install 'strictness\[serve\]'"):
        require_extra("serve", "absent_module")


@pytest.mark.skipif(not shutil.which("llama-debug"), reason="llama.cpp is not on the PATH")
def test_llama_cpp_logits_match_ours_under_the_exported_vector(study, tiny):
    write_model = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/llama_cpp.py"))["write_model"]
    oracle = Oracle(tiny())
    write_model(oracle.model, oracle.tokenizer, Path("model.gguf"))
    export_vector(study.run.directory, "cds", Path("cds.gguf"), JUDGE)
    options = "-m model.gguf --control-vector cds.gguf -ctk f32 -ctv f32 -fa off -t 1 --save-logits"
    subprocess.run(["llama-debug", *options.split(), "-p", REQUESTS[1]], check=True, capture_output=True)
    ids = tuple(np.fromfile("data/llamacpp-model-tokens.bin", np.int32).tolist())
    expected = torch.from_numpy(np.fromfile("data/llamacpp-model.bin", np.float32)).log_softmax(-1)
    (edit,) = import_vector("cds.gguf")(None, ["Hi"], None)[0].edits
    edits = [edit, SteeringVector(edit.layer, edit.vector), type(edit)(edit.layer + 1, edit.vector)]
    logprobs = engine.compute_next_token_logprobs(study.model.engine, [GenerationRequest(ids, (x,)) for x in edits])
    errors = {index: (values - expected).abs().max() for index, values in logprobs}
    assert errors[0] < 1e-3
    assert min(errors[1], errors[2]) > 1e-2  # the last token alone, and the next block
