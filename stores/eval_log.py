"""evals/eval-log.md: a row for each iteration and for each night's result, for people who read the repository."""

import re
from collections.abc import Iterable
from pathlib import Path

from nightforge.report import wording
from nightforge.report.escaping import inline
from nightforge.results import Iteration, now
from nightforge.spec.layout import newline
from nightforge.text import dollars

HEADER = "| Iteration | Time (UTC) | Decision | Edit | Why | Score (training estimate) | Cost |"
_ROW = re.compile(r"^\|\s*(\d+)\s*\|", re.MULTILINE)


def log_path(folder: Path) -> Path:
    return (folder / "evals" / "eval-log.md").resolve()


def last_logged(log: str) -> int:
    return max(map(int, _ROW.findall(log)), default=0)


def appended(log: str, iterations: Iterable[Iteration], result: str = "") -> str:
    """The log with these rows at its end, under a new table head when it does not end in our table.

    A night's `result` gets a last row.
    """
    line_end, rows = newline(log), [_row(iteration) for iteration in iterations]
    rows += [f"| End of night | {now():%Y-%m-%d %H:%M} | | | {inline(result, 1000)} | | |"] * bool(result)
    if not rows:
        return log
    if HEADER not in log or not log.rstrip("\r\n").rpartition("\n")[2].startswith("|") or log.endswith(line_end * 2):
        rows = [*([""] if log else ["# Eval log", ""]), HEADER, "|---" * 7 + "|", *rows]
    return log + (line_end if log and not log.endswith("\n") else "") + "".join(row + line_end for row in rows)


def _row(step: Iteration) -> str:
    cells = [
        str(step.iteration),
        f"{step.made_at:%Y-%m-%d %H:%M}",
        f"{step.decision} ({step.fate})" if step.fate else step.decision,
        inline(wording.title(step)),
        inline(wording.reason(step), 160),
        "" if step.score is None else f"{step.score:.1f}",
        dollars(step.cost_usd),
    ]
    return f"| {' | '.join(cells)} |"
