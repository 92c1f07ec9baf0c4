"""The settings in a spec's front matter and YAML sections."""

from __future__ import annotations

import re

from pydantic import BaseModel, ConfigDict, Field, field_validator

PROVIDERS = {"anthropic-sdk": "anthropic", "openai-sdk": "openai", "azure-openai": "azure", "local": "local"}
"""The provider that a bare model name belongs to, for the frameworks that are only an SDK."""


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


class Price(Strict):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)


class Endpoint(Strict):
    """Where a model is served and what it costs, when that is not its provider's usual."""

    base_url: str | None = Field(None, pattern=r"^https?://")
    api_key_env: str | None = None
    price: Price | None = None


class Config(Endpoint):
    """Front matter, overlaid by FRAMEWORK_CONFIG. Unknown keys stay in the file and are ignored."""

    agent_id: str
    framework: str
    model: str | None = None
    openai_model: str | None = None
    azure_endpoint: str | None = Field(None, pattern=r"^https?://")
    azure_api_version: str | None = None
    cost_per_run: float | None = Field(None, ge=0)
    workspace: str | None = None
    source: str | None = None
    models: dict[str, Endpoint] = {}
    allowed_models: tuple[str, ...] = ()
    max_spec_chars: int | None = Field(None, gt=0)
    loop_iterations: int = Field(0, ge=0)

    @field_validator("agent_id")
    @classmethod
    def _fits_a_branch_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]{0,99}", name) or ".." in name or name.endswith((".", ".lock")):
            raise ValueError(f"may hold only letters, digits, '-', '_' and single dots, got {name!r}")
        return name

    @field_validator("framework")
    @classmethod
    def _in_lower_case(cls, name: str) -> str:
        return name.lower()


class ModelConfig(Strict):
    """MODEL_CONFIG. Its other keys name a model for a type of task."""

    model_config = ConfigDict(extra="allow")

    default_model: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, gt=0)
