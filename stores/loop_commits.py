"""The loop's commits, as their trailers describe them."""

from dataclasses import dataclass
from functools import lru_cache

from nightforge.stores.project import Project
from nightforge.stores.repo import Repo

_TRAILERS = ("Agent", "Iteration", "Night", "Reverts", "Unproven")


@dataclass(frozen=True)
class LoopCommit:
    """A commit that Nightforge wrote, or a rebased copy of one."""

    commit: str
    subject: str
    agent_id: str
    iteration: int
    """That of its kept edit, or 0 if it holds none or several."""
    night_id: str
    reverts: tuple[int, ...]
    offered: bool
    """Whether it holds a change that no night kept, and that only the owner can judge."""


@lru_cache(1024)
def loop_commits(project: Project, tip: str, base: str | None = None) -> tuple[LoopCommit, ...]:
    """Those that `tip` reaches and `base` does not, newest first. Give full commit ids: the answer is cached."""
    fields = ["%H", *(f"%(trailers:key=Nightforge-{key},valueonly,separator=%x20)" for key in _TRAILERS), "%s", "%b"]
    options = "-z", "--topo-order", "--grep=^Nightforge-Agent: ", f"--format={'%x01'.join(fields)}"
    found = []
    for line in filter(None, Repo(project).run("log", *options, f"{base}..{tip}" if base else tip, "--").split("\0")):
        commit, agent_id, number, night_id, reverted, offered, subject, body = line.split("\x01", 7)
        reverts = tuple(map(int, filter(str.isdecimal, reverted.split())))
        iteration = int(number) if number.isdecimal() and not is_squash(body) else 0
        found.append(LoopCommit(commit, subject, agent_id, iteration, night_id, reverts, bool(offered)))
    return tuple(found)


def is_squash(message: str) -> bool:
    """Whether a message joins those of several commits. Its trailers are then the last one's."""
    return message.count("\nNightforge-Agent: ") > 1


def unreverted_edits(repo: Repo, agent_id: str, ref: str = "HEAD", base: str | None = None) -> list[LoopCommit]:
    """The commits of an agent's kept edits that no later `revert` undid, newest first."""
    if not (tip := repo.tip(ref)):
        return []
    own = [one for one in loop_commits(repo.project, tip, base and repo.tip(base)) if one.agent_id == agent_id]
    reverted = {number for one in own for number in one.reverts}
    return [one for one in own if one.iteration and one.iteration not in reverted]
