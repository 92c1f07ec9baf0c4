"""Where a night's commits go: the current branch, or the review branch when the user's files must stay untouched."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from nightforge.errors import BadInput
from nightforge.results import Iteration
from nightforge.spec.document import Spec
from nightforge.stores import eval_log
from nightforge.stores.checkpoint import Destination
from nightforge.stores.history import History
from nightforge.stores.repo import Repo, text_on_disk


def review_ref(agent_id: str) -> str:
    return f"refs/heads/nightforge/{agent_id}"


def unproven_ref(agent_id: str) -> str:
    return f"{review_ref(agent_id)}-unproven"


def short(ref: str) -> str:
    return ref.removeprefix("refs/heads/")


class Publisher:
    def __init__(self, repo: Repo, history: History, folder: Path, agent_id: str) -> None:
        self._repo, self._history, self._agent_id = repo, history, agent_id
        self.log_path = eval_log.log_path(folder)

    def begin(self, spec: Spec, review: bool) -> tuple[Spec, Destination]:
        """The spec that a night starts from, and its destination. A review night builds on one that still waits."""
        repo, ref = self._repo, review_ref(self._agent_id)
        paths = [*spec.files, self.log_path]
        repo.require_committed(paths)
        head, branch = repo.tip("HEAD"), repo.branch()
        if head is None or any(repo.read(head, path) is None for path in spec.files):
            raise BadInput(f"{spec.path} is not committed in {repo.project.root}. Commit it first.")
        if branch and (not review or branch == ref):
            return spec, Destination(ref=branch, base=head)
        why = "" if review else "HEAD is detached, or a merge or rebase is under way"
        tip = repo.tip(ref)
        fork = repo.ask("merge-base", head, tip) if tip and not repo.reaches(head, tip) else None
        if tip and fork and all(repo.read(fork, path) == repo.read(head, path) for path in paths):
            return repo.spec_at(tip, spec.path) or spec, Destination(ref=ref, base=tip, aside=True, why_aside=why)
        return spec, Destination(ref=ref, base=head, aside=True, why_aside=why)

    def log(self, destination: Destination) -> str:
        return (
            self._repo.read(destination.base, self.log_path) if destination.aside else text_on_disk(self.log_path)
        ) or ""

    def publish(
        self,
        destination: Destination,
        old: Spec,
        new: Spec,
        message: str,
        step: Iteration | None,
        before_landing: Callable[[str, Destination], None],
    ) -> bool:
        """Commit a spec and the log rows not yet written. False if there is nothing to commit."""
        repo = self._repo
        with repo.writing():
            destination = self._checked(destination, old)
            log = self.log(destination)
            rows = [*self._history.iterations(self._agent_id, after=eval_log.last_logged(log)), *filter(None, [step])]
            files = {path: text for path, text in new.files.items() if text != old.files[path]}
            files |= {self.log_path: eval_log.appended(log, rows)} if rows else {}
            if not files:
                return False
            commit = repo.build([destination.base], files, message)
            expected = self.clear_for(destination.ref, destination.base) if destination.aside else destination.base
            before_landing(commit, destination.model_copy(update={"base": commit}))
            repo.land(destination.ref, commit, expected, {} if destination.aside else files)
        return True

    def clear_for(self, ref: str, base: str) -> str | None:
        """A side branch's tip, after keeping under another name whatever building on `base` would drop from it."""
        tip = self._repo.tip(ref)
        if tip and not self._repo.reaches(base, tip) and not self._repo.reaches("HEAD", tip):
            self._repo.run("update-ref", f"{ref}-{tip[:8]}", tip)
        return tip

    def is_checked_out(self, ref: str) -> bool:
        """Moving such a branch would leave somebody's files stale."""
        return f"branch {ref}" in self._repo.run("worktree", "list", "--porcelain").splitlines()

    def _checked(self, destination: Destination, spec: Spec) -> Destination:
        """The destination as things stand now. The user may have worked in the repository since the last commit."""
        repo, review = self._repo, review_ref(self._agent_id)
        why = destination.why_aside
        if not destination.aside:
            edited = any(text_on_disk(path) != text for path, text in spec.files.items())
            if repo.branch() != destination.ref:
                why = "the branch was switched during the night"
            elif edited or repo.changed([*spec.files, self.log_path]):
                why = "the agent's files were edited during the night"
            else:
                return Destination(ref=destination.ref, base=repo.tip("HEAD") or destination.base)
        ref = destination.ref if destination.aside else review
        if self.is_checked_out(ref):
            ref = f"{review}-{destination.base[:8]}"
        return Destination(ref=ref, base=destination.base, aside=True, why_aside=why)
