"""The report as one HTML file that loads nothing and runs no script."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from jinja2 import Environment
from markdown_it import MarkdownIt

from nightforge.report import markdown
from nightforge.report.markdown import Report

WIDTH, HEIGHT, MARGIN = 720, 240, 36
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "place"}


def render(report: Report) -> str:
    parser = MarkdownIt("commonmark", {"html": False, "highlight": _highlight}).enable("table")
    parser.disable(["link", "image", "autolink"])
    template = Environment(autoescape=True).from_string(
        (files("nightforge.report") / "report.html.jinja").read_text("utf-8")
    )
    return template.render(
        title=report.title,
        opening=parser.render(markdown.opening(report)),
        body=parser.render(markdown.body(report)),
        plot=_plot(report) if len(report.scores) > 1 else None,
    )


def _highlight(code: str, language: str, _attributes: str) -> str:
    if language != "diff":
        return ""
    lines = [line for line in code.splitlines() if not line.startswith(("--- a/", "+++ b/"))]
    return "".join(f'<span class="{_DIFF_CLASSES.get(line[:1], "")}">{escape(line)}\n</span>' for line in lines)


def _plot(report: Report) -> dict[str, object]:
    scores: Sequence[float] = report.scores
    low, high = 10 * int(min(scores) // 10), min(100, 10 * int(max(scores) // 10) + 10)
    low = min(low, high - 10)

    def y(score: float) -> float:
        return round(HEIGHT - MARGIN - (score - low) / (high - low) * (HEIGHT - 1.5 * MARGIN), 1)

    places = [(round(MARGIN + n / (len(scores) - 1) * (WIDTH - 1.5 * MARGIN), 1), y(s)) for n, s in enumerate(scores)]
    return {
        "width": WIDTH,
        "height": HEIGHT,
        "margin": MARGIN,
        "line": " ".join(f"{x},{height}" for x, height in places),
        "marks": [(*place, step) for place, step in zip(places[1:], report.iterations, strict=False)],
        "rules": [(y(score), score) for score in range(low, high + 1, 10 if high - low <= 50 else 20)],
    }
