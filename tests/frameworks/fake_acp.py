"""An ACP agent on the official library. It asks before it edits, and tells what it was given."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import acp
from acp import schema


def said(text):
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))


class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        if "locked" in sys.argv:
            raise acp.RequestError.auth_required()
        self.folder = Path(cwd)
        return acp.NewSessionResponse(session_id="s")

    async def prompt(self, session_id, prompt, **_):
        if "hang" in sys.argv:
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            Path(sys.argv[-1]).write_text(f"{os.getpid()} {child.pid}")
            child.wait()
        await self.tell(said("Let me see."))
        await self.tell(
            schema.ToolCallStart(tool_call_id="1", title="write", kind="edit", raw_input={"path": "made.txt"})
        )
        options = [schema.PermissionOption(option_id=k, name=k, kind=k) for k in ("allow_once", "reject_once")]
        call = schema.ToolCallUpdate(tool_call_id="1")
        chosen = (await self.client.request_permission(session_id="s", tool_call=call, options=options)).outcome
        await self.tell(schema.ToolCallProgress(tool_call_id="1", raw_output=chosen.option_id))
        seen = {"prompt": [block.text for block in prompt], "file": (self.folder / "AGENTS.md").read_text()}
        await self.tell(said(json.dumps(seen | {"env": list(os.environ)})))
        cost = schema.Cost(amount=0.25, currency="USD")
        await self.tell(schema.UsageUpdate(session_update="usage_update", used=1, size=2, cost=cost))
        return acp.PromptResponse(stop_reason="end_turn")

    async def tell(self, update):
        await self.client.session_update(session_id="s", update=update)


asyncio.run(acp.run_agent(Agent()))
