"""Checking an agent's receipts against the public key, git and the history."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import BaseModel

from nightforge.errors import BadInput, Unfinished
from nightforge.files import shown
from nightforge.results import Iteration
from nightforge.stores.history import History
from nightforge.stores.keys import as_key, as_text, is_signed, public_key_path, read_public_key
from nightforge.stores.project import Project
from nightforge.stores.receipts import FORMAT, TRAILER, Chain, Head, Receipt, step_facts
from nightforge.stores.records import receipt_chains, receipts_folder, take_in
from nightforge.stores.records_branch import BRANCH, RecordsBranch
from nightforge.stores.repo import Repo
from nightforge.stores.signed_commits import commit_heads, differing_file, is_copy
from nightforge.text import count

Status = Literal["intact", "tampered", "cannot tell"]
Chains = dict[str, list[Receipt]]
"""Receipts of decisions, by the key that signed them."""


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
        branch = RecordsBranch(repo)
        found |= {path.split("/")[1] for tip in branch.tips() for path in branch.files(tip, folder="agents")}
        found |= {ref.split("/")[3] for ref in refs} | {
            *repo.run("log", "--all", f"--grep=^{TRAILER}: ", trailer).split()
        }
    return sorted(found)


def _check(history: History, agent_id: str, key_file: Path | None) -> tuple[int, str]:
    """Git is read first and the receipts last, so that a running night's are never behind its commits."""
    project, repo = history.project, Chain(history.project, agent_id).repo
    commits = dict(commit_heads(repo, agent_id)) if repo else {}
    named = {head.key for head in commits.values()}
    chains, served, doubts = _own_chains(project, agent_id, key_file, named)
    recorded = _recorded_chains(RecordsBranch(repo), agent_id) if repo else {}
    here, chains = set(chains), recorded | chains
    if not chains:
        where = f"Its commits name some: fetch the branch {BRANCH}." if commits else "A night makes them."
        raise BadInput(f"{agent_id} has no receipts in this clone. {where}")
    if not repo:
        raise BadInput("The signatures hold, but without git a cut-off end would not show.")
    if key_file and (trusted := as_text(read_public_key(key_file))):
        if trusted not in chains:
            raise _Tampered(f"No receipt is signed with the key in {shown(key_file)}.")
        if len(chains) > 1:
            doubts.append(f"The receipts hold, but some are signed with a key other than {shown(key_file)}.")
    covered = {c: h for c, h in commits.items() if h.key in here or h.number <= len(chains.get(h.key, ()))}
    receipts = sorted((receipt for chain in chains.values() for receipt in chain), key=lambda one: one.made_at)
    steps = _signed_iterations(history, agent_id, receipts)
    for commit, head in covered.items():
        _require_head(chains[head.key], head, f"commit {commit[:7]}")
        receipt = chains[head.key][head.number - 1]
        name = differing_file(repo, commit, receipt.facts.get("committed", {}))
        if name and not is_copy(repo, commit, receipt, steps):
            raise _Tampered(f"{name} in commit {commit[:7]} is not the file that receipt {head.number} names.")
    for key in here & recorded.keys():
        if recorded[key][: len(chains[key])] != chains[key][: len(recorded[key])]:
            raise _Tampered(f"This clone's receipts are not those on the branch {BRANCH}.")
    if others := len(commits) - len(covered):
        raise BadInput(
            f"The receipts here hold, but those of {count(others, 'commit')} are missing. "
            f"Push the branch {BRANCH} from the clone that made them, and fetch it here."
        )
    if doubts:
        raise BadInput(doubts[0])
    keys = f"the key {next(iter(chains))}" if len(chains) == 1 else f"{len(chains)} keys, one for each clone that wrote"
    total = len(receipts) + served
    return total, f"{count(total, 'receipt')} and {count(len(covered), 'commit')} agree, under {keys}."


def _own_chains(
    project: Project, agent_id: str, key_file: Path | None, named: Collection[str]
) -> tuple[Chains, int, list[str]]:
    """The decisions in `.nightforge/`, how many served tasks it has, and any reason to doubt their ends.

    `named` are the keys that commits name.
    """
    decisions, served = Chain(project, agent_id), Chain(project, agent_id, "served")
    anchors = {chain: chain.anchor() for chain in (decisions, served)}
    if not any(anchor or chain.path.exists() for chain, anchor in anchors.items()):
        return {}, 0, []
    if not key_file and not public_key_path(project).exists():
        raise BadInput(f"{shown(public_key_path(project))} is missing. Restore it, or give a copy as --key.")
    key = read_public_key(key_file or public_key_path(project))
    receipts = {chain: list(_read(shown(chain.path), chain.lines(), agent_id, key)) for chain in anchors}
    for chain, anchor in anchors.items():
        _require_head(receipts[chain], anchor, f"git's ref for {shown(chain.path)}")
    loose = [chain for chain in anchors if receipts[chain] and not anchors[chain]]
    unsure = served in loose or (loose and as_text(key) not in named)
    doubt = "The signatures hold, but git has no head for them, so a cut-off end would not show."
    return {as_text(key): receipts[decisions]}, len(receipts[served]), [doubt] if unsure else []


def _recorded_chains(branch: RecordsBranch, agent_id: str) -> Chains:
    """The decisions on the records branch. Its own history shows where a chain was cut or removed."""
    if (tips := branch.tips()) and (path := branch.shortened(tips, receipts_folder(agent_id))):
        raise _Tampered(f"A commit on the branch {BRANCH} changed or removed receipts in {path}.")
    return {
        key: list(
            _read(
                f"{BRANCH}:{receipts_folder(agent_id)}/{key}.jsonl", text.encode().splitlines(), agent_id, as_key(key)
            )
        )
        for key, text in receipt_chains(branch, agent_id).items()
    }


def _read(file: str, lines: Iterable[bytes], agent_id: str, key: Ed25519PublicKey) -> Iterator[Receipt]:
    previous = None
    for number, line in enumerate(lines, 1):
        where = f"{file}, line {number}"
        try:
            receipt = Receipt.model_validate_json(line)
            signed = is_signed(key, receipt.signature, receipt.signed)
        except ValueError:
            raise _Tampered(f"{where} is not a receipt.") from None
        if not signed or receipt.line.rstrip() != line.rstrip():  # a second spelling could show people other facts
            raise _Tampered(f"{where} was changed, or is not signed with this key.")
        if receipt.format > FORMAT:
            raise BadInput(f"{where} was written by a newer Nightforge. Upgrade Nightforge.")
        if (receipt.agent_id, receipt.number, receipt.previous) != (agent_id, number, previous):
            raise _Tampered(f"{where} does not follow the line before it: a receipt was removed or moved.")
        previous = receipt.head.hash
        yield receipt


def _require_head(receipts: Sequence[Receipt], head: Head | None, holder: str) -> None:
    if head and head.number > len(receipts):
        raise _Tampered(f"The receipts are cut off at {len(receipts)}, and {holder} names receipt {head.number}.")
    if head and (head.number < 1 or receipts[head.number - 1].head != head):
        raise _Tampered(f"Receipt {head.number} is not the one that {holder} names.")


def _signed_iterations(history: History, agent_id: str, receipts: Sequence[Receipt]) -> list[Iteration]:
    """The history is what people read. Rows that are not there, as in a copy without it, prove nothing."""
    signed = {(r.facts["night_id"], r.facts["iteration"]): r for r in receipts if r.kind in ("iteration", "revision")}
    steps = []
    with suppress(Unfinished):
        take_in(history)
        steps = [step for step in history.iterations(agent_id) if (step.night_id, step.iteration) in signed]
    for step in steps:
        receipt = signed[step.night_id, step.iteration]
        if any(receipt.facts[name] != value for name, value in step_facts(step).items()):
            raise _Tampered(f"The history's iteration {step.iteration} differs from receipt {receipt.number}.")
    return steps
