"""What the owner does with the loop's commits afterwards: revert one, or approve or reject a review branch."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nightforge.errors import BadInput
from nightforge.spec import layout
from nightforge.spec.document import Spec
from nightforge.spec.parts import read_part
from nightforge.stores.history import History
from nightforge.stores.loop_commits import LoopCommit, unreverted_edits
from nightforge.stores.messages import message
from nightforge.stores.night_state import NightStore
from nightforge.stores.project import locate
from nightforge.stores.publisher import review_ref, short, unproven_ref
from nightforge.stores.receipts import Chain, fingerprint, with_head
from nightforge.stores.records import publish
from nightforge.stores.recovery import recover
from nightforge.stores.repo import Repo, text_on_disk
from nightforge.stores.standing import Standing, standing

OWNER = "command line"


def last_change(folder: Path, history: History, iteration: int | None = None) -> tuple[list[str], str]:
    """The commits and diff of one iteration, or of the last night whose edits stand or wait, oldest first."""
    spec, repo = Spec.load(folder), Repo(history.project)
    if iteration is not None:
        step = next((s for s in history.iterations(spec.agent_id, iteration - 1) if s.iteration == iteration), None)
        if not step:
            raise BadInput(f"{spec.agent_id} has no iteration {iteration}. See: nightforge history")
        return [step.commit] if step.commit else [], step.diff
    found = standing(history, spec)
    review = next((side for side in found.waiting if not side.unproven), None)
    waiting = unreverted_edits(repo, spec.agent_id, review.tip, "HEAD") if review else []
    edits = waiting or _landed_edits(repo, history, spec, found)
    commits = [edit.commit for edit in reversed(edits) if waiting or edit.night_id == edits[0].night_id]
    if not commits:
        return [], ""
    options = ("--no-color", "--no-ext-diff", f"{commits[0]}^", commits[-1])
    # The folder may have moved since.
    touched = repo.run("show", "--format=", "--name-only", "-z", *commits).split("\0")
    return commits, repo.run("diff", *options, "--", *(n for n in touched if n and not n.endswith("evals/eval-log.md")))


def revert(folder: Path, iteration: int | None, by: str = OWNER) -> tuple[LoopCommit, str]:
    """Undo one accepted edit, by default the last, in a new commit. Later edits stay."""
    with _changing(folder) as (spec, repo, history):
        edit, (branch, head) = _to_revert(repo, history, spec, iteration), _here(repo)
        repo.require_committed(spec.files)
        files = {}
        for path, text in spec.files.items():
            then = repo.path_at(edit.commit, path)
            after, before = (repo.read(commit, then) or "" for commit in (edit.commit, f"{edit.commit}^"))
            if path == spec.path and after != text:  # the counters have moved on
                after, before = (version[layout.front_matter(version)[1] :] for version in (after, before))
            if (reverted := _transplant_file(spec, path, after, before, text)) is None:
                raise BadInput(f"The lines of iteration {edit.iteration} have changed since. Edit {path.name} by hand.")
            files[path] = reverted
        older = spec.with_files(files)
        if older.digest == spec.digest:
            raise BadInput(f"The edit of iteration {edit.iteration} is not in {spec.path.name} any more.")
        if older.front_matter == spec.front_matter and "current_score" in spec.front_matter:
            files[spec.path] = older.with_front_matter({"current_score": "null"})  # this spec was never scored
        body = f"This reverts the edit in commit {edit.commit}."
        committed = {repo.name(path): fingerprint(text) for path, text in files.items()}
        receipt = Chain(repo.project, spec.agent_id).add("revert", by=by, iteration=edit.iteration, committed=committed)
        reverting = message(spec.agent_id, f"revert iteration {edit.iteration}", body, reverts=edit.iteration)
        commit = repo.build([head], files, with_head(reverting, receipt))
        repo.land(branch, commit, head, files)
        history.execute(
            "UPDATE iterations SET fate = 'reverted' WHERE agent_id = ? AND iteration = ?",
            spec.agent_id,
            edit.iteration,
        )
        return edit, commit


def approve(folder: Path, unproven: bool, by: str = OWNER, shown: str | None = None) -> list[str]:
    """Bring a side branch's commits, as they are, into the current branch. Returns them."""
    with _changing(folder) as (spec, repo, history):
        ref, tip, commits = _waiting(repo, history, spec, unproven, shown)
        branch, head = _here(repo)
        fork = repo.ask("merge-base", head, tip)
        foreign = repo.run("rev-list", "--invert-grep", "--grep=^Nightforge-Agent: ", f"{head}..{tip}")
        by_hand = f"Merge it yourself: git merge {short(ref)}"
        if foreign or not fork:
            raise BadInput(f"{short(ref)} also holds commits that are not Nightforge's. {by_hand}")
        states = standing(history, spec).edits
        if any(states.get(edit.iteration) == "stands" for edit in unreverted_edits(repo, spec.agent_id, tip, head)):
            raise BadInput(f"Some edits of {short(ref)} are on your branch already. {by_hand}")
        names = repo.run("diff", "--name-only", "-z", fork, tip).split("\0")
        files = {}
        for path in (repo.project.root / name for name in names if name):
            repo.require_committed([path])
            before, after = (repo.read(commit, path) or "" for commit in (fork, tip))
            merged = _transplant_file(spec, path, before, after, text_on_disk(path) or "")
            if merged is None:
                raise BadInput(f"{path.name} has changed in the same lines as on {short(ref)}. {by_hand}")
            files[path] = merged
        approval = message(spec.agent_id, f"approve {short(ref)}", "The owner approved the night's commits.")
        if commits:
            approval = with_head(approval, Chain(repo.project, spec.agent_id).add("approve", by=by, commits=commits))
            repo.land(branch, tip if fork == head else repo.build([head, tip], files, approval), head, files)
        history.set_fate(commits, None)
        repo.run("branch", "-D", short(ref))
        return commits


def reject(folder: Path, unproven: bool, by: str = OWNER, shown: str | None = None) -> list[str]:
    """Drop a side branch. Its commits stay reachable under refs/nightforge/rejected/. Returns them."""
    with _changing(folder) as (spec, repo, history):
        ref, tip, commits = _waiting(repo, history, spec, unproven, shown)
        Chain(repo.project, spec.agent_id).add("reject", by=by, commits=commits)
        repo.run("update-ref", f"refs/nightforge/rejected/{tip}", tip)
        repo.run("branch", "-D", short(ref))
        history.set_fate(commits, "discarded")
        NightStore(history, spec.agent_id).carry(None)
        return commits


def transplant(before: str, after: str, current: str) -> str | None:
    """Make the change from `before` to `after` in `current`, or None if its lines are gone or ambiguous.

    Git's merge refuses changes on neighbouring lines, and successive rules are always neighbours.
    """
    if current == before:
        return after
    old, new, lines = (text.splitlines(keepends=True) for text in (before, after, current))
    kept = difflib.SequenceMatcher(None, old, lines, autojunk=False).get_matching_blocks()
    now_at = {block.a + n: block.b + n for block in kept for n in range(block.size)}
    for kind, start, end, new_start, new_end in reversed(
        difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    ):
        if kind == "equal":
            continue
        # An insertion follows the line before it or, failing that, precedes the line after.
        at = now_at[start - 1] + 1 if start == end and start - 1 in now_at else now_at.get(start)
        if at is None or any(now_at.get(n) != at + n - start for n in range(start, end)):
            return None
        lines[at : at + end - start] = new[new_start:new_end]
    return "".join(lines)


def _transplant_file(spec: Spec, path: Path, before: str, after: str, current: str) -> str | None:
    """A string inside a file is compared by its own lines, since all of them may be written on one."""
    locations = [part.location for part in spec.placed.values() if part.location.path == path and part.location.name]
    if not locations or current == before or before == after:
        return transplant(before, after, current)
    try:
        for location in locations:
            old, new, now = (read_part(location, text) for text in (before, after, current))
            if (text := transplant(f"{old.text}\n", f"{new.text}\n", f"{now.text}\n")) is None:
                return None
            current = current if old.text == new.text else now.write(text.strip())
    except BadInput, ValueError:
        return None
    return current


@contextmanager
def _changing(folder: Path) -> Iterator[tuple[Spec, Repo, History]]:
    _, project, agent_id = locate(folder)
    repo = Repo(project)
    with project.working_on(agent_id):
        history = recover(project, agent_id)
        with repo.writing():
            yield Spec.load(folder), repo, history
        publish(history, agent_id)


def _here(repo: Repo) -> tuple[str, str]:
    return repo.require_branch(), repo.run("rev-parse", "HEAD").strip()


def _to_revert(repo: Repo, history: History, spec: Spec, iteration: int | None) -> LoopCommit:
    """The commit of this iteration's edit or, without one, of the last edit that is still in the spec."""
    found = standing(history, spec)
    commits = {edit.iteration: edit for edit in _landed_edits(repo, history, spec, found)}
    states = dict.fromkeys(commits, "stands") | found.edits
    standing_numbers = [number for number, state in states.items() if state == "stands"]
    number = max(standing_numbers or commits, default=0) if iteration is None else iteration
    if number in commits:
        return commits[number]
    if number in standing_numbers:
        raise BadInput(
            f"Iteration {number} came in squashed, and this clone lacks its own commit. "
            f"Edit the spec by hand. To see what to take out: nightforge diff --iteration {number}"
        )
    which = "no accepted edit" if iteration is None else f"no accepted edit from iteration {iteration}"
    raise BadInput(f"{spec.agent_id} has {which} on this branch to revert. See: nightforge history")


def _landed_edits(repo: Repo, history: History, spec: Spec, found: Standing) -> list[LoopCommit]:
    """The commits of the edits on this branch, newest first. A squashed edit has the one that its night made."""
    edits = {edit.iteration: edit for edit in reversed(unreverted_edits(repo, spec.agent_id))}
    for step in history.iterations(spec.agent_id):
        if step.commit and step.iteration not in edits and found.edits.get(step.iteration) == "stands":
            edits |= {e.iteration: e for e in unreverted_edits(repo, spec.agent_id, step.commit, f"{step.commit}^")}
    return [edits[number] for number in sorted(edits, reverse=True)]


def _waiting(repo: Repo, history: History, spec: Spec, unproven: bool, shown: str | None) -> tuple[str, str, list[str]]:
    """A side branch, its tip, and its commits that the current branch lacks. `shown` is the tip that a person saw."""
    ref = unproven_ref(spec.agent_id) if unproven else review_ref(spec.agent_id)
    if shown and shown != repo.tip(ref):
        raise BadInput(f"{short(ref)} is no longer at commit {shown:.7}, so nothing was done.")
    waiting = [side.branch for side in standing(history, spec).waiting if side.unproven == unproven]
    if not (tip := repo.tip(ref)):
        remedy = f"Edits wait on {waiting[0]}: merge that with git, or as a pull request." if waiting else ""
        remedy = remedy or "A night puts its commits there with: nightforge run --review"
        raise BadInput(f"Nothing waits on {short(ref)}. {remedy}")
    if repo.branch() == ref:
        raise BadInput(f"{short(ref)} is checked out. Switch to your own branch first.")
    commits = repo.run("rev-list", f"HEAD..{tip}").split()
    if commits and short(ref) not in waiting:
        raise BadInput(
            f"Nothing waits on {short(ref)}: it holds no edit that has not been merged. "
            f"To delete it: git branch -D {short(ref)}"
        )
    return ref, tip, commits
