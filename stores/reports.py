"""Gathering a night's report from the history."""

import json
from collections.abc import Iterator

from nightforge.environment import scrub
from nightforge.errors import BadInput
from nightforge.report.cases import ranked
from nightforge.report.content import Bill, Form, Report
from nightforge.results import STORED_CHARACTERS, Iteration, NightResult, Sample
from nightforge.spec.document import Spec
from nightforge.stores.database import AMONG
from nightforge.stores.history import History, NightRecord
from nightforge.stores.standing import NightStanding, Standing, standing
from nightforge.suite import Suite
from nightforge.text import clipped, one_line

_OUTPUTS = f"""
    SELECT case_id, spec, any_value(prompt) AS prompt, any_value(coalesce(output, runs.error)) AS output,
           avg(coalesce(score, passed::INT)) AS mean
    FROM runs JOIN verdicts ON run_key = key
    WHERE runs.agent_id = ? AND runs.night_id {AMONG} AND spec IN (?, ?) AND case_id {AMONG}
        AND NOT held_out AND prompt IS NOT NULL
    GROUP BY key, case_id, spec HAVING mean IS NOT NULL ORDER BY mean, key"""


def load_report(history: History, spec: Spec, night_id: str | None = None) -> Report:
    """The report of one finished night, by default the last, as things stand today with this spec."""
    today, agent_id = standing(history, spec), spec.agent_id
    finished = [night for night in history.nights(agent_id) if night.result and night_id in (None, night.id)]
    latest = next((night for night in reversed(today.nights) if night_id in (None, night.id)), None)
    unfinished = _unfinished(latest, "That night" if night_id else "The last night") if latest else ""
    if not finished:
        lack = f"{agent_id} has no finished night{f' {night_id}' if night_id else ''}."
        raise BadInput(f"{unfinished} {lack} To {'resume or start' if latest else 'start'} one: nightforge run".strip())
    report = _without_held_out(report_at_end(history, finished[-1]), spec)
    states = {step.iteration: today.edits[step.iteration] for step in report.kept if step.iteration in today.edits}
    return report.model_copy(
        update={
            "iterations": [*map(today.up_to_date, report.iterations)],
            "states": states,
            "later_night": unfinished and f"{unfinished} This report is of the last night that finished.",
            "next_steps": [*_waiting(today, report)],
        }
    )


def report_at_end(history: History, record: NightRecord) -> Report:
    """The report of a finished night as it ended, whatever has become of its edits since."""
    result = record.result
    assert result
    steps = history.iterations(record.agent_id, night_id=record.id)
    if result.carried:
        earlier = history.iterations(record.agent_id, min(result.carried) - 1)
        steps = [*(step for step in earlier if step.iteration in result.carried), *steps]
    spend, sides = history.bills(record.agent_id)[record.id], ((result.branch, False), (result.unproven_branch, True))
    return Report(
        night=result,
        started_at=record.started_at,
        iterations=steps,
        bill={role: Bill(calls=line.calls, cost_usd=line.cost_usd) for role, line in spend.items()},
        samples=[*_samples(history, record, result, steps)],
        next_steps=[_next_step(branch, unproven, can_approve=True) for branch, unproven in sides if branch],
    )


def _without_held_out(report: Report, spec: Spec) -> Report:
    """Without the outputs of cases that were held out after the night, or of any while the suite cannot be read."""
    try:
        hidden = {scrub(case.prompt)[:STORED_CHARACTERS] for case in Suite.load(spec.path.parent).held_out}
    except BadInput:
        hidden = None
    holders: list[Report | Iteration] = [report, *report.iterations]
    for holder in holders:
        holder.samples = [one for one in holder.samples if hidden is not None and one.prompt not in hidden]
    return report


def _unfinished(night: NightStanding, name: str) -> str:
    """What became of a night that has no report. It is empty for any other."""
    why = one_line(night.error or "", 600).rstrip(".")
    ending = {"failed": f"failed: {why}", "stopped": "was stopped before its end", "running": "is still running"}
    started = f"{night.started_at.astimezone():%Y-%m-%d %H:%M}"
    return f"{name}, started {started}, {ending[night.status]}." if night.status in ending else ""


def _waiting(today: Standing, report: Report) -> Iterator[str]:
    own = {step.iteration for step in report.kept}
    for side in today.waiting:
        if own.intersection(side.iterations) or (side.offers and side.branch == report.night.unproven_branch):
            yield _next_step(side.branch, side.unproven, side.local)
    if any(today.edits.get(number) == "elsewhere" for number in own):
        yield "The edits landed on another branch than the one that is checked out."


def _next_step(branch: str, unproven: bool, can_approve: bool) -> str:
    where = f"{'Unproven edits are' if unproven else 'The edits wait for review'} on the branch {branch}."
    command = " To take them: nightforge approve --unproven" if unproven else " Run nightforge approve or reject."
    return where + command * can_approve


def _samples(history: History, record: NightRecord, result: NightResult, steps: list[Iteration]) -> Iterator[Sample]:
    """The largest changes, each with the two runs that differ most. A pruned history has none.

    The runs are from the nights of these steps alone, which is how `prune` knows the reports that hold old text.
    """
    changes = [one for kind in ("worse", "better") for one in ranked(result.changed_cases, kind)[: Form.cases]]
    specs, ids = (record.first_spec, record.last_spec), json.dumps([one.case for one in changes])
    given = record.agent_id, json.dumps([*{record.id, *(step.night_id for step in steps)}]), *specs, ids
    rows = history.select(_OUTPUTS, *given) if changes else []
    for change in changes:
        before, after = (
            [row for row in rows if (row["case_id"], row["spec"]) == (change.case, spec)] for spec in specs
        )
        if before and after:
            pair = (before[-1], after[0]) if change.change == "worse" else (before[0], after[-1])
            old, new = (clipped(row["output"] or "", STORED_CHARACTERS) for row in pair)
            yield Sample(**dict(change), prompt=pair[0]["prompt"], before=old, after=new)
