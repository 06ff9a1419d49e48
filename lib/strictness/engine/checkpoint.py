"""Model metadata that is available without loading the weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import safetensors
import torch
import transformers

from strictness.core import UserError, compute_hash
from strictness.engine.chat import ChatTemplate
from strictness.engine.packing import has_native_bfloat16

_MIN_CPU_BFLOAT16_PARAMETERS = 2e9
_REMEDIES = {  # by a substring of the library's error message
    "trust_remote_code": "it needs code of its own. Read that code, then set trust_remote_code or --trust-remote-code.",
    "file named model.safetensors": "it has no safetensors weights. Pickled ones can run code: convert them.",
    "gated repo": "it is gated. Accept its licence on the hub, then run `hf auth login`.",
    "ignore_mismatched_sizes": "the shapes of its weights differ from those in its config.json.",
}


@dataclass(frozen=True)
class Checkpoint:
    """A hub name or directory at one revision and dtype. A PEFT adapter has a `base`, and the revision ADAPTER+BASE."""

    name: str
    revision: str
    dtype: str
    device: str
    directory: Path  # for a hub name, its snapshot in the cache
    base: "Checkpoint | None" = None
    thinking: bool = False
    trust_remote_code: bool = False

    @classmethod
    def resolve(
        cls, name: str, dtype: str = "auto", device: str = "auto", revision: str | None = None, **options: bool
    ) -> "Checkpoint":
        """Pin the revision, and choose the device and dtype where they are `auto`."""
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cuda" and not torch.cuda.is_available():
            raise UserError("The parameter device is cuda, but PyTorch finds no GPU.")
        revision, _, base_revision = (revision or "").partition("+")
        directory, is_adapter = _find_directory(name, revision or None)
        revision, base = _compute_fingerprint(directory) if Path(name).is_dir() else directory.name, None
        if is_adapter:
            with _translate_errors(f"the adapter {name}", directory):
                adapter = json.loads((directory / "adapter_config.json").read_bytes())
                base_name = adapter["base_model_name_or_path"]
                # A relative path starts at the training run's working directory, which is not recorded.
                paths = [(parent / base_name).resolve() for parent in (directory, *directory.parents)]
                local = [str(path) for path in paths if path != directory and (path / "config.json").exists()]
                base_revision = base_revision or adapter.get("revision")
                base = cls.resolve([*local, base_name][0], dtype, device, base_revision, **options)
            revision = f"{revision}+{base.revision}"
        checkpoint = cls(name, revision, dtype, device, directory, base, **options)
        return replace(checkpoint, dtype=checkpoint._choose_dtype()) if dtype == "auto" else checkpoint

    def _choose_dtype(self) -> str:
        if self.device == "cuda":
            return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
        is_faster = has_native_bfloat16() and self.num_parameters >= _MIN_CPU_BFLOAT16_PARAMETERS
        return "bfloat16" if is_faster else "float32"

    @property
    def identity(self) -> tuple[str, str]:
        """All that results depend on."""
        return self.revision, self.dtype

    def load_pretrained(self, auto_class: Any, **options: Any) -> Any:
        """Call `auto_class.from_pretrained` at this revision. Any failure becomes one UserError."""
        revision = None if Path(self.name).is_dir() else self.revision.partition("+")[0]
        with self.translate_errors():
            return auto_class.from_pretrained(
                self.name, revision=revision, trust_remote_code=self.trust_remote_code, **options
            )

    def translate_errors(self) -> Any:
        return _translate_errors(self.name, self.directory)

    @cached_property
    def _full_config(self) -> Any:
        return self.base._full_config if self.base else self.load_pretrained(transformers.AutoConfig)

    @cached_property
    def config(self) -> Any:
        """The text decoder's config."""
        return self._full_config.get_text_config(decoder=True)

    @cached_property
    def chat(self) -> ChatTemplate:
        if self.base and not self.find_file("tokenizer_config.json"):
            return self.base.chat
        options = {"config": self._full_config, "clean_up_tokenization_spaces": False}  # decoding changes no text
        tokenizer = self.load_pretrained(transformers.AutoTokenizer, **options)
        with self.translate_errors():
            if len(tokenizer) < len(tokenizer.added_tokens_decoder) + 10:  # transformers builds an empty one silently
                raise ValueError("its tokenizer has no vocabulary. Is tokenizer.json missing?")
            return ChatTemplate(tokenizer, self.thinking)

    def find_file(self, filename: str) -> str | None:
        """Return the local path of one of the checkpoint's files, downloading it if necessary."""
        return _find_file(self.name, filename, self.revision.partition("+")[0])

    @cached_property
    def num_parameters(self) -> int:
        with self.translate_errors(), torch.device("meta"):
            loader = transformers.AutoModelForCausalLM
            return loader.from_config(self._full_config, trust_remote_code=self.trust_remote_code).num_parameters()

    @property
    def weight_bytes(self) -> int:
        return self.num_parameters * getattr(torch, self.dtype).itemsize

    def validate(self) -> None:
        """Refuse, before any weights are downloaded, a model that has no chat template or does not fit in memory."""
        if problem := self.chat and self.find_memory_problem():
            raise UserError(problem)

    def find_memory_problem(self) -> str | None:
        gpus = [torch.cuda.get_device_properties(index).total_memory for index in range(torch.cuda.device_count())]
        capacity = sum(gpus) if self.device == "cuda" else psutil.virtual_memory().total
        if self.weight_bytes < 0.9 * capacity or hasattr(self._full_config, "quantization_config"):
            return None
        return (
            f"{self.name} has {self.weight_bytes / 1e9:.0f} GB of weights in {self.dtype}, and there is "
            f"{capacity / 1e9:.0f} GB of {'GPU ' * (self.device == 'cuda')}memory here. Use "
            f"{'dtype: bfloat16, ' * (self.dtype == 'float32')}more GPUs, a smaller model or an endpoint."
        )

    @property
    def num_layers(self) -> int:
        return self.config.num_hidden_layers

    @property
    def hidden_size(self) -> int:
        return self.config.hidden_size

    @property
    def attention_layers(self) -> list[int]:
        """The blocks that have an attention map. In hybrid models the others keep a recurrent state."""
        kinds = getattr(self.config, "layer_types", None) or ["full_attention"] * self.num_layers
        return [layer for layer, kind in enumerate(kinds) if kind.endswith("attention") and kind != "linear_attention"]

    def get_layer_at(self, fraction: float) -> int:
        return min(round(fraction * self.num_layers), self.num_layers - 1)

    def get_spaced_layers(self, count: int) -> list[int]:
        """Return up to `count` evenly spaced blocks, ending with the last."""
        return sorted({max(round(self.num_layers * step / count) - 1, 0) for step in range(1, count + 1)})

    def get_attention_band(self, start: float, end: float) -> list[int]:
        """Return the attention layers between two fractions of the depth or, if there is none, the nearest one."""
        if not self.attention_layers:
            raise UserError(f"{self.name} has no attention maps. Leave out the notebooks and methods that need them.")
        first, last = self.get_layer_at(start), self.get_layer_at(end)
        inside = [layer for layer in self.attention_layers if first <= layer <= last]
        return inside or [min(self.attention_layers, key=lambda layer: abs(2 * layer - first - last))]


def _find_file(name: str, filename: str, revision: str | None) -> str | None:
    ignored = ("missing_entries", "connection_errors")
    options = {f"_raise_exceptions_for_{errors}": False for errors in ignored}
    return transformers.utils.cached_file(name, filename, revision=revision, **options)


def _find_directory(name: str, revision: str | None) -> tuple[Path, bool]:
    """Return the local directory of `name`, and whether it holds a PEFT adapter without its base model's weights."""
    try:
        adapter = _find_file(name, "adapter_config.json", revision)
        if not (config := adapter or transformers.utils.cached_file(name, "config.json", revision=revision)):
            raise FileNotFoundError("it has neither file.")
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot open the model {name!r}. Give a directory with a config.json or an adapter_config.json, or a name "
            f"on the Hugging Face hub (if it is gated, run `hf auth login` first). Cause: {str(error).splitlines()[0]}"
        ) from error
    return Path(config).parent.resolve(), bool(adapter) and not any(Path(name).glob("model*.safetensors"))


def _compute_fingerprint(directory: Path) -> str:
    """Return a directory's equivalent of a hub commit. It changes when any file is moved or rewritten."""
    files = sorted(path for path in directory.iterdir() if path.is_file())
    return compute_hash([(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files])[:40]


@contextmanager
def _translate_errors(name: str, directory: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # damaged files raise many types in transformers, tokenizers and safetensors
        if isinstance(error, UserError) and str(error).startswith(("Cannot load", name)):
            raise
        cause = " ".join((repr(error) if isinstance(error, KeyError) else str(error)).split())
        remedy = next((text for substring, text in _REMEDIES.items() if substring in cause), None)
        raise UserError(f"Cannot load {name}: {remedy or _find_damaged_file(directory) or cause[:400]}") from error


def _find_damaged_file(directory: Path) -> str | None:
    for path in sorted([*directory.glob("*.json"), *directory.glob("*.safetensors")]):
        try:
            json.loads(path.read_bytes()) if path.suffix == ".json" else safetensors.safe_open(path, "pt")
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            return f"{path} is damaged ({error}). Copy or download it again."
    return None
