"""The report as Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from pydantic import BaseModel

from nightforge.report import confusion, wording
from nightforge.report.escaping import fenced, inline
from nightforge.results import Iteration, NightResult
from nightforge.text import count, dollars

PLOT_HEADING = "## Training score, an estimate"
MOST_REJECTED, PLOT_WIDTH = 30, 60
_BARS = "▁▂▃▄▅▆▇█"


class Bill(BaseModel):
    """The calls and cost of one role in a night."""

    calls: int
    cost_usd: float | None


class Report(BaseModel):
    """Everything that a night's report shows."""

    night: NightResult
    started_at: datetime
    iterations: list[Iteration]
    bill: dict[str, Bill]
    """By role."""

    @property
    def title(self) -> str:
        return f"{self.night.agent_id}: the night of {self.started_at.astimezone():%Y-%m-%d}"

    @property
    def scores(self) -> list[float]:
        """At the start, and after each iteration."""
        return [score for score in (self.night.score_before, *(s.score for s in self.iterations)) if score is not None]


def render(report: Report) -> str:
    return "\n\n".join([opening(report), *_plot(report.scores), body(report)]) + "\n"


def opening(report: Report) -> str:
    headline, *rest = (inline(line, 1000) for line in wording.summary(report.night))
    return "\n\n".join([f"# {inline(report.title)}", f"**{headline}**", "\n".join(f"- {line}" for line in rest)])


def body(report: Report) -> str:
    return "\n\n".join(_body(report))


def iteration(step: Iteration) -> str:
    """One iteration with its diff, evidence and outputs."""
    return "\n\n".join(_iteration(step))


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *([inline(str(cell), 160) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plot(scores: Sequence[float]) -> Iterator[str]:
    if len(scores) > 1:
        low, high = min(scores), max(scores)
        shown = [scores[round(n * (len(scores) - 1) / (PLOT_WIDTH - 1))] for n in range(PLOT_WIDTH)]
        bars = "".join(_BARS[round((score - low) / (high - low or 1) * (len(_BARS) - 1))] for score in shown)
        yield from (PLOT_HEADING, fenced(f"{scores[0]:.1f} {bars} {scores[-1]:.1f}"))


def _body(report: Report) -> Iterator[str]:
    night = report.night
    if kept := [step for step in report.iterations if step.commit]:
        yield from ("## Edits withheld" if night.withheld else "## Edits kept", *map(iteration, kept))
    if night.confusion:
        cases = "held-out" if night.held_out else "training"
        yield from ("## Confusion table", f"The night's last spec, on the {cases} cases.")
        yield table(confusion.HEAD, confusion.rows(night.confusion))
    if night.failing:
        rows = [
            (g.text, g.cases, f"{g.passed} of {count(g.runs, 'run')}" if g.runs else f"about {g.pass_rate:.0%}")
            for g in night.failing
        ]
        yield from ("## What still fails", table(("Assertion", "Cases", "Passed"), rows))
    if night.not_run:
        yield from ("## Not run", "The last spec was never graded on these assertions.")
        yield "\n".join(f"- {inline(text)}" for text in night.not_run[:MOST_REJECTED])
        yield from [f"And {more} more."] if (more := len(night.not_run) - MOST_REJECTED) > 0 else ()
    if dropped := [step for step in report.iterations if not step.commit]:
        part = f" (the last {MOST_REJECTED} of {len(dropped)})" if len(dropped) > MOST_REJECTED else ""
        yield f"## Edits not kept{part}"
        yield table(
            ("Iteration", "Edit", "Why"),
            [(s.iteration, s.edit.summary if s.edit else "", wording.evidence(s)) for s in dropped[-MOST_REJECTED:]],
        )
    if night.commits and night.pareto:
        yield from ("## Score, cost and latency", "The night's specs that no other beats on all three.")
        yield table(
            ("Spec", "Score, an estimate", "Cost per 1,000 runs", "Seconds per run", "Characters"),
            [
                (
                    point.commit[:7] if point.commit else "first",
                    f"{point.score:.1f}",
                    dollars(point.cost_per_run and 1000 * point.cost_per_run),
                    f"{point.seconds_per_run:.2f}",
                    point.size,
                )
                for point in night.pareto
            ],
        )
    bill = [(role, line.calls, dollars(line.cost_usd)) for role, line in report.bill.items()]
    yield from ("## The bill", table(("Role", "Calls", "Cost"), [*bill, ("all", night.calls, dollars(night.cost_usd))]))


def _iteration(step: Iteration) -> Iterator[str]:
    decision = f"commit {step.commit[:7]}" if step.commit else step.decision
    yield f"### Iteration {step.iteration}: {decision}{f', {wording.FATES[step.fate]}' if step.fate else ''}"
    facts = {
        "Why": step.edit.diagnosis if step.edit else "",
        "Evidence": wording.evidence(step) + wording.odds(step),
        "Cost": f"{dollars(step.cost_usd)} in {count(step.calls, 'call')}",
    }
    yield "\n".join(f"- **{name}:** {inline(fact, 1000)}" for name, fact in facts.items() if fact)
    if step.diff:
        yield fenced(step.diff, "diff")
    elif step.edit:
        yield fenced(step.edit.text or step.edit.find)
    for sample in step.samples:
        yield f"**Prompt:** {inline(sample.prompt)}"
        yield from ("Before:", fenced(sample.before), "After:", fenced(sample.after))
