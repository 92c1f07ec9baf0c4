"""Handing tool calls to a caller, and going on from their results.

A task that stops for a caller's tools keeps its rounds of tool calls. The ids that the caller gets name that task, so
the next one has the results of the agent's own tools and the model's reasoning, neither of which the caller sees.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from nightforge.models import Message, Tool, ToolCall

ROUNDS = TypeAdapter(list[Message])


def handed_out(task_id: str, rounds: Sequence[Message], tools: Sequence[Tool]) -> list[ToolCall]:
    """The last round's calls of the caller's tools."""
    names = {tool.name for tool in tools}
    calls = enumerate(rounds[-1].tool_calls)
    return [replace(call, id=f"call_{task_id}_{n}") for n, call in calls if call.name in names]


def task_of(turn: Message) -> str:
    """The id of the task that handed out this turn's calls, or "" if they are from elsewhere."""
    found = re.fullmatch(r"call_(\w{32})_\d+", turn.tool_calls[0].id)
    return found[1] if found else ""


def resumed(turn: Message, row: Mapping[str, Any], same_model: bool) -> Iterator[Message]:
    """A stopped task's rounds, with the results in the caller's turn. Another model cannot read the native form."""
    *earlier, last = ROUNDS.validate_json(row["rounds"])
    results = {int(call.id.rpartition("_")[2]): call.result for call in turn.tool_calls}
    calls = tuple(replace(call, result=results.get(n, call.result)) for n, call in enumerate(last.tool_calls))
    for one in (*earlier, replace(last, tool_calls=calls)):
        yield one if same_model else replace(one, native=None)
