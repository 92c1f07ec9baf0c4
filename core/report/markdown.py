"""The report as Markdown: for a terminal and Prefect, and as the body of a pull request."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nightforge.report import edits, sections, wording
from nightforge.report.content import Form, Report
from nightforge.report.escaping import fenced
from nightforge.results import Iteration

GITHUB_LIMIT = 65_536
"""The most characters in the body of a pull request."""
LEAST_LIMIT, PLOT_WIDTH = 2000, 60
_BARS = "▁▂▃▄▅▆▇█"
_SHORTER = (
    Form(),
    Form(cases=3, rows=20, characters=400),
    Form(cases=1, rows=10, characters=200),
    Form(cases=0, rows=3, characters=100),
)


def render(report: Report) -> str:
    """The whole report, for the agent's owner."""
    return _joined(sections.opening(report, Form()), sections.sections(report, Form(), _plot(report.scores)))


def pull_request(report: Report, limit: int = GITHUB_LIMIT, details: bool = False) -> str:
    """The report for any reader of the repository, in at most `limit` characters. It says what it leaves out.

    It has no local commands. Only with `details` does it have training cases' prompts, outputs and assertions.
    """
    if limit < LEAST_LIMIT:
        raise ValueError(f"a report needs a limit of at least {LEAST_LIMIT} characters, got {limit}")
    report = report.model_copy(update={"later_night": ""})
    for size in _SHORTER:
        form = replace(size, for_owner=False, details=details)
        opening, parts = sections.opening(report, form), sections.sections(report, form)
        if len(text := _joined(opening, parts)) <= limit:
            return text
    headings = list(parts)
    for kept in reversed(range(len(headings))):
        text = _joined(opening, {heading: parts[heading] for heading in headings[:kept]})
        if len(text := f"{text}\nLeft out for length: {'; '.join(headings[kept:])}.\n") <= limit:
            return text
    return f"{sections.lead(report)}\n\nLeft out for length: the rest of the report.\n"


def iteration(step: Iteration) -> str:
    """One iteration with its diff, evidence and outputs."""
    return "\n\n".join(edits.described(step, Form(), wording.FATES.get(step.fate, "")))


def _joined(opening: str, parts: Mapping[str, str]) -> str:
    return "\n\n".join([opening, *(f"## {heading}\n\n{text}" for heading, text in parts.items())]) + "\n"


def _plot(scores: Sequence[float]) -> str:
    if len(scores) < 2:
        return ""
    low, high = min(scores), max(scores)
    shown = [scores[round(n * (len(scores) - 1) / (PLOT_WIDTH - 1))] for n in range(PLOT_WIDTH)]
    bars = "".join(_BARS[round((score - low) / (high - low or 1) * (len(_BARS) - 1))] for score in shown)
    return fenced(f"{scores[0]:.1f} {bars} {scores[-1]:.1f}")
