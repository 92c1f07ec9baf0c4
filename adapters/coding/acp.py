"""Any agent that speaks the Agent Client Protocol on its standard streams."""

import asyncio
import shlex
from asyncio.subprocess import PIPE, Process
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.coding import session
from nightforge.adapters.process import MAX_OUTPUT, end_process, start_process
from nightforge.agent import Output, Task
from nightforge.environment import scrub
from nightforge.errors import CallFailed, Transient, Unfinished, require_extra
from nightforge.models import ToolCall, Usage
from nightforge.text import one_line

AUTH_REQUIRED = -32000
_READS = {"read", "search", "think"}
PERMITTED = {"read": _READS, "edit": _READS | {"edit", "delete", "move"}}
"""The kinds of tool call that each scope allows. `full` allows all."""


class _Settings(session.CodingSettings):
    acp_command: tuple[str, ...] = Field(min_length=1)

    @field_validator("acp_command", mode="before")
    @classmethod
    def _split(cls, command: Any) -> Any:
        return shlex.split(command) if isinstance(command, str) else command


class AcpAgent(Adapter):
    """Starts an ACP agent for each run, and sends it one prompt."""

    model_settings = ()
    works_in_folder = finds_references = can_propose = True

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._settings = host.spec.settings(_Settings)
        require_extra(host.framework, "acp", "acp")
        # The command runs in another folder, so its files are named in full.
        self._argv = [str(host.find(word) or word) for word in self._settings.acp_command]

    async def run(self, task: Task) -> Output:
        from acp import RequestError

        timeout = self._settings.coding_timeout_seconds or self.host.timeout
        name = Path(self._argv[0]).name
        with session.own_home(self.host, self._settings) as (home, env), (home / "stderr").open("wb") as log:
            process = await start_process(
                self._argv, stdin=PIPE, stdout=PIPE, stderr=log, cwd=task.folder, env=env, limit=MAX_OUTPUT
            )
            try:
                return await asyncio.wait_for(self._converse(process, task), timeout)
            except TimeoutError:
                raise Transient(f"{name} ran past its time-out of {timeout:g} s", maybe_billed=True) from None
            except RequestError as error:
                said = f"{name} answered: {one_line(scrub(f'{error} {error.data or str()}'))}"
                if error.code == AUTH_REQUIRED:
                    raise Unfinished(f"{said}\nIts home is empty: name its key's variable in coding_env.") from None
                raise CallFailed(said) from None
            except ConnectionError:
                said = scrub((home / "stderr").read_text(errors="replace"))[-300:]
                raise CallFailed(f"{name} ended before it answered: {one_line(said)}") from None
            finally:
                await end_process(process)

    async def _converse(self, process: Process, task: Task) -> Output:
        import acp
        from acp.schema import TextContentBlock

        client: Any = SessionClient(self._settings.scope(task))
        texts = session.instructions(task, session.finds_source(task)), session.prompt(task)
        async with acp.connect_to_agent(client, process.stdin, process.stdout) as agent:
            await agent.initialize(acp.PROTOCOL_VERSION)
            opened = await agent.new_session(str(task.folder))
            ended = await agent.prompt(opened.session_id, [TextContentBlock(text=text) for text in texts if text])
        calls, metadata = tuple(client.calls.values()), {"stop_reason": ended.stop_reason}
        return Output(client.text, calls, client.cost_usd, client.usage, metadata)


class SessionClient:
    """The client's side of one session. It offers neither files nor terminals: an agent uses its own."""

    def __init__(self, scope: session.Scope) -> None:
        self._scope, self._kinds = scope, dict[str, str | None]()
        self.text, self.calls = "", dict[str, ToolCall]()
        self.cost_usd: float | None = None
        self.usage: Usage | None = None

    async def request_permission(self, session_id: str, tool_call: Any, options: list[Any], **_: Any) -> Any:
        from acp.schema import AllowedOutcome, DeniedOutcome, RequestPermissionResponse

        kind = tool_call.kind or self._kinds.get(tool_call.tool_call_id)
        wanted = "allow_once" if self._scope == "full" or kind in PERMITTED[self._scope] else "reject_once"
        chosen = next((option.option_id for option in options if option.kind == wanted), None)
        return RequestPermissionResponse(
            outcome=AllowedOutcome(outcome="selected", option_id=chosen)
            if chosen
            else DeniedOutcome(outcome="cancelled")
        )

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        match update.session_update:
            case "agent_message_chunk":
                self.text += getattr(update.content, "text", "")
            case "tool_call":
                self.text = ""  # the answer is what follows the last call
                self._kinds[update.tool_call_id] = update.kind
                self.calls[update.tool_call_id] = ToolCall(update.name or update.title, id=update.tool_call_id)
                self._amend(update)
            case "tool_call_update" if update.tool_call_id in self.calls:
                self._amend(update)
            case "usage_update":
                if update.cost and update.cost.currency == "USD":
                    self.cost_usd = update.cost.amount
                if (used := update.cumulative_usage) and None not in (used.input_tokens, used.output_tokens):
                    cached = used.cached_read_tokens or 0, used.cached_write_tokens or 0
                    self.usage = Usage(used.input_tokens, used.output_tokens, *cached)

    def _amend(self, update: Any) -> None:
        call = self.calls[update.tool_call_id]
        shown = "".join(getattr(getattr(part, "content", None), "text", "") for part in update.content or ())
        arguments = update.raw_input if isinstance(update.raw_input, dict) else call.arguments
        self.calls[call.id] = replace(call, arguments=arguments, result=shown or str(update.raw_output or call.result))
