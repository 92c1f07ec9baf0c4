"""A person's decision on drafted cases."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from nightforge.drafting.drafter import editing
from nightforge.drafting.suggestions import Suggestions
from nightforge.stores.project import locate
from nightforge.stores.repo import Repo, text_on_disk
from nightforge.text import count


class Decided(BaseModel):
    """The drafts that were accepted and rejected, by their ids."""

    accepted: list[str]
    rejected: list[str]
    commit: str | None = None
    """None if evals.json is left for the owner to commit."""
    episodes: set[str] = Field(set(), exclude=True)
    """Those behind the accepted cases."""


def decide(agent: str | Path | None, accept: Sequence[str], reject: Sequence[str], by: str) -> Decided:
    """Accepted cases are committed, unless that would commit other changes to the suite with them."""
    folder, project, agent_id = locate(agent)
    with editing(project, agent_id):
        store = Suggestions(folder)
        rejected = [case for case in store.named(reject) if case.id not in accept]
        for case in rejected:
            case.rejected = True
        accepted = [case for case in store.named(accept) if case.id in accept or not case.rejected]
        decided = Decided(accepted=[case.id for case in accepted], rejected=[case.id for case in rejected])
        decided.episodes = {id_ for case in accepted for id_ in case.episodes}
        repo = Repo(project) if project.has_git and accepted else None
        is_clean = repo and not repo.changed([store.suite_path])
        if accepted or rejected:
            store.accept(accepted)
        if repo and is_clean:
            message = f"Add {count(len(accepted), 'model-written case')} to {agent_id}\n\nAccepted by: {by}\n"
            decided.commit = _commit(repo, store.suite_path, message)
    return decided


def _commit(repo: Repo, path: Path, message: str) -> str | None:
    with repo.writing():
        branch, head, text = repo.branch(), repo.tip("HEAD"), text_on_disk(path)
        if not (branch and head and text and repo.changed([path])):
            return None
        commit = repo.build([head], {path: text}, message)
        repo.land(branch, commit, head, {path: text})
        return commit
