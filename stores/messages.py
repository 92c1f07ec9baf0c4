"""The loop's commit messages."""

import textwrap

from nightforge.report import wording
from nightforge.report.escaping import for_commit
from nightforge.results import Audit, Iteration
from nightforge.spec.edit import Edit
from nightforge.spec.subject import place_of
from nightforge.text import count, dollars, one_line, printable

WIDTH, LEAST_SUBJECT = 72, 50
_VERBS = {"add": "adds to", "replace": "replaces text in", "delete": "removes from"}


def message(agent_id: str, subject: str, body: str, **trailers: object) -> str:
    lines = [f"Nightforge-{name.title()}: {value}" for name, value in {"agent": agent_id, **trailers}.items()]
    first = one_line(for_commit(subject), max(LEAST_SUBJECT, WIDTH - len(agent_id) - 2))
    return "\n\n".join([f"{agent_id}: {first}", for_commit(body), "\n".join(lines)]) + "\n"


def describe_edit(edit: Edit) -> str:
    """Models' text is indented or on one line, so that it cannot pass for a trailer."""
    quoted = [(sign, printable(text).strip()) for sign, text in (("  - ", edit.find), ("  + ", edit.text)) if text]
    what = "\n".join(textwrap.indent(text, sign, lambda _: True) for sign, text in quoted)
    does = f"{'rewrites' if edit.rewrites else _VERBS[edit.op]} {place_of(edit.section)}"
    return f"What: it {does}\n{what}\n\n{_paragraph('Why', edit.diagnosis or 'not given')}"


def accepted_message(step: Iteration, edit: Edit, night_id: str) -> str:
    evidence = f"{wording.evidence(step)}. These figures are from the training cases, and tend to run high."
    cost = f"Cost: {dollars(step.cost_usd)} in {count(step.calls, 'call')}"
    body = "\n\n".join([describe_edit(edit), _paragraph("Evidence", evidence), cost])
    trailers = {"night": night_id, "iteration": step.iteration, "score": f"{step.score:.1f}"}
    return message(step.agent_id, edit.summary, body, **trailers, cost=dollars(step.cost_usd))


def night_message(agent_id: str, night_id: str, audit: Audit | None, edits: int, withheld: bool) -> str:
    """For a night's last commit, which gives its result on the held-out cases."""
    subject = "log the night"
    if audit and edits and not withheld:
        subject += f", held-out score {audit.before:.1f} to {audit.after:.1f}"
    return message(agent_id, subject, f"Only the log changes.\n\n{_result(audit, edits, withheld)}", night=night_id)


def with_result(edit_message: str, audit: Audit | None, edits: int) -> str:
    """The message of an edit that is the last commit of its night, with the night's result before the trailers."""
    body, _, trailers = edit_message.rpartition("\n\n")
    return "\n\n".join([body, _result(audit, edits, withheld=False), trailers])


def _result(audit: Audit | None, edits: int, withheld: bool) -> str:
    return _paragraph("Result of the night", wording.night_in_git(audit, edits, withheld))


def _paragraph(label: str, text: str) -> str:
    line = f"{label}: {one_line(text, 1000)}"
    return textwrap.fill(line, WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
