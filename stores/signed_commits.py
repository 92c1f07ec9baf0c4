"""The commits that name a receipt, and the copies that a rebase or a squash makes of them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nightforge.results import Iteration
from nightforge.spec.document import COUNTERS
from nightforge.stores.loop_commits import is_squash
from nightforge.stores.receipts import TRAILER, Head, Receipt, fingerprint
from nightforge.stores.repo import Repo

_COUNTER_LINES = tuple(f"{name}:" for name in COUNTERS)


def commit_heads(repo: Repo, agent_id: str) -> Iterator[tuple[str, Head]]:
    """Each of an agent's commits on any branch, with the receipt that it names."""
    fields = "%x09".join(f"%(trailers:key={key},valueonly,separator=%x20)" for key in ("Nightforge-Agent", TRAILER))
    for line in repo.run("log", "--all", f"--grep=^{TRAILER}: ", f"--format=%H%x09{fields}").splitlines():
        commit, agent, text = line.split("\t", 2)
        if agent == agent_id and (head := Head.parse(text)):
            yield commit, head


def differing_file(repo: Repo, commit: str, fingerprints: dict[str, str]) -> str | None:
    """The first of these files that the commit lacks, or has with another text."""
    texts = {name: repo.read(commit, repo.project.root / name) or "" for name in fingerprints}
    return next((name for name, text in texts.items() if fingerprint(text) != fingerprints[name]), None)


def is_copy(repo: Repo, commit: str, receipt: Receipt, steps: Sequence[Iteration]) -> bool:
    """Whether it is a squash, which is the owner's own, or makes just the receipt's change to another spec."""
    if is_squash(repo.run("show", "-s", "--format=%B", commit)):
        return True
    if "spec" in receipt.facts and not differing_file(repo, f"{commit}^", receipt.facts["spec"]):
        return False
    diff = repo.run("diff-tree", "-p", "-m", "--root", "--no-commit-id", commit)
    changes = (part for part in f"\n{diff}".split("\ndiff --git ") if "eval-log.md" not in part.partition("\n")[0])
    made = _net_lines("\n".join(changes))
    signed = _net_lines(next((step.diff for step in steps if step.iteration == receipt.facts.get("iteration")), ""))
    return made == ({line: -n for line, n in signed.items()} if receipt.kind == "revert" else signed)


def _net_lines(diff: str) -> dict[str, int]:
    """How often each line is added, less how often it is removed, so that no way of aligning a diff matters."""
    net = Counter[str]()
    for line in diff.splitlines():
        if line[:1] in ("+", "-") and not line.startswith(("--- a/", "+++ b/", '--- "a/', '+++ "b/')):
            net[line[1:]] += 1 if line[0] == "+" else -1
    return {line: n for line, n in net.items() if n and line.strip() and not line.startswith(_COUNTER_LINES)}
