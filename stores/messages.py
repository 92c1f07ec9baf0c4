"""The loop's commit messages, and reading their trailers back."""

import textwrap
from dataclasses import dataclass

from nightforge.report import wording
from nightforge.results import Iteration
from nightforge.spec.edit import Edit
from nightforge.stores.repo import Repo
from nightforge.text import count, dollars, one_line, printable


@dataclass(frozen=True)
class AcceptedCommit:
    """The commit of a kept edit, as its trailers describe it."""

    commit: str
    iteration: int
    night_id: str


def message(agent_id: str, subject: str, body: str, **trailers: object) -> str:
    lines = [f"Nightforge-{name.title()}: {value}" for name, value in {"agent": agent_id, **trailers}.items()]
    return "\n\n".join([one_line(f"{agent_id}: {subject}", 72), body, "\n".join(lines)]) + "\n"


def describe_edit(edit: Edit) -> str:
    """Models' text is indented or on one line, so that it cannot pass for a trailer."""
    quoted = [(sign, printable(text).strip()) for sign, text in (("  - ", edit.find), ("  + ", edit.text)) if text]
    what = "\n".join(textwrap.indent(text, sign, lambda _: True) for sign, text in quoted)
    return f"What: {edit.op} in {edit.section}\n{what}\n\n{_paragraph('Why', edit.diagnosis or 'not given')}"


def accepted_message(step: Iteration, edit: Edit, night_id: str) -> str:
    evidence = f"{wording.evidence(step)}{wording.odds(step)}. The training score is now about {step.score:.1f}."
    cost = f"Cost: {dollars(step.cost_usd)} in {count(step.calls, 'call')}"
    body = "\n\n".join([describe_edit(edit), _paragraph("Evidence", evidence), cost])
    trailers = {"night": night_id, "iteration": step.iteration, "score": f"{step.score:.1f}"}
    return message(step.agent_id, edit.summary, body, **trailers, cost=dollars(step.cost_usd))


def standing_edits(repo: Repo, agent_id: str, commits: str = "HEAD") -> list[AcceptedCommit]:
    """The accepted edits that no later commit reverts, newest first."""
    fields = [
        f"%(trailers:key=Nightforge-{key},valueonly,separator=%x20)"
        for key in ("Agent", "Iteration", "Night", "Reverts")
    ]
    log = repo.ask(
        "log", "--topo-order", "--grep=^Nightforge-Agent: ", f"--format=%H%x09{'%x09'.join(fields)}%x09.", commits, "--"
    )
    rows = [row for line in (log or "").splitlines() if (row := line.split("\t"))[1] == agent_id]
    reverted = {number for row in rows for number in row[4].split()}
    return [AcceptedCommit(row[0], int(row[2]), row[3]) for row in rows if row[2].isdigit() and row[2] not in reverted]


def _paragraph(label: str, text: str) -> str:
    return textwrap.fill(f"{label}: {one_line(text, 1000)}", 72, subsequent_indent="  ")
