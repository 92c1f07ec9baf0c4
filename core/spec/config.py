"""The settings in a spec's front matter and YAML sections."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

PROVIDERS = {"anthropic-sdk": "anthropic", "openai-sdk": "openai", "azure-openai": "azure", "local": "local"}
"""The provider that a bare model name belongs to, for the frameworks that are only an SDK."""
OWN_CODE = ("python", "subprocess", "http", "langgraph")
"""The frameworks in which the owner's code is given the spec, and so can use any number of parts."""
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
SENT_SETTINGS = ("temperature", "max_tokens", "reasoning_effort", "thinking", "response_format")
"""The keys of MODEL_CONFIG that Nightforge can send to a model."""
Feedback = Literal["blind", "outputs", "traces"]
"""How much of the training runs a proposer is shown."""


def _listed(value: object) -> object:
    return [name for name in value.split(",") if name.strip()] if isinstance(value, str) else value or ()


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
"""A list, or names separated by commas."""


class Strict(BaseModel):
    """The base of settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


class Price(Strict):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    """Default: the input price."""
    cache_write: float | None = Field(None, ge=0)
    """Default: 1.25 times the input price."""


class Endpoint(Strict):
    """Where a model is served and what it costs, when that is not its provider's usual."""

    base_url: str | None = Field(None, pattern=r"^https?://")
    api_key_env: str | None = None
    price: Price | None = None
    openai_api: Literal["chat", "responses"] | None = None


def _typed(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


Typed = Annotated[dict[str, Any] | None, BeforeValidator(_typed)]
"""A provider's object with a `type`, or that type alone."""


class Thinking(Strict):
    """How much a model thinks before it answers."""

    reasoning_effort: str | None = None
    thinking: Typed = None

    @field_validator("reasoning_effort")
    @classmethod
    def _is_an_effort(cls, effort: str | None) -> str | None:
        if effort is not None and effort not in EFFORTS:
            raise ValueError(f"must be one of {', '.join(EFFORTS)}, got {effort!r}")
        return effort

    @field_validator("thinking")
    @classmethod
    def _has_a_type(cls, thinking: dict[str, Any] | None) -> dict[str, Any] | None:
        if thinking is not None and not ("type" in thinking and isinstance(thinking.get("budget_tokens", 0), int)):
            raise ValueError("must be such as {type: adaptive} or {type: enabled, budget_tokens: 2000}")
        return thinking


class ModelOptions(Thinking):
    """The settings beyond temperature and token limit that go with each call to a model."""

    response_format: Typed = None
    extra_body: dict[str, Any] | None = None
    """Further fields of each request, sent as they are."""

    @field_validator("response_format")
    @classmethod
    def _is_a_format(cls, form: dict[str, Any] | None) -> dict[str, Any] | None:
        match form:
            case None | {"type": "text" | "json_object"}:
                return form
            case {"type": "json_schema", "json_schema": {"schema": dict()} as schema}:
                return {"type": "json_schema", "json_schema": {"name": "answer", **schema}}
        raise ValueError("must be {type: json_object} or {type: json_schema, json_schema: {schema: ...}}")

    @property
    def given(self) -> dict[str, Any]:
        """Those that are set, as Chat Completions names them."""
        own = {name: value for name, value in self if value is not None and name != "extra_body"}
        return own | (self.extra_body or {})

    @property
    def reply_schema(self) -> dict[str, Any] | None:
        schema: dict[str, Any] | None = (self.response_format or {}).get("json_schema", {}).get("schema")
        return schema

    @property
    def thinking_budget(self) -> int:
        return int((self.thinking or {}).get("budget_tokens", 0))

    @property
    def asks_for_thinking(self) -> bool | None:
        """None leaves it to the model."""
        if self.thinking:
            return bool(self.thinking["type"] != "disabled")
        return None if self.reasoning_effort is None else self.reasoning_effort != "none"


class ModelEntry(Endpoint, Thinking):
    """One of `models`. Its thinking and token limit apply when the model is the judge or the proposer."""

    model_config = ConfigDict(extra="allow")

    max_tokens: int | None = Field(None, gt=0)
    context_window: int | None = Field(None, gt=0)
    """In tokens. A proposer's briefing is cut to fit it."""


class ContextTokens(Strict):
    """The budget of each tier of a prompt."""

    model_config = ConfigDict(extra="forbid")

    spec: int = Field(32_000, ge=1)
    knowledge: int = Field(3_000, ge=0)
    episodes: int = Field(1_500, ge=0)
    conversation: int = Field(60_000, ge=0)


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
    parts: dict[str, str] = {}
    """By name: `file`, `file.py:NAME` or `file.yaml:a.b`, from the agent's folder."""
    promptfoo_file: str | None = None
    """A promptfoo config or file of tests. With it, the prompt is rendered and sent as promptfoo does."""
    promptfoo_prompt: str | None = None
    promptfoo_label: str | None = None
    promptfoo_input: str | None = None
    """The variable that a request from outside the suite fills."""
    models: dict[str, ModelEntry] = {}
    allowed_models: tuple[str, ...] = ()
    max_spec_chars: int | None = Field(None, gt=0)
    loop_iterations: int = Field(0, ge=0)
    embedding_model: str | None = None
    recall: Literal["auto", "tool", "context", "off"] | None = None
    context_tokens: ContextTokens = ContextTokens()
    keep_outputs_days: float | None = Field(None, gt=0, le=100_000)
    share_edits: bool = True
    feedback: Feedback | None = None
    lineage: tuple[str, ...] = ()
    description: str | None = None
    capabilities: Names = ()
    side_effects: Names = ()
    request_budget_usd: float = Field(2.0, ge=0)
    approval_above_usd: float | None = Field(None, ge=0)
    recall_served: bool = False

    @property
    def recall_way(self) -> str:
        """An agent recalls episodes only if its front matter asks for that."""
        return self.recall or ("auto" if self.recall_served else "off")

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
    """MODEL_CONFIG. Its other keys are `ModelOptions`, name a model for a type of task, or are for the agent's code."""

    model_config = ConfigDict(extra="allow")

    default_model: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, gt=0)


class LinkConfig(Strict):
    """The one setting of RETRIEVAL_CONFIG that applies to episodes too."""

    follow_links: bool = False


class RetrievalConfig(LinkConfig):
    """How references are split into chunks, and how many a request is given."""

    retrieval_k: int = Field(5, ge=0, le=100)
    similarity_threshold: float = Field(0.0, ge=0, le=1)
    chunk_strategy: Literal["semantic", "section", "paragraph", "sentence", "fixed"] = "semantic"
    chunk_size: int = Field(800, ge=20, le=20_000)

    @field_validator("chunk_strategy", mode="before")
    @classmethod
    def _as_other_tools_spell_it(cls, name: object) -> str:
        plain = re.sub("[ -]", "_", str(name).strip().lower()).removesuffix("s")
        return {"fixed_size": "fixed", "sliding_window": "fixed", "recursive": "semantic"}.get(plain, plain)
