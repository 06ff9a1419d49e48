"""Store keys of format version 1. The expected values were computed with release 0.2.0, and must never change."""

import importlib.util
import runpy
from pathlib import Path

import numpy as np
import pytest

from strictness import interventions as edits
from strictness.config import DecodingConfig
from strictness.core import code_versions, compute_hash, compute_keys, get_code_version
from strictness.engine import LastTokenExtractor, TokenizedClaimPrompt
from strictness.judge import JudgeInput
from strictness.methods import Calibration
from strictness.methods.dpa import ControlPayloadExtractor, PayloadExtractor
from strictness.methods.iti import HeadOutputExtractor
from strictness.study.mechanism import ClaimSiteExtractor, ClaimStateExtractor

IDENTITY, VECTOR = ("revision", "float32"), np.arange(4.0)
PAYLOAD = {"early": [1], "late": [2], "percentile": 80.0, "layer": 3}
SOURCE = """
import functools
LIMIT = 1

@functools.cache
def scale(x):
    return 2 * x

class Base:
    offset = 0
    def __call__(self, values):
        '''A docstring.'''
        total = scale(values)
        return min(total, LIMIT)

class Derived(Base):
    def __call__(self, values):
        return super().__call__(values)
"""


@pytest.mark.parametrize(
    ("edit", "exact", "approximate"),
    [
        (edits.SteeringVector(3, VECTOR), "b9d7581e46dc4729", "2d33e0ce2354f5a0"),
        (edits.HeadSteeringVector(3, VECTOR), "8709352f1704b361", "87c7fbb3895b2d27"),
        (edits.ActivationPatch(2, (1, 5), np.ones((2, 4))), "e8f5e53790c4707a", "a7307ac495dbd441"),
        (edits.AttentionBias((1, 2), (3,), 4.0), "a3846b0c28b25453", "a3846b0c28b25453"),
        (edits.DolaContrast((1, 3)), "aefb0ebf6aa59519", "aefb0ebf6aa59519"),  # blocks 0 and 2
        (edits.RepetitionPenalty(1.2), "ac0f83f8058eb8c3", "ac0f83f8058eb8c3"),
    ],
)
def test_response_keys_are_frozen(edit, exact, approximate):
    request = edits.GenerationRequest((1, 2, 3), (edit,))
    keys = [compute_keys((IDENTITY, DecodingConfig(64)), [request], flag)[0][:16] for flag in (False, True)]
    assert keys == [exact, approximate]


@pytest.mark.parametrize(
    ("extractor", "expected"),
    [
        (LastTokenExtractor([1]), "437ed6920a0bdcac"),
        (PayloadExtractor(**PAYLOAD), "1949461911b2a847"),
        (ControlPayloadExtractor(**PAYLOAD), "c076d5061c36bfc9"),
        (HeadOutputExtractor([1]), "7566c1ad913e2d9e"),
        (ClaimSiteExtractor([1], [2]), "50d7906652bad628"),
        (ClaimStateExtractor([1]), "30d40503b1a0dd2b"),
    ],
)
def test_activation_keys_are_frozen(extractor, expected):
    context = IDENTITY, extractor, get_code_version(extractor.STORE_TAG, type(extractor))
    assert compute_keys(context, [TokenizedClaimPrompt((1, 2), ((0, 1), (1, 2)), (0, 2), (1,))])[0][:16] == expected


def test_verdict_and_timing_keys_are_frozen():
    assert compute_hash(JudgeInput("claim", "response", "note", True, "twin", "prompt"))[:16] == "16a1c0049cbc5303"
    assert compute_hash(Calibration({"a": 1}, {"b": VECTOR}))[:16] == "9884675518649281"


def test_registered_fingerprints_match_the_code():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "register_code_versions.py"))
    assert script["compute_registry"]() == code_versions.REGISTRY, "see scripts/register_code_versions.py"


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("A docstring.", "Another.", True),
        ("total", "result", True),
        ("Base", "Parent", True),
        ("(self, values):", "(self, values: int) -> int:  # a comment", True),
        ("offset = 0", "offset = 1", False),
        ("min(", "max(", False),
        ("2 * x", "3 * x", False),
        ("LIMIT = 1", "LIMIT = 2", False),
    ],
)
def test_code_version_follows_behaviour_of_bases_helpers_and_constants(tmp_path, old, new, is_same):
    versions = []
    for name, source in {"before": SOURCE, "after": SOURCE.replace(old, new)}.items():
        (tmp_path / f"{name}.py").write_text(source)
        spec = importlib.util.spec_from_file_location(name, tmp_path / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        versions.append(get_code_version("unregistered", module.Derived))
    assert (versions[0] == versions[1]) == is_same
