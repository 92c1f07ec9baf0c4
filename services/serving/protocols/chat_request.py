"""The body of a chat completion request, and the question that it stands for."""

from base64 import b64decode
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from nightforge.adapters.providers.chat_completions import tool_call
from nightforge.attachments import PDF, Attachment, media_type, require_within_limits
from nightforge.errors import BadInput, Refused
from nightforge.models import Message, Tool, ToolChoice
from nightforge.scoring.caller import CallerOptions
from nightforge.services.serving.messages import Question, TextPart, text_of
from nightforge.spec.config import ModelOptions

MAX_TOOLS = 128
_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class _Url(BaseModel):
    url: str


class _Image(BaseModel):
    type: Literal["image_url"]
    image_url: _Url

    def attachment(self, name: str) -> Attachment:
        head, _, encoded = self.image_url.url.partition(";base64,")
        try:
            data = b64decode(encoded, validate=True)
        except ValueError:
            data = b""
        if not head.startswith("data:") or not data or media_type(data) == PDF:
            raise BadInput(f"{name} must be an image in a base64 data: URL. The server fetches no address.")
        return Attachment.of(name, data, name)


class _Called(BaseModel):
    name: _Name
    arguments: str = ""


class _Call(BaseModel):
    id: str = Field(min_length=1)
    function: _Called


class _Turn(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[Annotated[TextPart | _Image, Field(discriminator="type")]] | str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def images(self) -> list[_Image]:
        return [part for part in self.content if isinstance(part, _Image)] if isinstance(self.content, list) else []


class _Function(BaseModel):
    name: _Name
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    @property
    def tool(self) -> Tool:
        schema = {"type": "object", "properties": {}} | (self.parameters or {})
        return Tool(self.name, self.description or "", schema, bool(self.strict))


class _Tool(BaseModel):
    type: Literal["function"]
    function: _Function


class ChatRequest(BaseModel):
    """A request to /v1/chat/completions. Sampling settings are the spec's, so a caller's are ignored."""

    model: str = ""
    messages: list[_Turn]
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    reasoning_effort: str | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    n: Literal[1] | None = None
    tools: list[_Tool] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Literal["auto", "none", "required"] | _Tool | None = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, Any] | None = None

    def question(self, agent_id: str, key: str | None) -> Question:
        try:
            turns = list(self._turns())
            require_within_limits([image for turn in turns for image in turn.attachments], "In the request")
        except BadInput as error:
            raise Refused("invalid", str(error)) from None
        end = len(turns)
        while end and turns[end - 1].tool_calls:
            end -= 1
        tools = {entry.function.name: entry.function.tool for entry in self.tools or ()}
        if len(tools) < len(self.tools or ()):
            raise Refused("invalid", "Two tools have the same name. Change one of them.")
        caller = CallerOptions(
            self._format(),
            tuple(tools.values()),
            self._choice(tools),
            self.parallel_tool_calls is not False,
            rounds=tuple(turns[end:]),
        )
        limit = self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        return Question.of(
            agent_id, turns[:end], effort=self.reasoning_effort, max_tokens=limit, key=key, caller=caller
        )

    def _format(self) -> dict[str, Any] | None:
        try:
            form = ModelOptions(response_format=self.response_format).response_format
        except ValueError, TypeError:
            raise Refused(
                "invalid", "response_format must be text, json_object, or json_schema with a schema."
            ) from None
        return None if not form or form["type"] == "text" else form

    def _choice(self, tools: dict[str, Tool]) -> ToolChoice | None:
        choice = self.tool_choice
        if isinstance(choice, _Tool) and choice.function.name in tools:
            return tools[choice.function.name]
        if isinstance(choice, _Tool) or (choice == "required" and not tools):
            raise Refused("invalid", "tool_choice asks for a tool that is not in tools. Add it there.")
        return None if choice == "auto" or not tools else choice

    def _turns(self) -> Iterator[Message]:
        """An assistant's turn takes in the results that follow it."""
        turns, images = iter(self.messages), 0
        for turn in turns:
            if turn.role == "tool":
                raise BadInput("A tool message must follow the assistant message that has its call. Add that.")
            if (turn.images and turn.role != "user") or (turn.tool_calls and turn.role != "assistant"):
                raise BadInput("Images belong in user messages, and tool_calls in assistant messages. Move them.")
            calls = [tool_call(call.function.model_dump(), call.id) for call in turn.tool_calls or ()]
            following = (result for _, result in zip(calls, turns, strict=False))
            results = {one.tool_call_id: one.text for one in following if one.role == "tool" and not one.images}
            if missing := [call.id for call in calls if call.id not in results]:
                raise BadInput(f"The tool call {missing[0]} has no result. Add a tool message with text for it.")
            attached = tuple(image.attachment(f"Image {n}") for n, image in enumerate(turn.images, images + 1))
            images += len(attached)
            answered = tuple(replace(call, result=results[call.id]) for call in calls)
            yield Message("assistant" if turn.role == "assistant" else "user", turn.text, answered, None, attached)
