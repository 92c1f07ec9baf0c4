"""What later nights need from earlier ones, kept on the records branch so that it travels with the repository.

Each kind of record names the fields that travel. No prompt, output, held-out text or private key is among them.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from nightforge.errors import BadInput
from nightforge.files import write_atomically
from nightforge.results import Iteration
from nightforge.stores.database import Row
from nightforge.stores.history import History, NightRecord, Spend
from nightforge.stores.keys import as_text, public_key_path, read_public_key
from nightforge.stores.night_state import NightState, NightStore
from nightforge.stores.receipts import Chain
from nightforge.stores.records_branch import BRANCH, RecordsBranch
from nightforge.stores.repo import Repo
from nightforge.text import one_line

FORMAT = 1
TAKEN = "records-taken"
"""The working state's key for the commits whose records the history has."""
FAILED = "It failed in another clone, whose log has the reason."
README = """\
# Nightforge's records

Each night's decisions and signed receipts, for nights and readers in other clones. Nightforge writes this branch.
Push it, and never merge or rewrite it. To read it, run `nightforge history` or `nightforge verify` on your own branch.
"""
_RECORD = re.compile(r"agents/(\w[^/]*)/(nights|iterations|conditions|carried|receipts)\b.*\.jsonl?")
"""A record's path, which gives its agent and its kind."""

_ITERATION = {
    *("agent_id", "iteration", "night_id", "made_at", "decision", "reason", "edit", "diff", "commit", "fate"),
    *("score", "interval", "gain", "odds", "odds_needed", "runs", "calls", "cost_usd"),
    *("tested_on", "candidate", "explored", "aims", "mended", "broke", "offered", "case_counts"),
}
_NIGHT = {"id", "agent_id", "status", "started_at", "ended_at", "suite", "first_spec", "last_spec", "spec_size"}
_RESULT = {
    *("agent_id", "night_id", "outcome", "stop_reason", "iterations", "commits", "withheld", "proof", "carried"),
    *("objective", "score_before", "score_after", "calls", "cost_usd", "branch", "unproven_branch", "pareto"),
    *("failing", "not_run", "failed_runs", "ungraded_runs"),
    *("public_notes", "training_cases", "case_counts", "changed_cases"),
}
_SETTINGS = {"budget", "max_calls", "judge", "judge_effort", "judge_each"}
"""No command or address is among them, since a night that is started from the dashboard repeats the last options."""
_CARRIED = {
    *("agent_id", "night_id", "seed", "suite", "base", "start", "first", "current", "last_number", "saved_at"),
    *("search", "edits", "decided", "margin", "landing"),
}


class BilledNight(NightRecord):
    """A night, with what it spent by role."""

    bill: dict[str, Spend]


class Carried(BaseModel):
    """The search that an agent's latest night hands on, if it hands one on."""

    night_id: str
    state: NightState | None


class Conditions(BaseModel):
    """What an edit was tested on, as a row of the table `grounds`."""

    key: str
    settings: str
    lines: list[str]


def take_in(history: History) -> None:
    """Add to the history what other clones have put on the records branch."""
    if not history.project.has_git or not (tips := (branch := RecordsBranch(Repo(history.project))).tips()):
        return
    with history.project.lock("records"):
        _take_in(history, branch, tips)


def publish(history: History, agent_id: str) -> None:
    """Bring the records branch up to date with an agent's history. The caller holds the agent's lock."""
    if not history.project.has_git:
        return
    branch = RecordsBranch(Repo(history.project))
    with history.project.lock("records"):
        _take_in(history, branch, tips := branch.tips())
        texts = {f"agents/{agent_id}/{name}": text for name, text in _files(history, agent_id)}
        old = dict[str, str]()
        for tip in tips:
            old |= branch.read(
                {p: blob for p, blob in branch.files(tip, folder=f"agents/{agent_id}").items() if p in texts}
            )
        changed = {
            path: text
            for path, text in texts.items()
            if text != old.get(path) and (not path.endswith(".jsonl") or text.startswith(old.get(path, "")))
        }
        if changed or len(tips) > 1:
            tip = branch.commit(tips, changed | {"README.md": README}, f"{agent_id}: update the records\n")
            history.working.put(TAKEN, [tip])


def receipt_chains(branch: RecordsBranch, agent_id: str) -> dict[str, str]:
    """The text of each of an agent's chains on the records branch, by the key that signs it."""
    chains: dict[str, str] = {}
    for tip in branch.tips():
        for path, text in branch.read(branch.files(tip, folder=receipts_folder(agent_id))).items():
            key = PurePosixPath(path).stem
            chains[key] = max(chains.get(key, ""), text, key=len)
    return chains


def receipts_folder(agent_id: str) -> str:
    return f"agents/{agent_id}/receipts"


def _files(history: History, agent_id: str) -> Iterator[tuple[str, str]]:
    """A row has a file of its own, so that what two clones write can always be joined."""
    nights, bills = history.nights(agent_id), history.bills(agent_id)
    for night in nights:
        yield f"nights/{night.id}.json", _text(_night_fields(night) | {"bill": bills.get(night.id, {})})
    for step in history.iterations(agent_id):
        yield f"iterations/{step.night_id}/{step.iteration}.json", _text(step.model_dump(include=_ITERATION))
    for key, (settings, lines) in history.grounds([agent_id]).items():
        yield f"conditions/{key}.json", _text({"key": key, "settings": settings, "lines": lines})
    if nights:
        state = NightStore(history, agent_id).carried()
        harmless = state.model_dump(include=_CARRIED) if state and (not state.audit or state.audit.passed) else None
        yield "carried.json", _text({"night_id": nights[-1].id, "state": harmless})
    if (signer := _own_key(history)) and (receipts := b"".join(Chain(history.project, agent_id).lines())):
        yield f"receipts/{signer}.jsonl", receipts.decode(errors="replace")
        yield f"keys/{signer}.pem", public_key_path(history.project).read_text("ascii")


def _night_fields(night: NightRecord) -> Row:
    """Only the clone that ran a night can resume it. Its error may quote a held-out case, and stays there."""
    fields = night.model_dump(include=_NIGHT)
    if not night.result:
        fields |= {"status": "abandoned", "error": FAILED if night.error or night.status == "running" else None}
    fields["settings"] = {name: value for name, value in night.settings.items() if name in _SETTINGS}
    if result := night.result:
        held_out = result.held_out and result.held_out.without_text()
        fields["result"] = result.model_dump(include=_RESULT) | {
            "held_out": held_out,
            "notes": result.public_notes or [],
        }
    return fields


def _text(fields: Mapping[str, Any]) -> str:
    return to_json({"format": FORMAT, **fields}, indent=1, inf_nan_mode="null").decode() + "\n"


def _own_key(history: History) -> str | None:
    return as_text(read_public_key(path)) if (path := public_key_path(history.project)).exists() else None


def _take_in(history: History, branch: RecordsBranch, tips: list[str]) -> None:
    taken = (history.working.get(TAKEN) or []) if history.path.exists() else []
    for tip in (tip for tip in tips if tip not in taken):
        by_agent: dict[str, list[tuple[str, str, str]]] = {}
        named = {path: blob for path, blob in branch.files(tip, taken).items() if _RECORD.fullmatch(path)}
        for path, text in branch.read(named).items():
            agent_id, kind = _RECORD.findall(path)[0]
            by_agent.setdefault(agent_id, []).append((kind, path, text))
        for agent_id, files in by_agent.items():
            _take_agent(history, agent_id, files)
        history.working.put(TAKEN, taken := [*taken, tip][-len(tips) - 1 :])
        history.flush()


def _take_agent(history: History, agent_id: str, files: list[tuple[str, str, str]]) -> None:
    """What this clone knows better stays: its finished nights, and an iteration's number once it has used it."""
    nights = {night.id: night for night in history.nights(agent_id)}
    steps = {step.iteration: step for step in history.iterations(agent_id)}
    conditions, rows, carried = history.grounds([agent_id]), list[tuple[str, Row]](), None
    for kind, path, text in files:
        if kind == "nights":
            night = _parsed(BilledNight, path, text, agent_id)
            if night.id not in nights or (night.result and not nights[night.id].result):
                nights[night.id] = night
                rows.append(("nights", _night_fields(night)))
                for role, spend in night.bill.items():
                    line = {"id": f"{night.id} {role}", "agent_id": agent_id, "night_id": night.id, "role": role}
                    rows.append(("imported_bills", line | asdict(spend)))
        elif kind == "iterations":
            step = _parsed(Iteration, path, text, agent_id)
            if (own := steps.setdefault(step.iteration, step)).night_id == step.night_id:
                rows.append(("iterations", own.model_dump() | step.model_dump(include=_ITERATION)))
        elif kind == "conditions":
            if (tested := _parsed(Conditions, path, text, agent_id)).key not in conditions:
                rows.append(("grounds", tested.model_dump() | {"agent_id": agent_id}))
        elif kind == "carried":
            carried = _parsed(Carried, path, text, agent_id)
        elif PurePosixPath(path).stem == _own_key(history):
            _extend_own_chain(Chain(history.project, agent_id), text.encode())
    history.working.add(rows)
    if carried and nights and carried.night_id == max(nights.values(), key=lambda night: night.started_at).id:
        NightStore(history, agent_id).carry(carried.state)


def _extend_own_chain(chain: Chain, receipts: bytes) -> None:
    """Runners that are given one private key go on with one chain."""
    own = b"".join(chain.lines())
    if receipts != own and receipts.startswith(own) and (own or not chain.anchor()):
        write_atomically(chain.path, receipts)
        chain.update_anchor()


def _parsed[M: BaseModel](model: type[M], path: str, text: str, agent_id: str) -> M:
    try:
        fields = dict(from_json(text))
        if fields["format"] > FORMAT:
            raise BadInput(f"{BRANCH}:{path} was written by a newer Nightforge. Upgrade Nightforge.")
        return model.model_validate(fields | {"agent_id": agent_id})
    except (ValueError, TypeError, KeyError) as error:
        raise BadInput(
            f"{BRANCH}:{path} is damaged ({one_line(str(error), 120)}). Restore or remove the file on that branch."
        ) from None
