"""What the bot says unasked: how a night ended, which edits wait, and which tool calls do."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import regex

from nightforge.environment import scrub
from nightforge.errors import BadInput
from nightforge.report.verdict import GONE, verdict
from nightforge.report.wording import figures
from nightforge.services.chat.mailbox import Outgoing
from nightforge.services.chat.messenger import units
from nightforge.services.project_view import AgentView
from nightforge.services.serving.storage.tasks import PendingApproval
from nightforge.spec.copies import CopyRule
from nightforge.spec.subject import EXAMPLE_INPUT
from nightforge.stores.history import KILLED
from nightforge.stores.kept_edits import WaitingBranch
from nightforge.stores.repo import Repo
from nightforge.stores.standing import NightStanding
from nightforge.suite import Suite
from nightforge.text import clipped, count

LONGEST_DIFF = 8000
_INVISIBLE = regex.compile(r"(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]")


@dataclass(frozen=True)
class Notice:
    """Something that each paired person is told once."""

    subject: str
    write: Callable[[], Outgoing]
    past_since: datetime | None = None
    """Those who paired after this time are not told."""
    is_sure: bool = True
    """Else it has to be found twice running. A night that ends while it is looked at seems to have been killed."""


def of_agent(agent: AgentView) -> Iterator[Notice]:
    """A night that is resumed can end several times."""
    for night in agent.standing.nights:
        if night.status != "running":
            is_killed, is_last = night.error == KILLED, night is agent.standing.last_night
            subject = f"night/{night.id}/{night.tried if is_killed else night.ended_at}"
            past_since = None if is_last else night.ended_at or night.started_at
            yield Notice(subject, partial(_night, agent, night), past_since, not is_killed)
    for side in agent.standing.waiting:
        if side.local:
            yield Notice(f"branch/{side.branch}/{side.tip}", partial(_review, agent, side))


def of_approval(waiting: PendingApproval, longest: int) -> Notice:
    return Notice(f"approval/{waiting.task_id}/{waiting.id}", partial(_approval, waiting, longest))


def _night(agent: AgentView, night: NightStanding) -> Outgoing:
    """Only figures and public notes. An error, or one of the owner's notes, may quote a held-out case."""
    result = next(record.result for record in agent.reader.nights(agent.agent_id) if record.id == night.id)
    if night.status == "stopped":
        lines = ["Stopped before its end. Finished work is kept, for: nightforge run"]
    elif night.status == "failed" or not result:
        why = KILLED if night.error == KILLED else f"To see why: nightforge report --agent {agent.agent_id}"
        lines = [f"Failed. {why}"]
    else:
        states = night.edits.values()
        stands = bool(result.withheld) or not any(state in GONE for state in states)
        lines = [verdict(result, states), "", *figures(result, stands), *(result.public_notes or ())]
    return Outgoing("\n".join([f"{agent.agent_id}: the night of {night.started_at.astimezone():%Y-%m-%d}", *lines]))


def _review(agent: AgentView, side: WaitingBranch) -> Outgoing:
    repo, edits = Repo(agent.project), count(side.edits, "unproven edit" if side.unproven else "edit")
    diff = repo.run(
        "diff", "--no-color", "--no-ext-diff", "-U1", f"HEAD...{side.tip}", "--", *map(repo.name, agent.spec.files)
    )
    if _may_quote_held_out(diff, agent):
        diff = f"The diff may have text of eval cases, so it is not sent. See: git diff HEAD...{side.tip:.12}"
    head = f"{agent.agent_id}: for your decision, {edits} on {side.branch}, at commit {side.tip:.7}."
    terms = agent.agent_id, side.unproven, side.tip
    buttons = {"Approve unproven" if side.unproven else "Approve": ("approve", *terms), "Reject": ("reject", *terms)}
    return Outgoing(f"{head}\n\n{clipped(diff, LONGEST_DIFF)}", {**buttons})


def _may_quote_held_out(diff: str, agent: AgentView) -> bool:
    """A case may have been held out since the edit was made, or stand in the spec already."""
    with suppress(BadInput):
        suite, text = Suite.load(agent.folder), diff.replace("\\n", "\n")  # a part may be a string in a source file
        return bool(EXAMPLE_INPUT.search(text)) or CopyRule(suite.training, suite.held_out).has_held_out_phrase(text)
    return True


def _approval(waiting: PendingApproval, longest: int) -> Outgoing:
    """It can be allowed only under one message that shows all of it, characters without a shape included."""
    head = f"For {waiting.caller}, {waiting.agent_id} wants to"
    text = _INVISIBLE.sub(lambda found: json.dumps(found[0])[1:-1], f"{head} {waiting.what}")
    deny = ("decide", waiting.id, waiting.task_id, False)
    if units(text) <= longest and scrub(text) == text:
        return Outgoing(text, {"Allow": (*deny[:-1], True), "Deny": deny})
    why = "do something that is too long for one message, or holds a secret, so it cannot be allowed here."
    return Outgoing(f"{head} {why} See approval {waiting.id} in: nightforge tasks list", {"Deny": deny})
