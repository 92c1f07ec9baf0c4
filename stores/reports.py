"""Gathering a night's report from the history."""

from nightforge.errors import BadInput
from nightforge.report.markdown import Bill, Report
from nightforge.stores.history import History
from nightforge.stores.repo import Repo


def load_report(history: History, agent_id: str, night_id: str | None = None) -> Report:
    """The report of one finished night, by default the last."""
    nights = [night for night in history.nights(agent_id) if night_id in (None, night.id)]
    night = next((night for night in reversed(nights) if night.result), None)
    if not night or not night.result:
        remedy = "One was cut short or is running; to resume it" if nights else "To start one"
        raise BadInput(
            f"{agent_id} has no finished night{f' {night_id}' if night_id else ''}. {remedy}: nightforge run"
        )
    result = night.result
    if night is not nights[-1]:
        later = f"A later night, started {nights[-1].started_at.astimezone():%Y-%m-%d %H:%M}, has not finished."
        result = result.model_copy(update={"notes": [later, *result.notes]})
    steps = history.iterations(agent_id, night_id=night.id)
    if carried := result.carried:
        steps = [
            *(step for step in history.iterations(agent_id, min(carried) - 1) if step.iteration in carried),
            *steps,
        ]
    if result.branch and not Repo(history.project).tip(f"refs/heads/{result.branch}"):
        result = result.model_copy(
            update={"notes": [note for note in result.notes if f"branch {result.branch}" not in note]}
        )
    if result.outcome != "undone" and (gone := sum(step.fate in ("reverted", "discarded") for step in steps)):
        since = f"Since that night, {gone} of its edits went by revert or reject. The scores here are from before."
        result = result.model_copy(update={"notes": [since, *result.notes]})
    spend = history.spend(night.id, by="role")
    return Report(
        night=result,
        started_at=night.started_at,
        iterations=steps,
        bill={role: Bill(calls=line.calls, cost_usd=line.cost_usd) for role, line in spend.items()},
    )
