"""An agent's iterations in full, and what waits for its owner."""

import json
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from nightforge.report import wording
from nightforge.results import Iteration
from nightforge.services.dashboard.views.held_out import held_out_prompts
from nightforge.services.project_view import AgentView
from nightforge.spec import layout
from nightforge.spec.document import COUNTERS, Spec
from nightforge.spec.edit import Edit
from nightforge.stores.database import AMONG, Row, in_utc
from nightforge.stores.kept_edits import EditState, WaitingBranch
from nightforge.stores.repo import Repo
from nightforge.stores.standing import NightSummary
from nightforge.text import unified_diff

PAGE = 20
Decision = Literal["commit", "reject", "error"]


class DecidedStep(Iteration):
    """An iteration, as things stand today."""

    state: EditState | None
    """What has become of its edit, if that was kept."""


class PendingReview(WaitingBranch):
    """A side branch that waits for the owner's decision, with all that it would change."""

    commits: list[str]
    """Newest first."""
    diff: str
    nights: list[NightSummary]
    """Those that kept its edits."""


class Decisions(BaseModel):
    """One page of an agent's iterations, and its pending reviews."""

    steps: list[DecidedStep]
    """Newest first."""
    older: int | None
    """The `before` of the next page."""
    waiting: list[PendingReview]


def decisions(view: AgentView, decision: Decision | None, before: int | None) -> Decisions:
    with view.reader.batch():
        rows = view.reader.select(
            f"""FROM iterations WHERE agent_id = ? AND decision = coalesce(?, decision)
                AND iteration < coalesce(?, iteration + 1) ORDER BY iteration DESC LIMIT {PAGE + 1}""",
            *(view.agent_id, decision, before),
        )
        steps = _steps(view, rows[:PAGE])
    return Decisions(steps=steps, older=steps[-1].iteration if len(rows) > PAGE else None, waiting=waiting(view))


def numbered_steps(view: AgentView, numbers: Sequence[int]) -> list[DecidedStep]:
    """These iterations, newest first."""
    query = f"FROM iterations WHERE agent_id = ? AND iteration::VARCHAR {AMONG} ORDER BY iteration DESC"
    return _steps(view, view.reader.select(query, view.agent_id, json.dumps(numbers)))


def waiting(view: AgentView) -> list[PendingReview]:
    found = []
    for branch in view.standing.waiting:
        repo = Repo(view.project)
        commits = repo.run("rev-list", f"HEAD..{branch.tip}", "--").split()
        nights = [night.summary for night in view.standing.nights if night.edits.keys() & set(branch.iterations)]
        found.append(PendingReview(**dict(branch), commits=commits, diff=_diff(repo, view.spec, branch), nights=nights))
    return found


def _steps(view: AgentView, rows: Sequence[Row]) -> list[DecidedStep]:
    """Without the cases that have since been held out, or the text of an edit that copied a held-out case."""
    held_out, states = held_out_prompts(view.folder), view.standing.edits
    steps = [DecidedStep(**in_utc(row), state=states.get(row["iteration"])) for row in rows]
    for step in steps:
        step.fate = view.standing.up_to_date(step).fate
        step.samples = [sample for sample in step.samples if sample.prompt not in held_out]
        if step.edit and wording.matches_held_out(step):
            step.edit, step.diff = Edit(section=step.edit.section, op=step.edit.op), ""
    return steps


def _diff(repo: Repo, spec: Spec, branch: WaitingBranch) -> str:
    """What a branch changes in the agent's files. Front matter in which only the counters differ is left out."""
    fork, diffs = repo.ask("merge-base", "HEAD", branch.tip) or "HEAD", []
    for path in spec.files:
        before, after = (repo.read(commit, repo.path_at(commit, path)) or "" for commit in (fork, branch.tip))
        if path == spec.path and _settings(before) == _settings(after):
            before, after = (text[layout.front_matter(text)[1] :] for text in (before, after))
        diffs.append(unified_diff(repo.name(path), before, after))
    return "".join(diffs)


def _settings(text: str) -> list[str]:
    front = text[: layout.front_matter(text)[1]]
    return [line for line in front.splitlines() if line.partition(":")[0].strip() not in COUNTERS]
