"""Telling each record's format from its fields."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.importers.traces import chat_logs, platforms, spans
from nightforge.importers.traces.found import Finding, LoggedMessage, Score, first
from nightforge.importers.traces.records import CONTAINERS, Record, plainly_named, values_in

CHAT_LOG, UNKNOWN = "a chat log", ""
_TOOLS = (
    ("LangSmith", platforms.is_langsmith, platforms.read_langsmith),
    ("Langfuse", platforms.is_langfuse, platforms.read_langfuse),
    ("OpenTelemetry", spans.is_span, spans.read_span),
)
_CHILDREN = ("observations", "scores", "childruns", "feedback")
_RIGHT_ANSWERS = ("expected", "expectedoutput", "expectedanswer", "ideal", "target", "label", "reference")
_LOOKED_AT = 50


def read_records(path: Path, scores: Sequence[str] = ()) -> Iterator[tuple[str, Record, list[Finding]]]:
    """Each record's format, its fields by their plain names, and what it holds."""
    number = 0
    try:
        for value in values_in(path):
            for kind, record, raw in _records(value):
                number += 1
                if kind == CHAT_LOG:
                    found = chat_logs.read_chat_log(record, raw, f"{shown(path)}#{number}", scores)
                else:
                    found = next((read(record, raw) for name, _, read in _TOOLS if name == kind), iter(()))
                yield kind, record, list(found)
    except RecursionError:
        raise BadInput(f"{shown(path)}, near record {number or 1}: nested too deeply. Remove that record.") from None


def holds_traces(path: Path) -> bool:
    """Whether a file has what an agent answered rather than what is right: a tracing tool's export, or a rated log."""
    with suppress(BadInput):
        is_log = False
        for number, (kind, record, findings) in enumerate(read_records(path)):
            if kind not in (CHAT_LOG, UNKNOWN):
                return True
            is_log |= kind == CHAT_LOG
            if first(record, *_RIGHT_ANSWERS) is not None or (number > _LOOKED_AT and not is_log):
                break
            scores = (s for one in findings for s in (one.scores if isinstance(one, LoggedMessage) else [one]))
            if any(isinstance(score, Score) and score.name for score in scores):
                return True
    return False


def _records(value: Any) -> Iterator[tuple[str, Record, Record]]:
    if isinstance(value, list):
        for item in [{"messages": value}] if chat_logs.is_conversation(value) else value:
            yield from _records(item)
        return
    raw = value if isinstance(value, dict) else {}
    record = plainly_named(raw)
    kind = next((name for name, fits, _ in _TOOLS if fits(record)), None)
    if not kind and chat_logs.is_chat_log(record):
        yield CHAT_LOG, record, raw
        return
    names = _CHILDREN if kind else [name for name, item in record.items() if name in CONTAINERS or _holds_records(item)]
    inside = [record[name] for name in names if isinstance(record.get(name), list | dict)]
    if kind or not inside:
        yield kind or UNKNOWN, record, raw
    # Some exports nest runs and feedback, and name their trace only once.
    trace = first(record, "traceid", *(("id", "runid") if kind else ()))
    for children in inside:
        for child in children if isinstance(children, list) and not chat_logs.is_conversation(children) else [children]:
            if trace and isinstance(child, dict) and child.keys() & {"run_type", "key"}:
                child = {"trace_id": trace, "run_id": record.get("id")} | child
            if not (kind and isinstance(child, str)):  # Langfuse may list only the ids of a trace's observations
                yield from _records(child)


def _holds_records(value: Any) -> bool:
    """Whether a value under a name of the user's own, such as a session's id, has traces in it."""
    if isinstance(value, list):
        return chat_logs.is_conversation(value)
    return isinstance(value, dict) and any(isinstance(value.get(name), list) for name in ("traces", "runs", "messages"))
