"""Reading what each coding CLI prints."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from nightforge.models import ToolCall, Usage


@dataclass
class Transcript:
    """The answer, tool calls and cost found in a coding CLI's output."""

    text: str | None = None
    """None if the run never came to an answer."""
    calls: dict[str, ToolCall] = field(default_factory=dict)
    usage: Usage | None = None
    cost_usd: float | None = None
    error: str = ""
    status: int | None = None
    """That of the model server's answer, when it ended the run and the CLI has a field for it."""

    def called(self, id: str, name: str, arguments: Any, result: Any = "") -> None:
        self.calls[id] = ToolCall(name, arguments or {}, _text(result), id)

    def returned(self, id: str, result: Any) -> None:
        if id in self.calls:
            self.calls[id] = replace(self.calls[id], result=_text(result))

    def used(self, usage: Usage) -> None:
        self.usage = usage + (self.usage or Usage())

    def failed(self, message: str, status: int | None = None) -> None:
        self.error, self.status = message, status


def claude_code(printed: str) -> Transcript:
    run = Transcript()
    for event in _events(printed):
        content = event["message"]["content"] if event["type"] in ("assistant", "user") else ()
        for block in () if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                run.called(block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result":
                run.returned(block["tool_use_id"], block.get("content"))
        if event["type"] == "result":
            run.text, run.cost_usd = event.get("result"), event["total_cost_usd"]
            for used in event.get("modelUsage", {}).values():
                cached = used["cacheReadInputTokens"], used["cacheCreationInputTokens"]
                run.used(Usage(used["inputTokens"] + sum(cached), used["outputTokens"], *cached))
            if event["is_error"]:
                run.failed(run.text or event["subtype"], event.get("api_error_status"))
    return run


def codex(printed: str) -> Transcript:
    run = Transcript()
    for event in _events(printed):
        match event:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                run.text = text
            case {"type": "item.completed", "item": {"type": "command_execution"} as item}:
                run.called(item["id"], "shell", {"command": item["command"]}, item["aggregated_output"])
            case {"type": "item.completed", "item": {"type": "file_change"} as item}:
                run.called(item["id"], "apply_patch", {"changes": item["changes"]}, item["status"])
            case {"type": "item.completed", "item": {"type": "mcp_tool_call"} as item}:
                run.called(item["id"], item["tool"], item["arguments"], item.get("result"))
            case {"type": "turn.completed", "usage": used}:
                run.used(Usage(used["input_tokens"], used["output_tokens"], used["cached_input_tokens"]))
            case {"type": "turn.failed", "error": error}:
                run.failed(error["message"])
    return run


def gemini_cli(printed: str) -> Transcript:
    run, said = Transcript(), ""
    for event in _events(printed):
        match event:
            case {"type": "message", "role": "assistant"}:
                said += event["content"]
            case {"type": "tool_use"}:
                said = ""
                run.called(event["tool_id"], event["tool_name"], event["parameters"])
            case {"type": "tool_result"}:
                run.returned(event["tool_id"], event.get("output"))
            case {"type": "result", "status": "success", "stats": used}:
                run.text = said  # its output_tokens leaves out thinking, which is billed as output
                run.used(Usage(used["input_tokens"], used["total_tokens"] - used["input_tokens"], used["cached"]))
            case {"type": "result", "error": error}:
                run.failed(error["message"])
    return run


def opencode(printed: str) -> Transcript:
    run = Transcript()
    for event in _events(printed):
        match event:
            case {"type": "text", "part": part}:
                run.text = part["text"]
            case {"type": "tool_use", "part": {"state": state} as part}:
                run.called(part["callID"], part["tool"], state["input"], state.get("output") or state.get("error"))
            case {"type": "step_finish", "part": {"tokens": used} as part}:
                cached = used["cache"]["read"], used["cache"]["write"]
                run.used(Usage(used["input"] + sum(cached), used["output"] + used["reasoning"], *cached))
                run.cost_usd = (run.cost_usd or 0) + part["cost"] or None  # 0 is a model whose price it lacks
            case {"type": "error", "error": error}:
                data = error.get("data", {})
                run.failed(data.get("message") or error["name"], data.get("statusCode"))
    return run


_AIDER_REPORT = re.compile(
    r"^Tokens: ([\d.]+k?) sent,.* ([\d.]+k?) received\.(?:\s+Cost: \$[\d.]+ message, \$([\d.]+) session\.)?", re.M
)
_AIDER_STATUS = {"Authentication": 401, "NotFound": 404, "RateLimit": 429, "InternalServer": 500, "APIConnection": 503}


def aider(printed: str) -> Transcript:
    """Plain text, with its log of the model's replies among it. It exits with 0 whatever happens."""
    run, reports = Transcript(), list(_AIDER_REPORT.finditer(printed))
    if reports:
        logged = printed.rpartition("\nLLM RESPONSE ")[2]
        run.text = "\n".join(re.findall(r"^ASSISTANT (.*)", logged, re.MULTILINE))
        run.cost_usd = float(reports[-1][3]) if reports[-1][3] else None
        for report in reports:
            run.used(Usage(*(round(float(count.replace("k", "e3"))) for count in report.groups()[:2])))
    elif error := re.search(r"^litellm\.(\w+)Error.*", printed, re.MULTILINE):
        run.failed(error[0], _AIDER_STATUS.get(error[1]))
    return run


def _events(printed: str) -> Iterator[dict[str, Any]]:
    for line in printed.split("\n"):
        with suppress(ValueError):
            if isinstance(event := json.loads(line), dict) and "type" in event:
                yield event


def _text(result: Any) -> str:
    if isinstance(result, list):
        return "\n".join(block.get("text", "") for block in result)
    return str(result or "")
