"""What has become of the edits that an agent's nights kept, however their branches were merged or dropped.

An edit stands if it has reached the current branch and the spec still holds its text. A merge or a rebase brings the
commit's trailers along. A squash loses them, but brings the spec's `loop_iterations`, which each kept edit raises.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from nightforge.errors import BadInput
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.presence import held_edits
from nightforge.stores.loop_commits import LoopCommit, loop_commits
from nightforge.stores.project import Project
from nightforge.stores.publisher import review_ref, short, unproven_ref
from nightforge.stores.repo import Repo

EditState = Literal["stands", "review", "unproven", "pending", "reverted", "discarded", "elsewhere"]
"""
stands     It is in the spec.
review     It is proven, and waits on the review branch.
unproven   It waits on the branch of unproven edits.
pending    Its night has not ended, so it is on no branch yet.
reverted   It reached this branch, and was taken out or reworded since, by `revert` or by hand.
discarded  It never reached this branch, and waits no more.
elsewhere  It landed on a branch other than the current one.
"""


class KeptEdit(BaseModel):
    """An iteration whose edit a night kept, as the history has it."""

    iteration: int
    night_id: str
    edit: Edit | None
    diff: str | None
    commit: str | None
    fate: str | None
    carriers: list[str] = []
    """The later nights that went on from it, oldest first."""


class WaitingBranch(BaseModel):
    """A side branch with changes that wait for the owner's decision."""

    branch: str
    """Such as nightforge/support, or origin/nightforge/support."""
    tip: str
    unproven: bool
    local: bool
    """Whether `approve` and `reject` act on it. Any other is merged with git, or as a pull request."""
    iterations: list[int]
    """Those of the kept edits that wait, oldest first."""
    offers: int
    """Further changes that no night kept, and that only the owner can judge."""

    @property
    def edits(self) -> int:
        return len(self.iterations) + self.offers


class Branches:
    """The current branch and the side branches of a project, read once for all its agents."""

    def __init__(self, project: Project) -> None:
        self._project, self._tips = project, dict[str, str]()
        self._head = Repo(project).tip("HEAD") if project.has_git else None
        if self._head:
            sides = "refs/heads/nightforge/", "refs/remotes/*/nightforge/*"
            listed = Repo(project).run("for-each-ref", "--format=%(refname) %(objectname)", *sides).split()
            self._tips = dict(zip(listed[::2], listed[1::2], strict=True))

    def states(
        self, spec: Spec, kept: Sequence[KeptEdit], named: Sequence[str] = ()
    ) -> tuple[dict[int, EditState], list[WaitingBranch]]:
        """The state of each kept edit that stands, waits or was reverted, and the branches that wait.

        `kept` is oldest first. `named` are further side branches to look at.
        """
        landed = self._commits(spec, self._head, None)
        makers = {one.iteration: {"", one.night_id, *one.carriers} for one in kept}
        ours = [one for one in landed if one.night_id in makers.get(one.iteration, {one.night_id})]
        reused = {one.iteration for one in landed} - {one.iteration for one in ours}  # by a clone that ran unaware
        merged, stamp = {n for one in ours for n in (one.iteration, *one.reverts)}, spec.config.loop_iterations
        arrived = [one for one in kept if one.iteration in merged or one.iteration <= stamp or not one.commit]
        held = _held(spec, arrived)
        sides = [(ref, self._commits(spec, self._tips[ref], self._head)) for ref in self._sides(spec, named)]
        for _, commits in sides:
            if stamp in (numbers := {one.iteration for one in commits}) - reused:  # this branch was squashed into ours
                merged |= {number for number in numbers if number <= stamp}
        gone = {one.iteration for one in kept if one.iteration in merged or one.fate == "reverted"}
        states: dict[int, EditState] = {n: "stands" if n in held else "reverted" for n in held | gone}

        decided, rejected = {0, *merged, *states}, {one.iteration for one in kept if one.fate == "discarded"}
        subjects, waiting = {one.subject for one in landed if one.offered}, []
        for ref, commits in sides:
            unproven = "-unproven" in ref.rpartition("/")[2].removeprefix(spec.agent_id)
            numbers = {one.iteration for one in commits} - decided
            if ref != review_ref(spec.agent_id):  # a night builds on that one, so what it holds waits again
                numbers -= rejected
            if numbers and not unproven:
                numbers -= self._taken_out(spec, self._tips[ref], [one for one in kept if one.iteration in numbers])
            offers = {one.subject for one in commits if one.offered} - subjects
            if offers and self._is_alike(spec, self._tips[ref]):
                offers.clear()
            if numbers or offers:
                branch = WaitingBranch(
                    branch=short(ref).removeprefix("refs/remotes/"),
                    tip=self._tips[ref],
                    unproven=unproven,
                    local=ref in (review_ref(spec.agent_id), unproven_ref(spec.agent_id)),
                    iterations=sorted(numbers),
                    offers=len(offers),
                )
                waiting.append(branch)
                states |= dict.fromkeys(numbers, "unproven" if unproven else "review")
                decided, subjects = decided | numbers, subjects | offers
        return states, waiting

    def _sides(self, spec: Spec, named: Sequence[str]) -> Iterator[str]:
        """Local branches come first, so that a pushed copy of one adds nothing."""
        own = [short(review_ref(spec.agent_id)), short(unproven_ref(spec.agent_id))]
        names = dict.fromkeys([*own, *named])
        yield from (ref for name in names if (ref := f"refs/heads/{name}") in self._tips)
        yield from (ref for ref in self._tips if ref.startswith("refs/remotes/") and ref.split("/", 3)[3] in names)

    def _commits(self, spec: Spec, tip: str | None, base: str | None) -> list[LoopCommit]:
        return [one for one in loop_commits(self._project, tip, base) if one.agent_id == spec.agent_id] if tip else []

    def _is_alike(self, spec: Spec, tip: str) -> bool:
        there = _spec_at(self._project, tip, spec.path)
        return bool(there and there.digest == spec.digest)

    def _taken_out(self, spec: Spec, tip: str, edits: Sequence[KeptEdit]) -> set[int]:
        """Those of a branch's edits that a reviewer has removed from it, or reworded."""
        there = _spec_at(self._project, tip, spec.path)
        return {one.iteration for one in edits if one.edit} - _held(there, edits) if there else set()


def _held(spec: Spec, edits: Sequence[KeptEdit]) -> set[int]:
    return held_edits(spec, [(one.iteration, one.edit, one.diff or "") for one in reversed(edits) if one.edit])


@lru_cache(1024)
def _spec_at(project: Project, commit: str, path: Path) -> Spec | None:
    with suppress(BadInput):
        return Repo(project).spec_at(commit, path)
    return None
