"""Write the fingerprints of today's code to core/code_versions.json, keeping each tag's version.

Run this after an edit that changes no result. If results change, first change that tag's `version` in the file.
"""

import ast
import importlib.util
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat

from strictness.analysis import rank_settings
from strictness.core import code_versions, write_json
from strictness.engine import LastTokenExtractor
from strictness.judge.local import combine_windows, encode_windows
from strictness.judge.protocol import format_statement
from strictness.judge.remarks import build_segment_pairs, split_segments
from strictness.judge.values import build_value_pairs
from strictness.methods import list_methods, load_method
from strictness.methods.cast import MeanStateExtractor
from strictness.methods.dpa import AttentionExtractor, ControlPayloadExtractor, PayloadExtractor
from strictness.methods.gate import CheckStateExtractor
from strictness.methods.gate.proofreading import CopyPredictionExtractor
from strictness.methods.gate.tagger import build_windows, decode_claims, encode_text
from strictness.methods.iti import HeadOutputExtractor
from strictness.methods.tae import MixedHeadExtractor, PrecedingHeadExtractor
from strictness.runs import find_notebook
from strictness.study.mechanism import ClaimSiteExtractor, ClaimStateExtractor

EXTRACTORS = (
    LastTokenExtractor,
    PayloadExtractor,
    ControlPayloadExtractor,
    CheckStateExtractor,
    CopyPredictionExtractor,
    HeadOutputExtractor,
    ClaimSiteExtractor,
    ClaimStateExtractor,
    AttentionExtractor,
    MeanStateExtractor,
    MixedHeadExtractor,
    PrecedingHeadExtractor,
)


def import_definitions(notebook: str, directory: Path) -> Any:
    """Import a notebook's imports, functions and constants, without running its experiments."""
    cells = [cell.source for cell in nbformat.read(find_notebook(notebook).path, 4).cells if cell.cell_type == "code"]
    definitions = [
        ast.unparse(node)
        for node in ast.parse("\n".join(cells)).body
        if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)
        or (isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).isupper())
    ]
    path = directory / f"notebook_{notebook}.py"
    path.write_text("\n".join(definitions), encoding="utf-8")
    spec: Any = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def list_versioned_code(directory: Path) -> Iterator[tuple[str, tuple[Any, ...]]]:
    yield from ((extractor.STORE_TAG, (extractor,)) for extractor in EXTRACTORS)
    yield "judge", (format_statement, encode_windows, combine_windows)
    yield "values", (split_segments, build_value_pairs)
    yield "tagger", (build_windows, encode_text, decode_claims)
    yield "remarks", (build_segment_pairs,)
    for method in map(load_method, list_methods()):
        fit = getattr(import_definitions(method.NOTEBOOK, directory), f"fit_{method.name}") if method.NOTEBOOK else None
        if fit := fit or method.fit:
            yield f"fit {method.name}", (fit, method.module.interventions, rank_settings)


def compute_registry() -> dict[str, dict[str, str]]:
    with tempfile.TemporaryDirectory() as directory:
        return {
            tag: {"version": "1"}
            | code_versions.REGISTRY.get(tag, {})
            | {"fingerprint": code_versions.compute_fingerprint(*code)}
            for tag, code in list_versioned_code(Path(directory))
        }


if __name__ == "__main__":
    write_json(code_versions.REGISTRY_PATH, compute_registry())
