"""Assertions about a run rather than its text alone: tools, time, cost, a command, similarity."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nightforge.results import Run

DEFAULT_THRESHOLD = 0.75
TYPES = ("tool_called", "tool_order", "latency", "cost", "command", "similar")


@dataclass(frozen=True)
class Probe:
    """A check of a whole run, with the command or the reference text that it needs."""

    decide: Callable[[Run], tuple[bool | None, str]]
    command: str | None = None
    """To be run in the run's folder first. Its exit status goes in `run.exits`."""
    like: str | None = None
    """To be compared with the output first. The similarity goes in `run.similarities`."""
    timed: bool = False
    """Whether it checks how long the run took."""


def build(kind: str, value: Any, threshold: float | None) -> Probe:
    """Raises ValueError when the value does not suit the type."""
    if kind in ("tool_called", "tool_order"):
        if (kind == "tool_order") != isinstance(value, list) or not value:
            raise ValueError(f"needs {'a list of tools' if kind == 'tool_order' else 'one tool'}, got {value!r}")
        wanted = [_tool(item) for item in (value if isinstance(value, list) else [value])]
        return Probe(lambda run: _called(run, wanted))
    if kind in ("latency", "cost"):
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise ValueError(f"needs a number of {'seconds' if kind == 'latency' else 'dollars'}, got {value!r}")
        if kind == "latency":
            return Probe(lambda run: (run.seconds <= value, f"took {run.seconds:.2f} s"), timed=True)
        return Probe(
            lambda run: (
                (None, "the cost is unknown")
                if run.cost_usd is None
                else (run.cost_usd <= value, f"cost ${run.cost_usd:.4f}")
            )
        )
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"needs a text as its value, got {value!r}")
    if kind == "command":
        return Probe(lambda run: _exited(run.exits[value]), command=value)
    least = DEFAULT_THRESHOLD if threshold is None else threshold
    return Probe(
        lambda run: (run.similarities[value] >= least, f"similarity {run.similarities[value]:.2f}"), like=value
    )


def _exited(ending: tuple[int | None, str]) -> tuple[bool | None, str]:
    status, said = ending
    return None if status is None else status == 0, said


def _tool(item: Any) -> tuple[str, Mapping[str, Any]]:
    fields = item if isinstance(item, dict) else {"name": item}
    name, arguments = fields.get("name"), fields.get("arguments", {})
    if not isinstance(name, str) or not isinstance(arguments, dict) or fields.keys() - {"name", "arguments"}:
        raise ValueError(f'needs a name, or {{"name": ..., "arguments": {{...}}}}, got {item!r}')
    return name, arguments


def _called(run: Run, wanted: list[tuple[str, Mapping[str, Any]]]) -> tuple[bool, str]:
    """In this order, with other calls allowed between, and with at least these arguments."""
    calls = iter(run.tool_calls)
    met = all(
        any(c.name == name and arguments.items() <= c.arguments.items() for c in calls) for name, arguments in wanted
    )
    return met, f"called {', '.join(call.name for call in run.tool_calls) or 'no tool'}"
