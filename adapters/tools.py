"""The tools of an SDK agent: the owner's Python functions, and those of MCP servers."""

import asyncio
import inspect
import os
import shlex
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import Field, PydanticUserError, TypeAdapter, validate_call
from pydantic_core import to_json

from nightforge.adapters.base import Host
from nightforge.adapters.functions import call_function
from nightforge.environment import scrub, without_keys
from nightforge.errors import BadInput, NightforgeError, Unfinished, require_extra
from nightforge.files import shown
from nightforge.models import Tool, ToolCall
from nightforge.spec.config import OWN_CODE, Strict

LONGEST_RESULT = 20_000
ASK_AGENT = "ask_agent"
Function = Callable[[Mapping[str, Any]], Awaitable[Any]]


class _Server(Strict):
    command: str | list[str] | None = None
    url: str | None = Field(None, pattern=r"^https?://")
    env: list[str] = []
    """Names of the variables that a command gets, beyond the MCP client's safe few."""


class _Settings(Strict):
    python_tools: list[str] = []
    mcp_servers: list[_Server] = []
    max_tool_rounds: int = Field(8, ge=1, le=100)


class Toolbox:
    """Lists and calls the tools that a spec names."""

    def __init__(self, host: Host) -> None:
        self._host, self._settings, self._where = host, host.spec.settings(_Settings), shown(host.spec.path)
        self.max_rounds = self._settings.max_tool_rounds
        self._tools: dict[str, tuple[Tool, Function]] = {}
        for reference in self._settings.python_tools:
            # An app that runs itself also offers its tools itself, with the docstrings under test.
            if host.framework not in OWN_CODE or reference.rpartition(":")[2] not in host.spec.tool_descriptions:
                self._add_function(reference)
        if any(bool(server.command) == bool(server.url) for server in self._settings.mcp_servers):
            raise BadInput(f"{self._where}: each of mcp_servers needs either a `command` or a `url`.")
        self.uses_mcp = bool(self._settings.mcp_servers)
        if self.uses_mcp:
            require_extra("mcp_servers", "mcp", "mcp")
        self._connection: asyncio.Task[None] | None = None
        self._connected, self._closing = asyncio.Event(), asyncio.Event()
        self._fault: str | None = None
        self.side_effects = set(host.spec.config.side_effects)
        """The tools that act on the world, by the spec's word or their MCP server's."""
        if not self._settings.mcp_servers:
            self._check_marks()

    def __bool__(self) -> bool:
        return bool(self._tools or self._settings.mcp_servers)

    async def tools(self, descriptions: Mapping[str, str] | None = None) -> tuple[Tool, ...]:
        """`descriptions` are the docstrings under test, by the name of their function."""
        if self._settings.mcp_servers:
            self._connection = self._connection or asyncio.create_task(self._stay_connected())
            await self._connected.wait()
        if self._fault:
            raise Unfinished(self._fault)
        tools = (tool for tool, _ in self._tools.values())
        return tuple(replace(t, description=(descriptions or {}).get(t.name, t.description)) for t in tools)

    async def call(self, call: ToolCall, ours: Mapping[str, Function]) -> ToolCall:
        """The call with its result. A tool's failure is a result too, for the model to deal with.

        `ours` are Nightforge's own tools. A tool of the owner's wins over one of the same name.
        """
        function = self._tools[call.name][1] if call.name in self._tools else ours.get(call.name)
        try:
            result = await function(call.arguments) if function else "Error: no such tool"
        except Exception as error:
            if isinstance(error, NightforgeError) and call.name not in self._tools:
                raise
            result = f"Error: {error}"
        text = result if isinstance(result, str) else to_json(result, fallback=str).decode()
        return replace(call, result=without_keys(text)[:LONGEST_RESULT])

    async def close(self) -> None:
        self._closing.set()
        if self._connection:
            await self._connection

    def _check_marks(self) -> None:
        """A misspelt name would let the real tool run unasked."""
        if unknown := self.side_effects - {*self._tools, ASK_AGENT}:
            known = ", ".join([*self._tools, ASK_AGENT])
            raise BadInput(f"{self._where}: side_effects names {min(unknown)}, but the tools are: {known}")

    def _add(self, tool: Tool, call: Function) -> None:
        if self._tools.setdefault(tool.name, (tool, call))[0] is not tool:
            raise BadInput(f"{self._where}: two tools are named {tool.name}. Rename one.")

    def _add_function(self, reference: str) -> None:
        function = self._host.load(reference)
        try:
            tool = Tool(function.__name__, inspect.getdoc(function) or "", TypeAdapter(function).json_schema())
            self._add(tool, partial(call_function, validate_call(function), timeout=self._host.timeout))
        except PydanticUserError, AttributeError:
            raise BadInput(f"{self._where}: {reference} must be a function whose parameters have JSON types.") from None

    async def _stay_connected(self) -> None:
        """The MCP client has to be closed by the task that opened it."""
        try:
            async with AsyncExitStack() as exits:
                async with asyncio.timeout(self._host.timeout):
                    for server in self._settings.mcp_servers:
                        await self._add_server(server, exits)
                try:
                    self._check_marks()
                except BadInput as error:
                    self._fault = str(error)
                self._connected.set()
                await self._closing.wait()
        except Exception as error:
            self._fault = scrub(f"{self._where}: an MCP server could not be used: {error!r}. Check mcp_servers.")
        finally:
            self._connected.set()

    async def _add_server(self, server: _Server, exits: AsyncExitStack) -> None:
        import mcp

        place: Any = server.url
        if server.command:
            program, *arguments = shlex.split(server.command) if isinstance(server.command, str) else server.command
            env = {name: self._host.environment.get(name) or "" for name in server.env}
            place = mcp.StdioServerParameters(
                command=program, args=arguments, env=env, cwd=os.fspath(self._host.folder)
            )
            # Its log would garble the progress display, and a notebook's stderr is no file.
            place = mcp.stdio_client(place, errlog=exits.enter_context(open(os.devnull, "w")))  # noqa: PTH123, SIM115
        client = await exits.enter_async_context(mcp.Client(place, read_timeout_seconds=self._host.timeout))

        async def call(name: str, arguments: Mapping[str, Any]) -> str:
            result = await client.call_tool(name, dict(arguments))
            return "Error: " * bool(result.is_error) + "\n".join(getattr(part, "text", "") for part in result.content)

        cursor = None
        while True:
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                self._add(Tool(tool.name, tool.description or "", tool.input_schema), partial(call, tool.name))
                if (hints := tool.annotations) and (hints.read_only_hint is False or hints.destructive_hint):
                    self.side_effects.add(tool.name)
            if not (cursor := page.next_cursor):
                return
