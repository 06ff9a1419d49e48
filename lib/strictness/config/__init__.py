"""The settings schema, and its loaders for parameter files and notebooks."""

from strictness.config.loader import flatten_overrides, load_grid, load_notebook_settings
from strictness.config.schema import REASONING_TOKEN_LIMIT, DecodingConfig, EndpointSettings, JudgeSettings, Settings
from strictness.config.validation import validate_settings

__all__ = [
    "REASONING_TOKEN_LIMIT", "DecodingConfig", "EndpointSettings", "JudgeSettings", "Settings", "flatten_overrides",
    "load_grid", "load_notebook_settings", "validate_settings",
]  # fmt: skip
