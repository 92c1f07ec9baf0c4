"""Putting a request into words for the audit log."""

from collections import defaultdict
from contextlib import suppress

from fastapi import Request
from pydantic_core import from_json

from nightforge.text import one_line

ACTIONS = {
    "add_member": "add the member {name} as {role}",
    "approve": "approve the waiting edits of {agent}",
    "change_role": "change the role of {name} to {role}",
    "decide_drafts": "decide on drafted cases of {agent}",
    "export_table": "export the table {table} as {form}",
    "invite_member": "make a sign-in link for {name}",
    "make_metrics_token": "make a metrics token",
    "mark_verdict": "mark a verdict of {agent}",
    "prune": "prune text older than {older_than_days} days",
    "reject": "reject the waiting edits of {agent}",
    "remove_mark": "remove a mark from a verdict of {agent}",
    "remove_member": "remove the member {name}",
    "revert": "revert iteration {iteration} of {agent}",
    "resume_night": "resume the night of {agent}",
    "revoke": "revoke the link or token {pass_id}",
    "share": "make a share link for {agent}",
    "sign_member_out": "end the sessions of {name}",
    "start_night": "start a night of {agent}",
    "stop_night": "stop the night of {agent}",
}
"""By the name of the route's function. A route that is not here is logged under that name."""


async def describe(request: Request) -> tuple[str, str]:
    """What a request asks for, and the rest of its values."""
    body = None
    with suppress(ValueError):  # the route refuses such a body, and that is logged too
        body = from_json(await request.body())
    given = (body if isinstance(body, dict) else {}) | request.path_params
    values = {name: _in_words(value) for name, value in given.items() if value not in (None, [])}
    name = request.scope["route"].name
    action = ACTIONS.get(name, name.replace("_", " "))
    rest = (f"{key.replace('_', ' ')}: {value}" for key, value in values.items() if f"{{{key}}}" not in action)
    return one_line(action.format_map(defaultdict(lambda: "?", values))), one_line("; ".join(rest), 2000)


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
