"""The steps before and after a night on a runner that starts from a fresh clone."""

import asyncio
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from nightforge.errors import BadInput, Unfinished
from nightforge.night.failures import abandoned
from nightforge.report import markdown
from nightforge.report.verdict import GONE
from nightforge.services.ci.description import body, title
from nightforge.services.ci.github import GitHub, PullRequest, add_to_summary
from nightforge.services.ci.remote import Remote, Tips
from nightforge.spec.document import Spec
from nightforge.stores.history import History
from nightforge.stores.keys import install_signing_key
from nightforge.stores.loop_commits import loop_commits
from nightforge.stores.project import Project
from nightforge.stores.publisher import Publisher, review_ref, short, unproven_ref
from nightforge.stores.receipts import Chain
from nightforge.stores.records_branch import BRANCH
from nightforge.stores.recovery import recover
from nightforge.stores.repo import Repo
from nightforge.stores.reports import load_report
from nightforge.stores.signed_commits import commit_heads
from nightforge.stores.standing import standing
from nightforge.text import count

KEY_VARIABLE = "NIGHTFORGE_SIGNING_KEY"


@dataclass(frozen=True)
class Prepared:
    """What `prepare` found, for `publish`."""

    remote: Tips
    """The side branches on the remote."""
    restored: list[str]
    """Those that it made local branches of."""
    nights: int
    closed: int
    """The number of the latest pull request if that was closed, or else 0."""
    fates_changed: bool


class CiNight:
    """One agent on a runner. On GitLab, git alone opens the merge request, so there is no `GitHub`."""

    def __init__(self, folder: Path) -> None:
        self._spec, self._project = Spec.load(folder), Project.around(folder)
        self._agent_id, self._repo, self._history = self._spec.agent_id, Repo(self._project), History(self._project)
        self._review, self._unproven = short(review_ref(self._agent_id)), short(unproven_ref(self._agent_id))
        self._key = f"ci/{self._agent_id}"
        self._github = None if os.environ.get("GITLAB_CI") else GitHub()
        self._remote = Remote(self._history, self._agent_id, self._github.git_environment if self._github else {})

    def prepare(self) -> list[str]:
        """Take in what earlier nights left on the remote, and what the reviewers decided. Returns lines to print."""
        if pem := os.environ.get(KEY_VARIABLE, "").strip():
            install_signing_key(self._project, pem, KEY_VARIABLE)
        with self._project.working_on(self._agent_id):
            remote = self._remote.fetch()
            if own := {name for name, tip in self._remote.local_branches().items() if remote.get(name) != tip}:
                raise BadInput(f"This clone has its own {min(own)}, which would be lost. Use a fresh clone.")
            recover(self._project, self._agent_id)
            self._require_whole_chain()
            closed = self._closed()
            restored = [name for name in (self._review, self._unproven) if name in remote]
            if closed and remote.get(self._review) == closed.head:
                restored.remove(self._review)
            for name in restored:
                self._repo.run("update-ref", f"refs/heads/{name}", remote[name])
            changed = self._record_fates(remote, None if self._review in restored else closed)
            nights = len(self._history.nights(self._agent_id))
            prepared = Prepared(remote, restored, nights, closed.number if closed else 0, changed)
            self._history.working.put(self._key, prepared)
        return [f"Took in {count(nights, 'earlier night')}.", *(f"Going on from {name}." for name in restored)]

    def publish(self, details: bool) -> list[str]:
        """Push the records and the side branches, and bring the pull request up to date. Returns lines to print."""
        if not (saved := self._history.working.get(self._key)):
            raise BadInput("Nothing was prepared in this clone. Before the night, run: nightforge ci prepare")
        prepared = Prepared(**saved)
        with self._project.working_on(self._agent_id):
            self._close_unfinished()
            try:
                self._remote.push_records()
            finally:
                lines = self._push_branches(prepared, details)
        for night in (night for night in self._history.nights(self._agent_id)[prepared.nights :] if night.result):
            report = load_report(self._history, self._spec, night.id)
            add_to_summary(markdown.pull_request(report, details=details))
        return lines or ["The night proved nothing, so no pull request changes."]

    def _require_whole_chain(self) -> None:
        """A key that signed a second receipt under a number would make the first one's commit look tampered with."""
        (upcoming,) = Chain(self._project, self._agent_id).draft(("night", {}))
        for commit, head in commit_heads(self._repo, self._agent_id):
            if head.key == upcoming.key and head.number >= upcoming.number:
                raise BadInput(
                    f"Commit {commit[:7]} names a receipt that the branch {BRANCH} lacks, so this key cannot go on. "
                    f"Restore that branch, or put a new key in {KEY_VARIABLE}."
                )

    def _closed(self) -> PullRequest | None:
        """The latest pull request, if that is closed or merged."""
        pull = self._github and self._github.pull_request(self._review)
        return pull if pull and not pull.is_open else None

    def _record_fates(self, remote: Tips, closed: PullRequest | None) -> bool:
        """Record what reviewers turned down, reverted or took back. Returns whether there was anything new.

        Edits that a night moved to a branch of their own were turned down by nobody.
        """
        states, head = standing(self._history, self._spec).edits, self._repo.tip("HEAD")
        asides = [tip for name, tip in remote.items() if name not in (self._review, self._unproven)]
        aside = {one.iteration for tip in asides for one in loop_commits(self._project, tip, head)}
        in_closed = set(self._github.commits(closed)) if self._github and closed else set()
        fates = defaultdict[str | None, list[str]](list)
        for step in self._history.iterations(self._agent_id):
            if not step.commit or step.fate not in (None, *GONE):
                continue
            fate: str | None = step.fate
            match states.get(step.iteration):
                case "review" if closed:
                    fate = "discarded"
                case "discarded" if step.iteration not in aside or step.commit in in_closed:
                    fate = "discarded"
                case "reverted":
                    fate = "reverted"
                case "stands" | "review":
                    fate = None
            if bool(fate) != bool(step.fate):
                fates[fate].append(step.commit)
        if rejected := fates.get("discarded"):
            by = closed.url if closed else f"removed from {self._review}"
            Chain(self._project, self._agent_id).add("reject", by=by, commits=rejected)
        for new, commits in fates.items():
            self._history.set_fate(commits, new)
        return bool(fates)

    def _close_unfinished(self) -> None:
        """No later runner can resume a night that was cut short, so its best spec goes to the unproven branch."""
        publisher = Publisher(recover(self._project, self._agent_id), self._spec, review=True)
        if state := publisher.store.load():
            from nightforge.tasks.land import set_aside

            asyncio.run(set_aside(publisher, state))
            publisher.store.clear()
        for night in self._history.nights(self._agent_id):
            if night.status in ("running", "interrupted"):
                self._history.save(abandoned(night))

    def _push_branches(self, prepared: Prepared, details: bool) -> list[str]:
        local, lines = self._remote.local_branches(), list[str]()
        for name in sorted({*local, *prepared.restored} - {self._review}, reverse=True):  # old states come first
            if local.get(name) != prepared.remote.get(name):
                self._move(name, prepared, local.get(name))
                lines += [f"Pushed {name}."] * (name in local)
        if tip := local.get(self._review):
            lines += self._request_review(tip, prepared, details)
        return lines

    def _request_review(self, tip: str, prepared: Prepared, details: bool) -> list[str]:
        today, moved = standing(self._history, self._spec), tip != prepared.remote.get(self._review)
        if self._review in prepared.restored and (closed := self._closed()) and closed.number != prepared.closed:
            if moved:  # a new pull request would offer the old one's edits again
                raise self._put_aside(self._review, tip, f"{closed.url} was closed")
            return []
        if not (waiting := [n for side in today.waiting if side.branch == self._review for n in side.iterations]):
            return []
        subject, base = title(self._history, self._agent_id, waiting), self._base()
        if not self._github:
            options = "create", f"target={base}", "remove_source_branch", f"title={subject}"
            link = f"description=The report is in the artifacts of {os.environ.get('CI_JOB_URL', 'the job')}"
            if moved:
                self._move(self._review, prepared, tip, [f"merge_request.{option}" for option in (*options, link)])
            return [f"The merge request from {self._review} is up to date."]
        if moved:
            self._move(self._review, prepared, tip)
        elif not prepared.fates_changed and (pull := self._github.pull_request(self._review)) and pull.is_open:
            return [f"The night added nothing to {pull.url}"]
        text = body(self._history, self._spec, today, waiting, details)
        return [f"To review: {self._github.propose(self._review, base, subject, text).url}"]

    def _move(self, name: str, prepared: Prepared, tip: str | None, options: list[str] | None = None) -> None:
        """If somebody has pushed to the branch since `prepare`, their work stays, and ours goes beside it."""
        try:
            self._remote.move(name, prepared.remote.get(name), tip, options or ())
        except Unfinished:
            if (there := self._remote.fetch().get(name)) == prepared.remote.get(name):
                raise
            if tip and there != tip:
                raise self._put_aside(name, tip, f"{name} changed on the remote") from None

    def _put_aside(self, name: str, tip: str, why: str) -> Unfinished:
        self._remote.move(aside := f"{name}-{tip[:8]}", None, tip)
        return Unfinished(f"{why} during the night, whose work is on {aside}.")

    def _base(self) -> str:
        return os.environ.get("CI_COMMIT_BRANCH") or short(self._repo.require_branch())
