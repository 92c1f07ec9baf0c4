"""The report as one HTML file that loads nothing and runs no script."""

import re
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from itertools import pairwise

from jinja2 import Environment
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore

from nightforge.report import sections
from nightforge.report.content import Form, Report

_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "place"}


def render(report: Report) -> str:
    parser = MarkdownIt("commonmark", {"html": False, "highlight": _highlight}).enable("table")
    parser.disable(["link", "image", "autolink"])
    parser.core.ruler.push("cases", _mark_cases)
    template = Environment(autoescape=True).from_string(
        (files("nightforge.report") / "report.html.jinja").read_text("utf-8")
    )
    plot = _plot(report) if len(report.scores) > 1 else None
    parts = sections.sections(report, Form(), "Iterations from left to right. Large dots are commits." * bool(plot))
    return template.render(
        title=report.title,
        opening=parser.render(sections.opening(report, Form())),
        sections=[(name, parser.render(text), plot if name == sections.PLOT else None) for name, text in parts.items()],
    )


def _mark_cases(state: StateCore) -> None:
    """Give the paragraph that opens a changed case the class `worse` or `better`."""
    for opening, text in pairwise(state.tokens):
        if opening.type == "paragraph_open" and (kind := re.match(r"\*\*(Worse|Better)(\*\*|: case )", text.content)):
            opening.attrSet("class", kind[1].lower())


def _highlight(code: str, language: str, _attributes: str) -> str:
    if language != "diff":
        return ""
    lines = [line for line in code.splitlines() if not line.startswith(("--- a/", "+++ b/"))]
    return "".join(f'<span class="{_DIFF_CLASSES.get(line[:1], "")}">{escape(line)}\n</span>' for line in lines)


def _plot(report: Report) -> dict[str, object]:
    """Places are in percent, so that the chart fits any screen while its text keeps its size."""
    scores: Sequence[float] = report.scores
    low, high = 10 * int(min(scores) // 10), min(100, 10 * int(max(scores) // 10) + 10)
    low = min(low, high - 10)

    def y(score: float) -> float:
        return round(95 - 90 * (score - low) / (high - low), 1)

    places = [(round(9 + 89 * n / (len(scores) - 1), 1), y(score)) for n, score in enumerate(scores)]
    return {
        "lines": list(pairwise(places)),
        "marks": [(*place, step) for place, step in zip(places[1:], report.scored, strict=True)],
        "rules": [(y(score), score) for score in range(low, high + 1, 10 if high - low <= 50 else 20)],
    }
