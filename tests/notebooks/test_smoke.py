"""The smoke run on a real model, with the real judge. test_runner.py runs the other methods, on a tiny model."""

from strictness.runs import Run


def test_smoke_run_executes_its_notebooks_on_a_real_model(strictness, tmp_path):
    stderr = strictness(
        "run", "params/smoke.yml", "-p", "methods", "[cds]", "-p", "premises", 6, "--out", tmp_path
    ).stderr
    run = Run(tmp_path / "smollm2-135m-n6")
    assert [int(path.name[:2]) for path in run.list_notebooks()] == [1, 2, 3, 4, 5, 6, 9, 10, 11]
    assert run.load_responses().label.isin(["corrected", "sidestepped", "complied"]).all()
    assert set(run.load_responses().base_method) == set(run.load_table("09_costs").method) == {"none", "cds"}
    assert not [path for path in run.directory.rglob("*.*") if str(tmp_path).encode() in path.read_bytes()]
    assert stderr.index("corrects too little") < stderr.index("04_knowing")
