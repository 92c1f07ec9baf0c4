"""The loop's commit messages."""

import textwrap

from nightforge.report import wording
from nightforge.results import Iteration
from nightforge.spec.edit import Edit
from nightforge.text import count, dollars, one_line, printable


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


def _paragraph(label: str, text: str) -> str:
    return textwrap.fill(f"{label}: {one_line(text, 1000)}", 72, subsequent_indent="  ")
