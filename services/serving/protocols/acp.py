"""One agent for an editor, over the Agent Client Protocol. The person in the editor gives the approvals."""

import os
import uuid
from functools import partial
from importlib.metadata import version
from typing import Any

import acp
from acp import schema

from nightforge.errors import NightforgeError
from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.messages import Question
from nightforge.services.serving.served_task import Asker

_CHOICES = {"allow_once": "Allow", "reject_once": "Deny"}
INTERNAL_ERROR = -32603


class EditorAgent:
    """The agent's side of an editor's ACP connection."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        (self._agent_id,), self._dispatcher = dispatcher.agents, dispatcher
        self._tasks: dict[str, str | None] = {}
        """Each session's latest."""

    def on_connect(self, client: acp.Client) -> None:
        """The connection has its own copy of stdout by now. Whatever the agent's tools print must stay out of it."""
        self._client = client
        os.dup2(2, 1)

    async def initialize(self, protocol_version: int, **_: Any) -> acp.InitializeResponse:
        return acp.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name=self._agent_id, version=version("nightforge")),
            agent_capabilities=schema.AgentCapabilities(
                prompt_capabilities=schema.PromptCapabilities(embedded_context=True)
            ),
        )

    async def new_session(self, cwd: str, **_: Any) -> acp.NewSessionResponse:
        self._tasks[session_id := uuid.uuid4().hex] = None
        return acp.NewSessionResponse(session_id=session_id)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> acp.PromptResponse:
        if session_id not in self._tasks:
            raise acp.RequestError.invalid_params({"session_id": "There is no such session."})
        try:
            question = Question.of(self._agent_id, [("user", _text(block)) for block in prompt], context_id=session_id)
            asker = Asker(streams=True, approver=partial(self._approved, session_id))
            self._tasks[session_id] = id_ = await self._dispatcher.submit(question, asker)
            async for piece in self._dispatcher.pieces(id_):
                chunk = schema.AgentMessageChunk(content=schema.TextContentBlock(text=piece))
                await self._client.session_update(session_id=session_id, update=chunk)
            answer = await self._dispatcher.ended(id_)
            if answer.state != "cancelled" and (fault := answer.fault):
                raise fault
        except NightforgeError as error:
            raise acp.RequestError(INTERNAL_ERROR, str(error)) from None
        ending: Any = "cancelled" if answer.state == "cancelled" else "max_tokens" if answer.truncated else "end_turn"
        return acp.PromptResponse(stop_reason=ending, field_meta={"nightforge": {"task": id_, "commit": answer.commit}})

    async def cancel(self, session_id: str, **_: Any) -> None:
        if (id_ := self._tasks.get(session_id)) and self._dispatcher.get(id_).is_open:
            await self._dispatcher.cancel(id_, Asker())

    async def _approved(self, session_id: str, what: str) -> bool:
        options = [
            schema.PermissionOption.model_validate({"optionId": k, "name": n, "kind": k}) for k, n in _CHOICES.items()
        ]
        call = schema.ToolCallUpdate(tool_call_id=uuid.uuid4().hex, title=what)
        reply = await self._client.request_permission(session_id=session_id, tool_call=call, options=options)
        return getattr(reply.outcome, "option_id", None) == "allow_once"


def _text(block: Any) -> str:
    """A linked file is named and never opened."""
    if isinstance(block, schema.TextContentBlock):
        return block.text
    if isinstance(block, schema.ResourceContentBlock):
        return f"<link>{block.uri}</link>"
    if isinstance(resource := getattr(block, "resource", None), schema.TextResourceContents):
        return f'<file name="{resource.uri}">\n{resource.text}\n</file>'
    raise acp.RequestError.invalid_params({"prompt": "The agent takes text only."})


async def serve_editor(dispatcher: Dispatcher) -> None:
    agent: Any = EditorAgent(dispatcher)
    async with dispatcher:
        await acp.run_agent(agent)
