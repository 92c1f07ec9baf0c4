"""Where a night's commits go: first a ref of its own, and after the audit the user's branch or a side branch."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.report import wording
from nightforge.results import Iteration
from nightforge.spec.document import Spec
from nightforge.stores import eval_log
from nightforge.stores.history import History
from nightforge.stores.messages import with_result
from nightforge.stores.night_state import Landing, NightState, NightStore, SpecText
from nightforge.stores.receipts import Receipt, fingerprint


def review_ref(agent_id: str) -> str:
    return f"refs/heads/nightforge/{agent_id}"


def unproven_ref(agent_id: str) -> str:
    return f"{review_ref(agent_id)}-unproven"


def short(ref: str) -> str:
    return ref.removeprefix("refs/heads/")


class Publisher:
    """Builds one agent's commits on the night's own ref, and lands them after the audit."""

    def __init__(self, history: History, spec: Spec, review: bool) -> None:
        self.store, self._spec = NightStore(history, spec.agent_id), spec
        self._repo, self._agent_id, self._log = self.store.repo, spec.agent_id, eval_log.log_path(spec.path.parent)
        self.branch, self._review = self._repo.branch(), review

    def starting_point(self) -> tuple[Spec, str]:
        """The spec that a night starts from, and its commit. A review night builds on one that still waits."""
        repo, spec, paths = self._repo, self._spec, [*self._spec.files, self._log]
        repo.require_committed(paths)
        head = repo.tip("HEAD")
        if head is None or any(repo.read(head, path) is None for path in spec.files):
            raise BadInput(f"{spec.path} is not committed in {repo.project.root}. Commit it first.")
        tip = repo.tip(review_ref(self._agent_id)) if self._for_review else None
        fork = repo.ask("merge-base", head, tip) if tip and not repo.reaches(head, tip) else None
        if tip and fork and all(repo.read(fork, path) == repo.read(head, path) for path in paths):
            return repo.spec_at(tip, spec.path) or spec, tip
        return spec, head

    def spec(self, texts: SpecText) -> Spec:
        return Spec.from_texts(self._spec.path, texts)

    def last_logged(self, commit: str) -> int:
        return eval_log.last_logged(self._repo.read(commit, self._log) or "")

    def receipt(self, state: NightState, kind: str, facts: Mapping[str, Any], spec: Spec, new: Spec | None) -> Receipt:
        """The next signed receipt, about `spec` and the `new` one that its commit holds. It is not yet stored."""

        def fingerprints(spec: Spec) -> dict[str, str]:
            return {self._name(path): fingerprint(text) for path, text in spec.files.items()}

        about = {"night_id": state.night_id, "spec": fingerprints(spec), "suite": state.suite}
        return self.store.chain.draft((kind, {**about, **facts} | ({"committed": fingerprints(new)} if new else {})))[0]

    def build(self, state: NightState, spec: Spec, step: Iteration, message: str) -> str:
        """A commit of a kept edit and the log's new rows, on top of the night's last. No ref has it yet."""
        with self._repo.writing():
            return self._repo.build([state.tip], spec.files | self._logged(state, state.tip, None, step), message)

    def land(self, state: NightState, fate: str | None, log_message: str | None) -> NightState:
        """Move one branch to the night's commits. With a fate, they are unproven or fell short, and go aside.

        A message asks for a last commit with the rest of the log and the night's result. It never starts a side branch
        by itself. If the last edit's commit has every iteration's row already, that commit gets the result instead.
        """
        repo = self._repo
        with repo.writing():
            if not self.store.has_landed(state):
                if log_message:
                    self._drop_superseded(state)
                ref, parent, why = self._destination(state)
                here, kept = ref == self.branch, [] if fate else state.commits
                commits = self._copy(kept, parent, state.base)
                tip = commits[kept[-1]] if kept else parent
                if log_message and kept and not self._unlogged(tip):
                    tip = commits[kept[-1]] = self._with_result(state, tip)
                elif log_message and (here or kept) and (log := self._logged(state, tip, fate)):
                    tip = repo.build([tip], log, log_message)
                holder = ref if tip != parent or repo.reaches(ref, tip) else tip
                landing = Landing(ref=holder, tip=tip, commits=commits, fate=None, why_aside=why)
                if fate and state.commits:
                    commits, side = self._copy(state.commits, tip, None), self._free(unproven_ref(self._agent_id), tip)
                    landing = Landing(ref=side, tip=commits[state.tip], commits=commits, fate=fate)
                self.store.save(state := state.model_copy(update={"landing": landing}))
                if tip != parent and here:
                    repo.land(ref, tip, parent, self._files(tip, with_log=True))
                elif tip != parent:
                    self._move_aside(ref, tip)
                if landing.fate:
                    self._move_aside(landing.ref, landing.tip)
            self.store.settle(state)
        return state

    def offer(self, parent: str, changes: Iterable[tuple[Spec, str]]) -> str:
        """Put a commit for each spec and message on the branch of unproven edits, and return that branch."""
        with self._repo.writing():
            ref, tip = self._free(unproven_ref(self._agent_id), parent), parent
            for spec, message in changes:
                tip = self._repo.build([tip], spec.files, message)
            if not self._repo.tip(ref) or self._repo.ask("diff", "--quiet", ref, tip, "--") is None:
                self._move_aside(ref, tip)
        return ref

    def _name(self, path: Path) -> str:
        return self._repo.name(path)

    @property
    def _for_review(self) -> bool:
        return not self.branch or (self._review and self.branch != review_ref(self._agent_id))

    def _destination(self, state: NightState) -> tuple[str, str, str]:
        """The branch for audited commits as things stand now, the commit to put them on, and why it is not HEAD's."""
        repo, start = self._repo, self.spec(state.start).files
        paths, head = [*start, self._log], repo.tip("HEAD") or state.base
        if self._for_review:
            why = "" if self._review else "HEAD is detached, or a merge or rebase is under way"
        elif repo.branch() != self.branch:
            why = "the branch was switched during the night"
        elif repo.changed(paths) or repo.ask("diff", "--quiet", state.base, head, "--", *map(repo.name, paths)) is None:
            why = "the agent's files were edited during the night"
        else:
            return self.branch or "", head, ""
        return self._free(review_ref(self._agent_id), state.base), state.base, why

    def _copy(self, commits: Sequence[str], parent: str, base: str | None) -> dict[str, str]:
        """The same changes on another parent, by their old ids. Without `base`, the log stays out of them."""
        if parent == base:
            return {commit: commit for commit in commits}
        copies = {}
        for commit in commits:
            files = self._files(commit, with_log=bool(base))
            parent = copies[commit] = self._repo.build([parent], files, self._message(commit))
        return copies

    def _with_result(self, state: NightState, commit: str) -> str:
        """A copy of the night's last commit that also has the night's result, in its message and in the log."""
        files = self._files(commit, with_log=False) | self._logged(state, commit, None)
        message = with_result(self._message(commit), state.audit, len(state.commits))
        return self._repo.build([self._repo.run("rev-parse", f"{commit}^").strip()], files, message)

    def _message(self, commit: str) -> str:
        return self._repo.run("cat-file", "commit", commit).partition("\n\n")[2]

    def _unlogged(self, commit: str) -> list[Iteration]:
        return self.store.history.iterations(self._agent_id, after=self.last_logged(commit))

    def _files(self, commit: str, with_log: bool) -> dict[Path, str]:
        paths = [*self._spec.files, *[self._log] * with_log]
        return {path: text for path in paths if (text := self._repo.read(commit, path)) is not None}

    def _logged(self, state: NightState, commit: str, fate: str | None, *new: Iteration) -> dict[Path, str]:
        """The log of a commit with the rows that it lacks, if any. Tonight's commits are shown with this fate.

        Without a `new` iteration the night has ended, and its result follows.
        """
        log, steps = self._repo.read(commit, self._log) or "", self._unlogged(commit)
        steps = [*(step for step in steps if not new or step.iteration < new[0].iteration), *new]
        steps = [s.model_copy(update={"fate": fate}) if s.fate and s.iteration in state.edits else s for s in steps]
        ends = not new and (state.iterations or state.commits)
        result = wording.night_in_git(state.audit, len(state.commits), withheld=bool(fate)) if ends else ""
        return {self._log: eval_log.appended(log, steps, result)} if steps or result else {}

    def _free(self, ref: str, base: str) -> str:
        """A side branch, or another name for it if it is checked out: moving that would leave files stale."""
        checked_out = f"branch {ref}" in self._repo.run("worktree", "list", "--porcelain").splitlines()
        return f"{ref}-{base[:8]}" if checked_out else ref

    def _drop_superseded(self, state: NightState) -> None:
        """Delete the branch of unproven edits if it holds only those that this night has decided anew."""
        ref = unproven_ref(self._agent_id)
        if state.supersedes and self._repo.tip(ref) == state.supersedes and self._free(ref, state.base) == ref:
            self._repo.run("update-ref", "-d", ref, state.supersedes)

    def _move_aside(self, ref: str, commit: str) -> None:
        """Move a side branch, after keeping under another name whatever that would drop from it."""
        tip = self._repo.tip(ref)
        if tip and not self._repo.reaches(commit, tip) and not self._repo.reaches("HEAD", tip):
            self._repo.run("update-ref", f"{ref}-{tip[:8]}", tip)
        self._repo.land(ref, commit, tip, {})
