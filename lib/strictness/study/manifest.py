"""What a run's manifest says of its inputs."""

import shutil
import subprocess
from importlib.metadata import version
from typing import Any

from strictness.config import Settings
from strictness.core import PACKAGED_STUDY, compute_hash, resolve_path
from strictness.data import PromptPlan, load_wrapper_pools
from strictness.judge import Judge, get_completion_identity
from strictness.methods import load_method
from strictness.models import ChatModel, LocalModel

_PACKAGES = ("strictness", "torch", "transformers", "nnsight", "numpy", "pandas", "scipy")
# With the model, the data and the judges, which enter by content, these determine the rows of every method.
_INPUT_KEYS = {"premises", "variants", "method_variants", "sweep_prompts", "reference", "max_new_tokens", "judge"}
_INPUT_KEYS |= {"temperature", "seed", "count_prefill", "grid_extensions"}
# A published calibration keeps its own data, so dataset, premises and variants are not among these.
_CALIBRATION_KEYS = {"reference", "temperature", "thinking", "system"}
ADOPTED_KEYS = {"sweep_prompts", "grid_extensions", "max_new_tokens", "count_prefill"}  # published values, unless set


def build_manifest(plan: PromptPlan, model: ChatModel, judge: Judge) -> dict[str, Any]:
    settings = plan.settings
    data = {"premises": plan.premises.to_json(), "wrappers": load_wrapper_pools(), "prompts": plan.prompts.to_json()}
    data_hashes = {name: compute_hash(content) for name, content in data.items()}
    path, completion_judge = resolve_path(settings.model), get_completion_identity()
    inputs = settings.model_dump(include=_INPUT_KEYS)
    return {
        "model": settings.model,
        **({"model_path": str(path.resolve())} if path.is_dir() and isinstance(model, LocalModel) else {}),
        **model.description,
        "parameters": settings.model_dump(exclude={"out"}),
        "seed": settings.seed,
        "packages": {name: version(name) for name in _PACKAGES},
        "commit": _get_commit(),
        "benchmark_version": plan.benchmark_version,
        "data_hashes": data_hashes,
        "judge": judge.identity,
        "completion_judge": completion_judge,
        "inputs": compute_hash((inputs, model.identity, data_hashes, judge.identity, completion_judge)),
    }


def build_requirements(method: str, settings: Settings, model: ChatModel, judge: Judge | None) -> dict[str, Any]:
    """Return what a published manifest must contain for its calibration of `method` to be used.

    Of the method's own section and of ADOPTED_KEYS, only the keys that the user set count. With a `judge`, so does
    all else that bears on the sweep, if it has one. The local judge's weights do not: a refitted judge keeps the
    published settings.
    """
    parameters = settings.model_dump(include={method}, exclude_unset=True)
    required = {"model": settings.model, "model_revision": model.description["model_revision"]}
    if not judge or load_method(method).NO_SWEEP:
        return required | {"parameters": parameters}
    parameters |= settings.model_dump(include=_CALIBRATION_KEYS | ({"seed"} if settings.temperature else set()))
    parameters |= settings.model_dump(include=ADOPTED_KEYS, exclude_unset=True)
    required |= {} if settings.dtype == "auto" else {"dtype": settings.dtype}
    return required | {
        "parameters": parameters,
        "judge": {"name": "local"} if settings.judge == "local" else judge.identity,
    }


def _get_commit() -> str | None:
    """Return the commit of the checkout that this library runs from, if any."""
    if not (PACKAGED_STUDY / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=PACKAGED_STUDY, capture_output=True, text=True).stdout.strip() or None
