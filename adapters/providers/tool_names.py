"""Tool names as providers take them. MCP allows dots and slashes, and 128 characters; OpenAI and Anthropic do not."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nightforge.files import digest
from nightforge.models import Model, Reply, Request, Tool

LONGEST_NAME = 64


async def complete_with_valid_names(model: Model, request: Request) -> Reply:
    """Offer each tool under a valid name, and report its calls under its own."""
    if not request.tools:
        return await model.complete(request)
    offered = _valid_names(request.tools)
    own = {valid: name for name, valid in offered.items()}
    reply = await model.complete(replace(request, tools=tuple(replace(t, name=offered[t.name]) for t in request.tools)))
    return replace(reply, tool_calls=tuple(replace(c, name=own.get(c.name, c.name)) for c in reply.tool_calls))


def _valid_names(tools: Sequence[Tool]) -> dict[str, str]:
    plain = {tool.name: re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:LONGEST_NAME] for tool in tools}
    uses = Counter(plain.values())
    return {
        name: valid if valid == name or uses[valid] == 1 else f"{valid[: LONGEST_NAME - 9]}_{digest(name)[:8]}"
        for name, valid in plain.items()
    }
