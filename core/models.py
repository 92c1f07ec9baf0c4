"""What is sent to a model and what comes back, whoever provides it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from nightforge.attachments import Attachment


@dataclass(frozen=True)
class ToolCall:
    """A model's call of a tool, with the result once it has run."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    result: str = ""
    id: str = ""


@dataclass(frozen=True)
class Tool:
    """A tool as a model sees it: name, description and JSON Schema."""

    name: str
    description: str
    schema: Mapping[str, Any]
    strict: bool = False
    """Whether the provider is asked to hold the arguments to the schema."""


ToolChoice = Literal["none", "required"] | Tool
"""That the model may call no tool, must call some tool, or must call this one."""


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: Literal["user", "assistant"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    """What the assistant called in this turn, with the results."""
    native: Any = None
    """That turn as its provider sent it, which has to be sent back unchanged."""
    attachments: tuple[Attachment, ...] = ()
    written: dict[str, Any] | None = None
    """A message that the owner wrote in the provider's own format. It is sent in place of the other fields."""


class Stream:
    """A reply as it is being written, for any number of readers."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._grown, self._closed = asyncio.Event(), False

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def write(self, piece: str) -> None:
        if piece:
            self._pieces.append(piece.encode(errors="replace").decode())
            self._grown.set()

    def close(self) -> None:
        self._closed = True
        self._grown.set()

    async def __aiter__(self) -> AsyncIterator[str]:
        read = 0
        while read < len(self._pieces) or not self._closed:
            if fresh := self._pieces[read:]:
                read += len(fresh)
                yield "".join(fresh)
            else:
                self._grown.clear()
                await self._grown.wait()


@dataclass(frozen=True)
class Request:
    """One call to a model, in no provider's format."""

    system: str
    messages: tuple[Message, ...]
    max_tokens: int | None = None
    """None leaves the limit to the caller, which always sets one before a provider sees the request."""
    temperature: float | None = None
    """None is the provider's default, which for a local model is 0."""
    schema: Mapping[str, Any] | None = None
    """A JSON schema that the reply must follow."""
    stop: tuple[str, ...] = ()
    prefill: str = ""
    """How the reply starts; its text includes this. Hosted models do not take a prefill and ignore it."""
    tools: tuple[Tool, ...] = ()
    stream: Stream | None = None
    """Where a model that can stream writes its text as it comes. Not together with tools."""
    json_mode: bool = False
    """Whether to ask for any JSON object, of a server that takes no schema."""
    response_format: Mapping[str, Any] | None = None
    """In place of the spec's, as Chat Completions has it. Unlike `schema`, it never moves into the prompt."""
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool = True

    @property
    def attachments(self) -> list[Attachment]:
        return [attachment for message in self.messages for attachment in message.attachments]


@dataclass(frozen=True)
class Usage:
    """The tokens that a call used, by how they are billed."""

    input_tokens: int = 0
    """All input tokens, those read from or written to the prompt cache included."""
    output_tokens: int = 0
    """All output tokens, those spent on reasoning included."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    _: KW_ONLY
    reasoning_tokens: int = 0
    reasoning_apart: bool = False
    """Whether the server counted reasoning apart from the output, so that its token limit may not cover it."""
    service_tier: str | None = None

    @property
    def billed(self) -> dict[str, int]:
        """The counts that have a price."""
        names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
        return {name: getattr(self, name) for name in names}

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            reasoning_apart=self.reasoning_apart or other.reasoning_apart,
            service_tier=self.service_tier or other.service_tier,
        )


@dataclass(frozen=True)
class Reply:
    """A model's response, in no provider's format."""

    text: str
    usage: Usage | None = field(default_factory=Usage)
    """None when the server reported none."""
    truncated: bool = False
    tool_calls: tuple[ToolCall, ...] = ()
    native: Any = None
    reasoning: str = ""
    """The thinking that the provider sent apart from the text."""
    failure: str | None = None
    """Why this paid reply holds no answer: a refusal, a content filter, or a token limit spent on thinking."""


class Model(Protocol):
    """One model at one provider.

    `complete` makes a single attempt. It raises `Transient` when another try may help, `CallFailed` when
    this request cannot be answered, and `BadInput` or `Unfinished` when no request can.
    """

    async def complete(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...


Ask = Callable[[Request], Awaitable[Reply]]
"""A model behind the meter, with retries."""
