"""The answer of an http, subprocess or Python agent."""

import json
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, Json, NonNegativeInt, model_validator

from nightforge.agent import Output
from nightforge.errors import AgentCrashed, CallFailed
from nightforge.models import Reply, ToolCall, Usage
from nightforge.replies import read_object
from nightforge.validation import invalid_as


class _Tokens(BaseModel):
    input: NonNegativeInt = Field(validation_alias=AliasChoices("input", "input_tokens", "prompt_tokens"))
    output: NonNegativeInt = Field(validation_alias=AliasChoices("output", "output_tokens", "completion_tokens"))


class _ToolCall(BaseModel):
    name: str = Field(validation_alias=AliasChoices("name", "tool"))
    arguments: dict[str, Any] | Json[dict[str, Any]] = Field(
        {}, validation_alias=AliasChoices("arguments", "args", "input")
    )
    result: Any = ""

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, call: Any) -> Any:
        """Also a bare name, or OpenAI's form."""
        return call.get("function", call) if isinstance(call, dict) else {"name": call}


class _Answer(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    output: str | dict[str, Any] | list[Any] | bool | int | float
    tool_calls: list[_ToolCall] | None = None
    tokens: NonNegativeInt | _Tokens | None = None
    cost_usd: float | None = Field(None, ge=0)
    metadata: dict[str, Any] | None = None


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def read_answer(answer: object) -> Output:
    """A bare count of tokens is priced as output, the dearer kind."""
    with invalid_as(AgentCrashed, "in the agent's answer,"):
        given = _Answer.model_validate(answer)
    tokens = given.tokens
    return Output(
        text=_text(given.output),
        tool_calls=tuple(ToolCall(call.name, call.arguments, _text(call.result)) for call in given.tool_calls or ()),
        cost_usd=given.cost_usd,
        usage=Usage(tokens.input, tokens.output)
        if isinstance(tokens, _Tokens)
        else Usage(0, tokens)
        if tokens
        else None,
        metadata=given.metadata or {},
    )


def read_json_answer(text: str) -> Output:
    try:
        answer = read_object(Reply(text))
    except CallFailed as error:
        raise AgentCrashed(str(error)) from None
    return read_answer(answer)
