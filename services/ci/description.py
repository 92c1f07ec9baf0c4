"""The title and body of the pull request that holds an agent's waiting edits."""

from collections.abc import Collection

from nightforge.report import markdown
from nightforge.report.escaping import for_commit
from nightforge.report.markdown import GITHUB_LIMIT
from nightforge.spec.document import Spec
from nightforge.stores.history import History
from nightforge.stores.reports import load_report
from nightforge.stores.standing import Standing
from nightforge.text import count, one_line

MOST_REPORTS, ROOM_FOR_THE_REST = 8, 1000
ADVICE = (
    "Merge to take these edits. Close without merging to reject them, and no night tries them again until the model "
    "or the evals change. Until then, each night builds on them. Nightforge rewrites this text."
)


def title(history: History, agent_id: str, waiting: Collection[int]) -> str:
    """It names the edit with the largest gain. A squash makes it a commit's subject."""
    edits = [
        (step.gain or 0, step.edit.summary)
        for step in history.iterations(agent_id)
        if step.iteration in waiting and step.edit and step.commit
    ]
    more = f", and {count(len(waiting) - 1, 'more edit')}" * (len(waiting) > 1)
    subject = f"{max(edits)[1]}{more}" if edits else count(len(waiting), "edit")
    return for_commit(one_line(f"{agent_id}: {subject}", 200))


def body(history: History, spec: Spec, today: Standing, edits: Collection[int], details: bool) -> str:
    """The report of each night that has some of these edits, newest first."""
    waiting = [night for night in reversed(today.nights) if not night.edits.keys().isdisjoint(edits)]
    finished = {night.id for night in history.nights(spec.agent_id) if night.result}
    shown = [night for night in waiting if night.id in finished][:MOST_REPORTS]
    room = (GITHUB_LIMIT - ROOM_FOR_THE_REST) // max(1, len(shown))
    reports = [markdown.pull_request(load_report(history, spec, night.id), room, details) for night in shown]
    several = f"This holds the edits of {len(waiting)} nights. Each night is measured against the one before."
    unshown = set(edits).difference(*(night.edits for night in shown))
    missing = f"Not shown: {count(len(unshown), 'edit')}. The commit messages give the evidence."
    blocks = [*[several] * (len(waiting) > 1), *reports, *[missing] * bool(unshown), "---", ADVICE]
    return "\n\n".join(block.strip() for block in blocks)
