"""The parts of a Markdown report that are about single edits."""

from collections.abc import Iterator

from nightforge.report import cases, wording
from nightforge.report.content import Form, Report
from nightforge.report.escaping import fenced, inline, table
from nightforge.results import Iteration
from nightforge.spec.subject import EXAMPLE_INPUT
from nightforge.text import clipped, count, dollars

_DECISIONS = {"commit": "kept for now", "reject": "rejected", "error": "ended in an error"}
_STATES = {
    "review": "waits for review",
    "unproven": "withheld as unproven",
    "reverted": "later reverted",
    "discarded": "later discarded",
    "elsewhere": "is on another branch",
}


def overview(report: Report, form: Form) -> Iterator[str]:
    """The edits that have a commit, each with its share of the gain if that stands."""
    total = sum(max(step.gain or 0, 0) for step in report.kept)

    def share(step: Iteration) -> str:
        if not report.gain_stands:
            return _fate(report, step) or "stands"
        return f"about {step.gain / total:.0%}" if step.gain and step.gain > 0 else "none"

    def changed(step: Iteration) -> tuple[object, ...]:
        counts = step.case_counts
        return (counts.worse, counts.better) if counts and counts.compared else ("unknown", "unknown")

    if report.kept:
        head = "Edit", "Share of the gain" if report.gain_stands else "State", "Cases worse", "Cases better"
        yield table(head, ((wording.title(step), share(step), *changed(step)) for step in report.kept[: form.rows]))
        yield from left_out(len(report.kept) - form.rows, "edit")
        shares = " Each share is an estimate from those runs: the held-out cases measure only all the edits together."
        counted = "The counts are of training cases that ran both with and without the edit."
        yield counted + shares * (report.gain_stands and len(report.kept) > 1)


def kept(report: Report, form: Form) -> Iterator[str]:
    """Each edit that has a commit. The samples that the report shows elsewhere are not repeated."""
    steps = report.kept[: form.rows]
    above = cases.shown(report.samples, form.cases)
    seen, wins_seen = {sample.case for sample in above}, any(sample.change == "better" for sample in above)
    for step in steps:
        samples = [one for one in step.samples if one.case not in seen and (one.change == "worse" or not wins_seen)]
        yield from described(step.model_copy(update={"samples": samples}), form, _fate(report, step))
    yield from left_out(len(report.kept) - len(steps), "edit")


def described(step: Iteration, form: Form, fate: str) -> Iterator[str]:
    """One iteration with its evidence, diff and outputs."""
    decision = f"commit {step.commit[:7]}" if step.commit else _DECISIONS[step.decision]
    facts = {
        f"Iteration {step.iteration}": ", ".join(filter(None, [decision, fate])),
        "Why it was proposed": step.edit.diagnosis if step.edit and form.details else "",
        "Evidence": wording.evidence(step),
        "Cost of its test": f"{dollars(step.cost_usd)} in {count(step.calls, 'call')}",
    }
    yield f"### {inline(wording.title(step) or 'No edit')}"
    yield "\n".join(f"- **{name}:** {inline(fact, 1000)}" for name, fact in facts.items() if fact)
    if EXAMPLE_INPUT.search(step.diff) and not form.details:
        yield "Its diff has examples, which may be eval cases, so see the commit."
    elif step.diff:
        yield fenced(clipped(step.diff, 8 * form.characters), "diff")
    elif step.edit and form.details and not wording.matches_held_out(step):
        yield fenced(clipped(step.edit.text or step.edit.find, 8 * form.characters))
    samples = cases.shown(step.samples, form.cases * form.details)
    yield from (cases.before_and_after(sample, form.characters) for sample in samples)
    if samples and step.case_counts and (changed := step.case_counts.better + step.case_counts.worse) > len(samples):
        yield f"Shown here: {len(samples)} of the {changed} cases that changed with this edit."


def not_kept(report: Report, form: Form) -> Iterator[str]:
    """An edit that was never tested passed no check for eval text, and an error may quote an output."""
    dropped = [step for step in report.iterations if not step.commit]
    listed = [step for step in dropped if form.details or wording.has_estimate(step)]
    if rows := listed[-form.rows :]:
        cells = [(f"{step.iteration}: {wording.title(step) or 'none'}", wording.evidence(step, 300)) for step in rows]
        yield table(("Iteration and edit", "Why not"), cells, 500)
    yield from left_out(len(listed) - len(rows), "earlier edit")
    if untested := len(dropped) - len(listed):
        yield f"{count(untested, 'attempt')} gave no edit that could be tested."


def left_out(number: int, noun: str) -> Iterator[str]:
    if number > 0:
        yield f"Left out for length: {count(number, noun)}."


def _fate(report: Report, step: Iteration) -> str:
    state = report.states.get(step.iteration)
    return _STATES.get(state, "") if state else wording.FATES.get(step.fate, "")
