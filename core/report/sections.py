"""The opening and the sections of a night's report, as Markdown."""

from collections.abc import Iterator

from nightforge.report import cases, confusion, edits, wording
from nightforge.report.content import Form, Report
from nightforge.report.escaping import bullets, inline, table
from nightforge.report.verdict import verdict
from nightforge.results import CaseChange
from nightforge.text import count, dollars

PLOT = "Training score during the search, an estimate"
"""The heading of the section that each format draws in its own way."""
_TERMS = (
    "Nightforge tries edits to an agent's prompt, and scores its answers to eval cases from 0 to 100. It chooses edits "
    "on the training cases. The held-out cases have no part in that choice, so they are the fairer test."
)


def lead(report: Report) -> str:
    """The title and the verdict. If a later night did not finish, that comes first."""
    warning = [f"> **{inline(report.later_night, 1000)}**"] * bool(report.later_night)
    said = verdict(report.night, report.states.values())
    return "\n\n".join([*warning, f"# {inline(report.title)}", f"**{inline(said)}**"])


def opening(report: Report, form: Form) -> str:
    """The lead, with the figures and notes behind the verdict."""
    night = report.night
    notes = night.public_notes if night.public_notes is not None else night.notes * form.for_owner
    lines = [*wording.figures(night, stands=not report.is_undone), *notes, *report.next_steps * form.for_owner]
    return "\n\n".join([lead(report), bullets(lines), *[_TERMS] * bool(report.kept and night.held_out)])


def sections(report: Report, form: Form, plot: str = "") -> dict[str, str]:
    """Those that have something to say, by heading, the most important first."""
    night = report.night
    found = {
        "Edits withheld" if night.withheld else "Edits kept": edits.overview(report, form),
        "What got worse, and what got better": _changed_cases(report, form),
        "Not run or not graded": _not_run(report, form),
        "Each edit in full": edits.kept(report, form),
        "What still fails": _failing(report, form),
        "Edits not kept": edits.not_kept(report, form),
        "Confusion table": _confusion(report, form),
        PLOT: iter([plot]),
        "Score, cost and latency": _pareto(report, form),
        "The bill": _bill(report),
    }
    return {heading: text for heading, blocks in found.items() if (text := "\n\n".join(blocks))}


def _changed_cases(report: Report, form: Form) -> Iterator[str]:
    night = report.night
    sets = {"Held-out": night.held_out and night.held_out.case_counts, "Training": night.case_counts}
    if not report.kept or not (
        counted := {name: counts for name, counts in sets.items() if counts and counts.compared}
    ):
        return
    yield f"The agent with {'all these edits' if len(report.kept) > 1 else 'this edit'}, against the agent as it was."
    rows = [(name, counts.worse, counts.better, counts.same) for name, counts in counted.items()]
    yield table(("Cases", "Worse", "Better", "Same"), rows)
    yield from filter(None, [cases.chance(*counted.values())])
    if night.changed_cases:
        yield "Only training cases are named" + (
            " or shown." if form.details else ", and no prompt or output is shown."
        )
    with_outputs = {sample.case: sample for sample in report.samples}
    changes: list[CaseChange] = [with_outputs.get(change.case, change) for change in night.changed_cases]
    yield from cases.listing(changes, form.cases * form.details, form.characters)


def _not_run(report: Report, form: Form) -> Iterator[str]:
    night, lines = report.night, []
    if night.not_compared:
        lines.append(
            f"{night.not_compared} of the {count(night.training_cases or 0, 'training case')} did not run both before "
            "the edits and with all of them, so they are missing from the counts above. Some may have got worse."
        )
    if report.kept and not night.case_counts:
        lines.append("This night did not record which cases got worse, so only wins can be shown.")
    if not night.held_out:
        lines.append("No held-out case was run.")
    if night.ungraded_runs:
        lines.append(f"{count(night.ungraded_runs, 'run')} could not be graded, through an outage or a judge's error.")
    if night.not_run:
        lines.append(f"The final version was never graded on {count(len(night.not_run), 'assertion')}.")
    if lines:
        yield bullets(lines)
    if night.not_run and form.details:
        yield table(["Assertion never graded"], ([text] for text in night.not_run[: form.rows]))
        yield from edits.left_out(len(night.not_run) - form.rows, "assertion")


def _failing(report: Report, form: Form) -> Iterator[str]:
    if not (failing := report.night.failing):
        return
    yield f"{count(len(failing), 'assertion')} failed in at least one run of a training case."
    if form.details:
        rows = [
            (g.text, g.cases, f"{g.passed} of {count(g.runs, 'run')}" if g.runs else f"about {g.pass_rate:.0%}")
            for g in failing[: form.rows]
        ]
        yield table(("Assertion", "Cases", "Passed"), rows)
        yield from edits.left_out(len(failing) - form.rows, "assertion")


def _confusion(report: Report, form: Form) -> Iterator[str]:
    night = report.night
    if night.confusion and form.details and (form.for_owner or not night.held_out):
        yield f"The final version, on the {'held-out' if night.held_out else 'training'} cases."
        yield table(confusion.HEAD, confusion.rows(night.confusion))


def _pareto(report: Report, form: Form) -> Iterator[str]:
    if report.gain_stands and (points := report.night.pareto):
        yield "The versions that no other beats on all three."
        yield table(
            ("Version", "Training score, an estimate", "Cost per 1,000 runs", "Seconds per run", "Characters"),
            [
                (
                    point.commit[:7] if point.commit else "first",
                    f"{point.score:.1f}",
                    dollars(point.cost_per_run and 1000 * point.cost_per_run),
                    f"{point.seconds_per_run:.2f}",
                    point.size,
                )
                for point in points[-form.rows :]
            ],
        )
        yield from edits.left_out(len(points) - form.rows, "earlier version")


def _bill(report: Report) -> Iterator[str]:
    rows = [(role, line.calls, dollars(line.cost_usd)) for role, line in report.bill.items()]
    yield table(("Role", "Calls", "Cost"), [*rows, ("all", report.night.calls, dollars(report.night.cost_usd))])
