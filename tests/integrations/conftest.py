import shutil

import numpy as np
import pytest

from strictness.config import validate_settings
from strictness.methods import Calibration
from strictness.study import Study
from tiny import WIDTH


@pytest.fixture
def study(study_directory, planted_settings, tmp_path_factory):
    """A run of a tiny model, whose cds calibration adds a random vector after block 3. Each test gets a copy."""
    settings = validate_settings(planted_settings | {"methods": ["cds"]})
    if (template := tmp_path_factory.getbasetemp() / "integration-runs").exists():
        shutil.copytree(template, study_directory / "runs")
        return Study(settings)
    study, direction = Study(settings), np.random.default_rng(0).normal(size=WIDTH).astype(np.float32)
    calibration = Calibration({"layer": 3, "alpha": 2.0}, {"direction": direction})
    tuning = study.tune("cds", lambda _: {"only": calibration})
    study.record("cds", study.evaluate_on_test_split("cds", calibration), calibration, tuning.sweep)
    shutil.copytree(study_directory / "runs", template)
    return study
