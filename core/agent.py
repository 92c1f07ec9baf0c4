"""What an agent is given for one run, and what it gives back, whatever it is built with."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nightforge.context import Context
from nightforge.models import Message, ToolCall, Usage
from nightforge.spec.document import Spec

SIMULATED = "Done."
"""What a tool with side effects answers under evaluation, where it is not run."""


@dataclass(frozen=True)
class Task:
    """The input of one run: the spec, the conversation so far, and the folder to work in."""

    spec: Spec
    """The spec under test, which may be a candidate that is in no file."""
    system: str
    """Its system prompt, with the case's variables filled in."""
    examples: tuple[Message, ...]
    conversation: tuple[Message, ...]
    """Ends with the user's prompt."""
    context: Mapping[str, Any]
    """The case's variables."""
    folder: Path
    """This run's own working folder, with the case's files and the spec under test. It is deleted afterwards."""
    recalled: Context = field(default_factory=Context)
    """From memory. `messages` and `prompt` include it."""
    evaluation: bool = True
    """False when it answers a real request."""
    case_id: int | str | None = None

    @property
    def messages(self) -> tuple[Message, ...]:
        return (*self.examples, *self.conversation[:-1], replace(self.conversation[-1], text=self.prompt))

    @property
    def prompt(self) -> str:
        return self.recalled.before(self.conversation[-1].text)

    def payload(self) -> dict[str, Any]:
        """The task as JSON, for an agent in another process."""
        *earlier, request = ({"role": message.role, "content": message.text} for message in self.conversation)
        context = {**self.context, **({"messages": earlier} if earlier else {}), **self.recalled.as_json()}
        payload = {"prompt": request["content"], "context": context, "spec": self.spec.view(self.context)}
        attached = self.conversation[-1].attachments
        files = [{"name": one.name, "media_type": one.media_type, "data": one.base64()} for one in attached]
        return payload | ({"files": files} if files else {})

    def arguments(self) -> dict[str, Any]:
        """What the owner's Python function may take, by name."""
        messages = [{"role": message.role, "content": message.text} for message in self.messages]
        attached = self.conversation[-1].attachments
        files = [{"name": one.name, "media_type": one.media_type, "data": one.read()} for one in attached]
        return self.payload() | {"system": self.system, "messages": messages, "folder": self.folder, "files": files}


@dataclass(frozen=True)
class Output:
    """An agent's answer, with the tools that it called and its cost if known."""

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    cost_usd: float | None = None
    """The run's cost, if the agent knows it."""
    usage: Usage | None = None
    """Else the tokens of all its model calls together, which are priced as the spec's model. Else it is unknown."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    reasoning: str = ""
    """The model's thinking, which is kept but not graded."""
