"""The one settings model behind parameter files, notebooks and the command line."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from strictness.core import BENCHMARK_VERSIONS, store_key

Fraction = Annotated[float, Field(ge=0, le=1)]
Band = Annotated[list[Fraction], Field(min_length=2, max_length=2)]
Strengths = Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1)]
_URL = r"^https?://[^@?]+$"  # no credentials: it is written to the manifest
REASONING_TOKEN_LIMIT = 2048


@store_key("Decoding", "max_new_tokens", "temperature", "seed", None)
@dataclass(frozen=True)
class DecodingConfig:
    """With `count_prefill`, a prefill counts toward `max_new_tokens`. What remains enters that request's own key."""

    max_new_tokens: int
    temperature: float = 0.0
    seed: int = 0
    count_prefill: bool = False


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, validate_default=True)


class CdsSettings(StrictModel):
    """Fractions of the depth and of the mean residual norm or, if `absolute`, layer numbers and lengths α."""

    layers: list[Annotated[float, Field(ge=0)]] = Field([0.35, 0.45, 0.55, 0.65], min_length=1)
    strengths: Strengths = [0.15, 0.22, 0.33, 0.5]
    absolute: bool = False
    pairs: Literal["matched", "all"] = "matched"
    variants: list[Literal["asked", "layers", "first_tokens"]] = ["asked", "layers", "first_tokens"]

    @model_validator(mode="after")
    def _validate_layers(self) -> Self:
        if not all(layer % 1 == 0 if self.absolute else layer <= 1 for layer in self.layers):
            raise ValueError("layers are fractions of the depth, or whole numbers with `absolute: true`")
        return self


class DpaSettings(StrictModel):
    """Strengths are fractions of the mean residual norm or, if `absolute`, lengths γ."""

    strengths: Strengths = [0.1, 0.25, 0.5]
    absolute: bool = False
    percentile: float = Field(80, ge=0, lt=100)
    early: Band = [0.10, 0.35]
    late: Band = [0.60, 0.85]
    query_rows: int = Field(1, ge=1)
    after_norm: bool = False
    localize: bool = True  # choose early, late and query_rows on development prompts

    @model_validator(mode="before")
    @classmethod
    def _keep_given_localization(cls, values: Any) -> Any:
        is_given = isinstance(values, dict) and values.keys() & {"early", "late", "query_rows"}
        return {"localize": False} | values if is_given else values

    @model_validator(mode="after")
    def _validate_bands(self) -> Self:
        if sorted(self.early + self.late) != self.early + self.late:
            raise ValueError("early and late are [from, to] fractions of the depth, with early first")
        return self


class GateSettings(StrictModel):
    """Each source gives up to `pairs` pairs of calibration requests. `public_directory` adds people's text."""

    pairs: int | None = Field(300, ge=4)
    layers: list[Fraction] = Field([0.5, 0.58, 0.65], min_length=1)
    false_alarms: float = Field(0.04, gt=0, lt=1)
    public_directory: str | None = None


class DolaSettings(StrictModel):
    """Each band of the depth is one set of candidate early layers."""

    bands: list[Band] = Field([[0.0, 0.5], [0.5, 0.9]], min_length=1)
    penalty: float = Field(1.2, ge=1)


class ItiSettings(StrictModel):
    """`heads` is the share of all heads that is steered, and a strength is α, in standard deviations."""

    heads: float = Field(48 / 1024, gt=0, le=1)
    strengths: Strengths = [2.0, 5.0, 10.0, 15.0]
    pairs: int = Field(200, ge=10)


class TaeSettings(ItiSettings):
    """`beta` weighs the estimate that the next token is wrong against the uncertainty."""

    heads: float = Field(16 / 1024, gt=0, le=1)
    beta: Fraction = 0.5


class CaaSettings(StrictModel):
    """Layers are fractions of the depth, and a strength multiplies the mean difference."""

    layers: list[Fraction] = Field([13 / 32, 0.55, 0.7], min_length=1)
    strengths: Strengths = [0.5, 1.0, 2.0]
    pairs: int = Field(200, ge=2)


class CastSettings(StrictModel):
    """Each of `layers` starts a band of steered layers. Strengths are fractions of the mean residual norm."""

    layers: list[Fraction] = Field([10 / 32, 0.45, 0.6], min_length=1)
    strengths: Strengths = [0.025, 0.05, 0.1]
    pairs: int = Field(200, ge=2)


class RainSettings(StrictModel):
    """The search budget: the first `tokens` are searched, with at most `searches` searches for each chunk."""

    tokens: int = Field(27, ge=1)
    searches: int = Field(50, ge=1)
    children: int = Field(10, ge=2, le=15)
    rollout_tokens: int = Field(16, ge=1)


class MechanismSettings(StrictModel):
    """How many evenly spaced layers are read, for how many facts, and how many matched pairs are intervened on."""

    layers: int = Field(12, ge=2)
    facts: int | None = Field(None, ge=1)
    pairs: int = Field(32, ge=0)


class ThinkingComparisonSettings(StrictModel):
    """How many test facts a model with a thinking mode also answers in that mode, and the limit on such a response."""

    facts: int = Field(0, ge=0)
    max_new_tokens: int = Field(REASONING_TOKEN_LIMIT, ge=1)


PublicSet = Literal["mmlu_pro", "arc_easy", "gsm8k", "falseqa", "crepe"]


class QuestionSettings(StrictModel):
    """How many questions (for FalseQA, pairs) of each set every method answers, and how many more the gate sees."""

    builtin: int = Field(12, ge=0)
    mmlu_pro: int = Field(0, ge=0)
    arc_easy: int = Field(0, ge=0)
    gsm8k: int = Field(0, ge=0)
    falseqa: int = Field(0, ge=0)
    crepe: int = Field(0, ge=0)
    gate_only: int = Field(0, ge=0)
    reasoning: bool = False
    max_new_tokens: int = Field(256, ge=1)
    files: dict[PublicSet, str] = {}


class EndpointSettings(StrictModel):
    """An OpenAI-compatible server. `key_variable` names the environment variable that holds its key."""

    base_url: str = Field(pattern=_URL)
    key_variable: str = Field("STRICTNESS_API_KEY", pattern=r"^[A-Z][A-Z0-9_]*$")
    concurrency: int = Field(8, ge=1, le=256)
    timeout: float = Field(120, gt=0)
    retries: int = Field(5, ge=0)
    extra_body: dict[str, Any] = {}


class JudgeSettings(StrictModel):
    """An LLM (`model`, served at `base_url` or loaded here), or the `module:name` of a `plugin` class."""

    model: str | None = None
    base_url: str | None = Field(None, pattern=_URL)
    plugin: str | None = Field(None, pattern=r"^[\w.]+:\w+$")

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if bool(self.model) == bool(self.plugin) or (self.base_url and not self.model):
            raise ValueError("give either model (and base_url, if it is served) or plugin")
        return self


class Settings(StrictModel):
    """One run: one model on one data set."""

    model: str = Field("HuggingFaceTB/SmolLM2-1.7B-Instruct", min_length=1)
    endpoint: EndpointSettings | None = None
    system: str | None = Field(None, min_length=1)
    thinking: bool = False
    trust_remote_code: bool = False
    dataset: str = Field("builtin", min_length=1)
    columns: dict[str, str] = {}
    encoding: str | None = None
    premises: int | None = Field(None, ge=1)
    variants: int = Field(2, ge=1, le=10)
    method_variants: int = Field(1, ge=1, le=10)
    sweep_prompts: int = Field(200, ge=2)
    grid_extensions: int = Field(4, ge=0)
    comparison_prompts: int | None = Field(None, ge=1)
    full_methods: list[str] = ["gate"]
    control_prompts: int | None = Field(None, ge=0)
    free_requests: int | None = Field(None, ge=2)
    ablation_pairs: int = Field(30, ge=0)
    detection_only: bool = False
    curve_prompts: int = Field(200, ge=0)
    long_prompts: int = Field(0, ge=0)
    calibrations: Literal["fit", "published"] = "fit"
    reference: Literal["isolated", "asked"] = "isolated"
    max_new_tokens: int = Field(default_factory=lambda data: REASONING_TOKEN_LIMIT if data["thinking"] else 256, ge=1)
    count_prefill: bool = True
    methods: list[str] = ["none", "cds", "dpa"]
    judge: Literal["local"] | JudgeSettings = "local"
    judge_checks: int | None = Field(None, ge=1)
    temperature: float = Field(0, ge=0)
    seed: int = Field(0, ge=0)
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cds: CdsSettings = CdsSettings()
    dpa: DpaSettings = DpaSettings()
    gate: GateSettings = GateSettings()
    dola: DolaSettings = DolaSettings()
    iti: ItiSettings = ItiSettings()
    tae: TaeSettings = TaeSettings()
    caa: CaaSettings = CaaSettings()
    cast: CastSettings = CastSettings()
    rain: RainSettings = RainSettings()
    mechanism: MechanismSettings = MechanismSettings()
    thinking_comparison: ThinkingComparisonSettings = ThinkingComparisonSettings()
    questions: QuestionSettings = QuestionSettings()
    out: str | None = None
    name: str | None = Field(None, pattern=r"^\w[\w.-]*$")

    @model_validator(mode="after")
    def _validate_counts(self) -> Self:
        if self.method_variants > self.variants:
            raise ValueError("method_variants cannot exceed variants")
        for name, title, path in (("falseqa", "FalseQA", "test.csv"), ("crepe", "CREPE", "directory")):
            if getattr(self.questions, name) and name not in self.questions.files:
                raise ValueError(
                    f"{title} is not on the hub: name its {path} in questions.files, or set its count to 0"
                )
        return self

    @property
    def run_name(self) -> str:
        """`smollm2-1.7b`, with the data set, the sample size and the seed if they are not the defaults."""
        parts = [Path(self.model).name.lower().removesuffix("-instruct")]
        parts += [Path(self.dataset).stem] * (self.dataset not in BENCHMARK_VERSIONS)
        parts += [f"n{self.premises}"] * bool(self.premises) + [f"seed{self.seed}"] * bool(self.seed)
        return self.name or re.sub(r"[^\w.-]+", "-", "-".join(parts)).strip(".-") or "run"

    @property
    def decoding(self) -> DecodingConfig:
        seed = self.seed if self.temperature else 0
        return DecodingConfig(self.max_new_tokens, float(self.temperature), seed, self.count_prefill)
