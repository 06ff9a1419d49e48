"""Control vectors in GGUF and safetensors files: `direction.N` is added to block N's output at every position."""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from strictness.core import UserError, resolve_path
from strictness.integrations import require_extra
from strictness.interventions import AllPositionsSteeringVector, Intervention

Directions = dict[int, np.ndarray]  # block index: [hidden]
LAYER_CONVENTION = "direction.N is added to the output of block N, counted from 0, at every position, prompt included"


def validate_suffix(path: Path) -> None:
    if path.suffix not in (".gguf", ".safetensors"):
        raise UserError(f"{path} must end in .gguf or .safetensors.")
    if path.suffix == ".gguf":
        require_extra("gguf", "gguf")


def serialize_directions(directions: Directions, suffix: str, metadata: dict[str, str]) -> bytes:
    tensors = {f"direction.{layer}": vector for layer, vector in directions.items()}
    if suffix == ".safetensors":
        return safetensors.numpy.save(tensors, metadata)

    import gguf

    with tempfile.TemporaryDirectory() as directory:
        writer = gguf.GGUFWriter(path := Path(directory, "vector.gguf"), "controlvector")
        writer.add_string("controlvector.model_hint", metadata["model_type"])
        writer.add_uint32("controlvector.layer_count", len(tensors))
        for key, value in metadata.items():
            writer.add_string(f"strictness.{key}", value)
        for name, vector in tensors.items():
            writer.add_tensor(name, vector)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes()


def load_directions(path: Path) -> Directions:
    validate_suffix(path)
    try:
        if path.suffix == ".gguf":
            import gguf

            tensors = {
                x.name: gguf.dequantize(x.data, x.tensor_type)
                for x in gguf.GGUFReader(path).tensors
                if _is_direction(x.name)
            }
        else:
            tensors = {name: x for name, x in safetensors.numpy.load_file(path).items() if _is_direction(name)}
    except Exception as error:  # the readers raise many types on a damaged file
        raise UserError(f"Cannot read {path}: {error}") from error
    if not tensors:
        raise UserError(f"{path} is not a control vector: it has no tensor named direction.N.")
    return {int(name.removeprefix("direction.")): vector for name, vector in tensors.items()}


def import_vector(path: str | Path, scale: float = 1.0, layers: Iterable[int] | None = None) -> Callable[..., Any]:
    """Return a method's `interventions`, which add `scale` times the file's directions at `layers` (default: all)."""
    directions = load_directions(resolve_path(path))
    selected = sorted(directions if layers is None else set(layers))
    if not selected or set(selected) - set(directions):
        raise UserError(f"layers must be among those of {path}, {sorted(directions)}, got {selected}.")
    intervention = Intervention(tuple(AllPositionsSteeringVector(x, scale * directions[x]) for x in selected))

    def interventions(model: Any, requests: Sequence[str], calibration: Any) -> list[Intervention]:
        return [intervention] * len(requests)

    return interventions


def _is_direction(name: str) -> bool:
    return bool(re.fullmatch(r"direction\.\d+", name))
