"""Tool names as providers take them. MCP allows dots and slashes, and 128 characters; OpenAI and Anthropic do not."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nightforge.files import digest
from nightforge.models import Ask, Reply, Request, Tool

LONGEST_NAME = 64


async def complete_with_valid_names(complete: Ask, request: Request) -> Reply:
    """Offer each tool under a valid name, and report its calls under its own."""
    if not request.tools:
        return await complete(request)
    offered = _valid_names(request.tools)
    tools = tuple(replace(tool, name=offered[tool.name]) for tool in request.tools)
    return with_own_names(await complete(replace(request, tools=tools)), request)


def with_own_names(reply: Reply, request: Request) -> Reply:
    own = {valid: name for name, valid in _valid_names(request.tools).items()}
    return replace(reply, tool_calls=tuple(replace(c, name=own.get(c.name, c.name)) for c in reply.tool_calls))


def _valid_names(tools: Sequence[Tool]) -> dict[str, str]:
    plain = {tool.name: re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:LONGEST_NAME] for tool in tools}
    uses = Counter(plain.values())
    return {
        name: valid if valid == name or uses[valid] == 1 else f"{valid[: LONGEST_NAME - 9]}_{digest(name)[:8]}"
        for name, valid in plain.items()
    }
