"""Checking an agent's receipts against the public key, git and the history."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import BaseModel

from nightforge.errors import BadInput, Unfinished
from nightforge.files import shown
from nightforge.stores.history import History
from nightforge.stores.keys import as_text, is_signed, public_key_path, read_public_key
from nightforge.stores.project import Project
from nightforge.stores.receipts import FORMAT, TRAILER, Chain, Head, Receipt, fingerprint, step_facts
from nightforge.stores.repo import Repo
from nightforge.text import count

Status = Literal["intact", "tampered", "cannot tell"]


class Verification(BaseModel):
    """The result of checking one agent's receipts."""

    agent_id: str
    status: Status
    detail: str
    receipts: int = 0


class _Tampered(Exception):
    pass


def verify(history: History, agent_id: str, key_file: Path | None = None) -> Verification:
    """It needs no private key and no history, and may run during a night."""
    status: Status
    try:
        status, (receipts, detail) = "intact", _check(history, agent_id, key_file)
    except _Tampered as error:
        status, receipts, detail = "tampered", 0, str(error)
    except (BadInput, Unfinished, OSError) as error:
        status, receipts, detail = "cannot tell", 0, str(error)
    return Verification(agent_id=agent_id, status=status, detail=detail, receipts=receipts)


def agents_with_receipts(project: Project) -> list[str]:
    """By the files or by git, so that neither a removed agent nor a removed folder is passed over."""
    found = {path.parent.name for path in project.root.glob(".nightforge/receipts/*/*.jsonl")}
    if project.has_git:
        repo, trailer = Repo(project), "--format=%(trailers:key=Nightforge-Agent,valueonly)"
        refs = repo.run("for-each-ref", "--format=%(refname)", "refs/nightforge/receipts/").split()
        found |= {ref.split("/")[3] for ref in refs} | {
            *repo.run("log", "--all", f"--grep=^{TRAILER}: ", trailer).split()
        }
    return sorted(found)


def _check(history: History, agent_id: str, key_file: Path | None) -> tuple[int, str]:
    """Git is read first and the receipts last, so that a running night's are never behind its commits."""
    project = history.project
    chain, served = Chain(project, agent_id), Chain(project, agent_id, "served")
    commits = dict(_commit_heads(chain.repo, agent_id)) if chain.repo else {}
    anchor, served_anchor = chain.anchor(), served.anchor()
    if not (anchor or served_anchor or chain.path.exists() or served.path.exists()):
        where = "Its commits name some: copy .nightforge/receipts/ here." if commits else "A night makes them."
        raise BadInput(f"{agent_id} has no receipts in this clone. {where}")
    if not key_file and not public_key_path(project).exists():
        raise BadInput(f"{shown(public_key_path(project))} is missing. Restore it, or give a copy as --key.")
    key = read_public_key(key_file or public_key_path(project))
    receipts = list(_read(chain, key))
    heads, answered = [receipt.head for receipt in receipts], [receipt.head for receipt in _read(served, key)]
    _require_head(chain, heads, anchor, "git's ref")
    _require_head(served, answered, served_anchor, "git's ref")
    if not chain.repo:
        raise BadInput("The signatures hold, but without git a cut-off end would not show.")
    ours = {commit: head for commit, head in commits.items() if head.key == as_text(key)}
    for commit, head in ours.items():
        _require_head(chain, heads, head, f"commit {commit[:7]}")
        for name, expected in receipts[head.number - 1].facts.get("committed", {}).items():
            if fingerprint(chain.repo.read(commit, project.root / name) or "") != expected:
                raise _Tampered(f"{name} in commit {commit[:7]} is not the file that receipt {head.number} names.")
    _compare_history(history, agent_id, receipts)
    if others := len(commits) - len(ours):
        raise BadInput(f"The receipts here hold, but {count(others, 'commit')} name another key, as of another clone.")
    if (receipts and not anchor and not ours) or (answered and not served_anchor):
        raise BadInput("The signatures hold, but git has no head for them, so a cut-off end would not show.")
    total = len(receipts) + len(answered)
    return total, f"{count(total, 'receipt')} and {count(len(ours), 'commit')} agree, under the key {as_text(key)}."


def _read(chain: Chain, key: Ed25519PublicKey) -> Iterator[Receipt]:
    previous = None
    for number, line in enumerate(chain.lines(), 1):
        where = f"{shown(chain.path)}, line {number}"
        try:
            receipt = Receipt.model_validate_json(line)
            signed = is_signed(key, receipt.signature, receipt.signed)
        except ValueError:
            raise _Tampered(f"{where} is not a receipt.") from None
        if not signed or receipt.line.rstrip() != line.rstrip():  # a second spelling could show people other facts
            raise _Tampered(f"{where} was changed, or is not signed with this key.")
        if receipt.format > FORMAT:
            raise BadInput(f"{where} was written by a newer Nightforge. Upgrade Nightforge.")
        if (receipt.agent_id, receipt.number, receipt.previous) != (chain.agent_id, number, previous):
            raise _Tampered(f"{where} does not follow the line before it: a receipt was removed or moved.")
        previous = receipt.head.hash
        yield receipt


def _require_head(chain: Chain, heads: Sequence[Head], head: Head | None, holder: str) -> None:
    if head and head.number > len(heads):
        raise _Tampered(f"{shown(chain.path)} is cut off at {len(heads)}, and {holder} names receipt {head.number}.")
    if head and (head.number < 1 or heads[head.number - 1] != head):
        raise _Tampered(f"Receipt {head.number} is not the one that {holder} names.")


def _commit_heads(repo: Repo, agent_id: str) -> Iterator[tuple[str, Head]]:
    fields = "%x09".join(f"%(trailers:key={key},valueonly,separator=%x20)" for key in ("Nightforge-Agent", TRAILER))
    for line in repo.run("log", "--all", f"--grep=^{TRAILER}: ", f"--format=%H%x09{fields}").splitlines():
        commit, agent, text = line.split("\t", 2)
        if agent == agent_id and (head := Head.parse(text)):
            yield commit, head


def _compare_history(history: History, agent_id: str, receipts: Sequence[Receipt]) -> None:
    """The history is what people read. Rows that are not there, as in a copy without it, prove nothing."""
    signed = {(r.facts["night_id"], r.facts["iteration"]): r for r in receipts if r.kind in ("iteration", "revision")}
    with suppress(Unfinished):
        for step in history.iterations(agent_id):
            receipt = signed.get((step.night_id, step.iteration))
            if receipt and any(receipt.facts[name] != value for name, value in step_facts(step).items()):
                raise _Tampered(f"The history's iteration {step.iteration} differs from receipt {receipt.number}.")
