"""What the reader of a format finds in a record. An export's findings are joined by their ids."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from nightforge.importers.traces.messages import Exchange, TracedMessage


@dataclass(slots=True)
class TraceStep:
    """A model call, or a step of the app around it."""

    trace: str
    id: str
    exchange: Exchange | None
    """None where the export holds no request that can be read."""
    ended: float = 0.0
    is_call: bool = True
    model: str = ""


@dataclass(slots=True)
class LoggedMessage:
    """A message in a record of its own. Those with the same ids make one conversation."""

    trace: str
    step: str
    message: TracedMessage
    at: float = 0.0
    scores: tuple[Score, ...] = ()


@dataclass(slots=True)
class Score:
    """Feedback on a trace, or on one of its steps."""

    trace: str
    step: str
    name: str
    value: Any = None
    label: Any = None
    comment: str = ""
    correction: str = ""


type Finding = TraceStep | LoggedMessage | Score


def first(record: dict[str, Any], *names: str) -> Any:
    """The value of the first of these fields that has one."""
    for name in names:
        if (value := record.get(name)) is not None and value != "":
            return value
    return None


def text_of(record: dict[str, Any], *names: str) -> str:
    value = first(record, *names)
    return "" if value is None else str(value)


def moment(value: Any) -> float:
    """A number that orders the times of one export. 0 for an unknown time."""
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(value, str) and "-" in value:
            value = datetime.fromisoformat(value)
        return value.timestamp() if isinstance(value, datetime) else float(value)
    return 0.0
