"""What the caller of a served agent may add to a request, and which agents can take it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nightforge.adapters.providers.target import Target
from nightforge.attachments import Attachment
from nightforge.errors import Refused
from nightforge.models import Message, Request, Tool, ToolChoice


@dataclass(frozen=True)
class CallerOptions:
    """A caller's reply format, images and tools. The caller runs those tools, and asks again with the results."""

    response_format: Mapping[str, Any] | None = None
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool = True
    attachments: tuple[Attachment, ...] = ()
    """Those of the last user message."""
    rounds: tuple[Message, ...] = ()
    """The tool calls since that message, with their results."""

    def require_support(self, target: Target | None, earlier: Sequence[Message]) -> None:
        """`target` is None for an agent that makes its own model calls."""
        hosted = target is not None and target.sdk != "local"
        if not hosted and (self.tools or self.rounds or any(turn.tool_calls for turn in earlier)):
            raise Refused("invalid", "This agent cannot use a caller's tools. Leave out tools and their results.")
        if not (target and target.sees) and (self.attachments or any(turn.attachments for turn in earlier)):
            raise Refused("invalid", "This agent cannot take images. Send text alone.")
        if not target and self.response_format:
            raise Refused("invalid", "This agent sets its own format. Leave out response_format.")
        if target and target.sdk != "openai" and (self.response_format or {}).get("type") == "json_object":
            raise Refused("invalid", "This agent takes a response_format only with a schema. Use json_schema.")

    def added_to(self, request: Request) -> Request:
        """`tool_choice: none` speaks of the caller's tools alone: the agent keeps its own."""
        if taken := {tool.name for tool in self.tools} & {tool.name for tool in request.tools}:
            raise Refused("invalid", f"The agent has a tool named {min(taken)} too. Give yours another name.")
        request = replace(request, messages=(*request.messages, *self.rounds), response_format=self.response_format)
        if not self.tools or (self.tool_choice == "none" and request.tools):
            return request
        choice, parallel = self.tool_choice, self.parallel_tool_calls
        return replace(request, tools=(*request.tools, *self.tools), tool_choice=choice, parallel_tool_calls=parallel)
