"""The specs that a person can pick, under the names that they know them by."""

import re
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from nightforge.errors import BadInput, Refused
from nightforge.services.project_view import AgentView
from nightforge.spec.edit import Edit
from nightforge.stores.database import in_utc
from nightforge.stores.repo import Repo
from nightforge.text import one_line

NIGHTS, CANDIDATES, COMMITS = 30, 100, 30
"""How many of the latest are listed. An older one can still be named by its id."""


class SpecChoice(BaseModel):
    """One version of an agent's spec."""

    id: str
    """`now`, `first-NIGHT`, `best-NIGHT`, `candidate-ITERATION` or `commit-HASH`."""
    group: Literal["Now", "Nights", "Candidates", "Commits"]
    name: str
    digest: str | None = None
    """As runs have it. A commit's is worked out only once it is picked."""
    night_id: str | None = None


def spec_choices(view: AgentView) -> list[SpecChoice]:
    """Within each group, the newest first."""
    now = SpecChoice(id="now", group="Now", name="The spec as it stands", digest=view.spec.digest)
    with view.reader.batch():
        recorded = [*_nights(view, None), *_candidates(view, None)]
    return [now, *recorded, *_commits(view, None)]


def pick(view: AgentView, id_: str, listed: list[SpecChoice]) -> SpecChoice:
    """The spec with this id, and its digest."""
    kind, _, name = id_.partition("-")
    if not (found := next((choice for choice in listed if choice.id == id_), None)):
        if kind == "commit" and re.fullmatch("[0-9a-f]{4,64}", name):
            found = next(_commits(view, name), None)
        else:
            found = next((one for one in (*_nights(view, name), *_candidates(view, name)) if one.id == id_), None)
    if not found:
        raise Refused("not_found", f"This agent has no spec {one_line(id_, 80)!r}. Pick one from the list.")
    return found if found.digest else found.model_copy(update={"digest": _digest_at(view, name)})


def _nights(view: AgentView, only: str | None) -> Iterator[SpecChoice]:
    """Only a finished night has recorded its best spec."""
    for night in view.reader.select(
        f"""SELECT id, started_at, first_spec, last_spec FROM nights WHERE agent_id = ? AND status = 'finished'
            AND id = coalesce(?, id) ORDER BY started_at DESC LIMIT {NIGHTS}""",
        *(view.agent_id, only),
    ):
        for kind, digest in (("first", night["first_spec"]), ("best", night["last_spec"])):
            name = f"{kind.capitalize()} spec of the night of {in_utc(night)['started_at']:%Y-%m-%d %H:%M} UTC"
            yield SpecChoice(id=f"{kind}-{night['id']}", group="Nights", name=name, digest=digest, night_id=night["id"])


def _candidates(view: AgentView, only: str | None) -> Iterator[SpecChoice]:
    for step in view.reader.select(
        f"""SELECT iteration, night_id, candidate, decision, edit FROM iterations
            WHERE agent_id = $1 AND runs > 0 AND candidate IS NOT NULL AND ($2 IS NULL OR iteration::VARCHAR = $2)
            ORDER BY iteration DESC LIMIT {CANDIDATES}""",
        *(view.agent_id, only),
    ):
        number, rejected = step["iteration"], ", rejected" * (step["decision"] == "reject")
        yield SpecChoice(
            id=f"candidate-{number}",
            group="Candidates",
            name=f"Candidate #{number}{rejected}: {one_line(Edit.model_validate(step['edit']).summary, 80)}",
            digest=step["candidate"],
            night_id=step["night_id"],
        )


def _commits(view: AgentView, only: str | None) -> Iterator[SpecChoice]:
    """Those of the current branch that changed the spec."""
    if view.project.has_git:
        repo = Repo(view.project)
        which = ["-1", only, "--"] if only else [f"-{COMMITS}", "HEAD", "--", *map(repo.name, view.spec.files)]
        for line in (repo.ask("log", "--no-show-signature", "--format=%H %s", *which) or "").split("\n"):
            commit, _, subject = line.partition(" ")
            if commit:
                name = f"Commit {commit[:7]}: {one_line(subject, 80)}"
                yield SpecChoice(id=f"commit-{commit}", group="Commits", name=name)


def _digest_at(view: AgentView, commit: str) -> str:
    repo = Repo(view.project)
    try:
        spec = repo.spec_at(commit, repo.path_at(commit, view.spec.path))
    except BadInput:
        spec = None
    if not spec:
        raise Refused("not_found", f"Commit {commit[:7]} has no spec of this agent that can be read. Pick another.")
    return spec.digest
