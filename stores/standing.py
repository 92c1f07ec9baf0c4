"""An agent's standing: which gains stand, what waits for its owner, and what each night did and cost.

Every page, report and metric takes these facts from here. They come from the history and from git together, since
branches are also merged, reverted and deleted outside Nightforge.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from nightforge.results import Audit, Iteration, Outcome
from nightforge.spec.document import Spec
from nightforge.stores.database import AMONG, Row, in_utc
from nightforge.stores.history import KILLED, History
from nightforge.stores.kept_edits import Branches, EditState, KeptEdit, WaitingBranch
from nightforge.stores.spec_scores import SpecScores, spec_scores

NightStatus = (
    Outcome
    | Literal["running", "stopped", "failed", "review", "unproven", "reverted", "discarded", "elsewhere", "partial"]
)
"""A finished night has the state that its kept edits share, `partial` if only some stand, or else its outcome."""
_FATES = {"stands": None, "reverted": "reverted", "discarded": "discarded", "review": None}
_RESULT = json.dumps(
    dict.fromkeys(("outcome", "branch", "unproven_branch"), "VARCHAR")
    | dict.fromkeys(("score_before", "score_after", "held_out", "carried"), "JSON")
)
"""The fields to take from a night's result. It is long, and each `->` would parse it anew."""
_NIGHTS = f"""
    SELECT id, agent_id, status AS recorded, error, started_at, ended_at, settings->'budget' AS budget,
           first_spec, last_spec, unnest(from_json(result, '{_RESULT}'))
    FROM nights WHERE agent_id {AMONG} ORDER BY started_at"""
_BILLS = f"""
    SELECT night_id, sum(calls)::BIGINT AS calls, sum(known_cost) AS cost_usd, bool_or(unpriced) AS unpriced
    FROM bills WHERE agent_id {AMONG} GROUP BY 1"""
_TRIED = f"SELECT night_id, count(*) AS tried FROM iterations WHERE agent_id {AMONG} GROUP BY 1"
_KEPT = f"""
    SELECT agent_id, iteration, night_id, edit, diff, "commit", fate FROM iterations
    WHERE decision = 'commit' AND agent_id {AMONG} ORDER BY iteration"""


class NightSummary(BaseModel):
    """One night as things stand today, without its cost or anybody's text."""

    id: str
    status: NightStatus
    started_at: datetime
    ended_at: datetime | None
    score_before: float | None
    score_after: float | None
    held_out: Audit | None
    """What its audit measured, whatever became of its edits."""
    gain: float | None
    """Its held-out points that stand. None if they were not measured, or if only some of its edits stand."""
    edits: dict[int, EditState]
    """The edits that it kept, by iteration. A carried edit belongs to the last night that decided on it."""
    tried: int = 0


class NightStanding(NightSummary):
    """One night as things stand today."""

    error: str | None
    """Why it failed."""
    first_spec: str
    last_spec: str
    calls: int = 0
    cost_usd: float = 0.0
    unpriced: bool = False
    """Whether some calls have no known price, and are missing from the cost."""
    budget: float | None

    @property
    def summary(self) -> NightSummary:
        return NightSummary(**dict(self) | {"held_out": self.held_out and self.held_out.without_text()})


class Standing(BaseModel):
    """All that is true of an agent today, for the spec that was given."""

    scores: SpecScores
    nights: list[NightStanding]
    """Oldest first. A resumed night comes after those that failed to start while it was stopped."""
    edits: dict[int, EditState]
    """Every kept edit, by iteration."""
    waiting: list[WaitingBranch]

    @property
    def last_night(self) -> NightStanding | None:
        return self.nights[-1] if self.nights else None

    def edits_waiting(self, unproven: bool) -> int:
        return sum(branch.edits for branch in self.waiting if branch.unproven == unproven)

    def up_to_date(self, step: Iteration) -> Iteration:
        """An iteration with the fate that it has today. The history knows only what Nightforge itself did."""
        return step.model_copy(update={"fate": _FATES.get(self.edits.get(step.iteration, ""), step.fate)})


def standing(history: History, spec: Spec) -> Standing:
    return standings(history, [spec])[spec.agent_id]


def standings(history: History, specs: Sequence[Spec]) -> dict[str, Standing]:
    """The standing of several agents of one project, by id."""
    ids, branches = json.dumps([spec.agent_id for spec in specs]), Branches(history.project)
    nights, kept = defaultdict[str, list[Row]](list), defaultdict[str, list[Row]](list)
    with history.batch():
        night_rows, bills, tried, kept_rows = (history.select(query, ids) for query in (_NIGHTS, _BILLS, _TRIED, _KEPT))
        scores = {spec.agent_id: spec_scores(history, spec) for spec in specs}
    totals = defaultdict[str, Row](dict)
    for row in (*bills, *tried):
        totals[row["night_id"]] |= row
    for row in night_rows:
        nights[row["agent_id"]].append(in_utc(row) | totals[row["id"]])
    for row in kept_rows:
        kept[row["agent_id"]].append(row)

    found = {}
    for spec in specs:
        own = sorted(nights[agent_id := spec.agent_id], key=_last_active)
        named = [row[key] for row in own if row["outcome"] for key in ("branch", "unproven_branch")][-2:]
        carriers = defaultdict[int, list[str]](list)
        for number, night_id in ((number, row["id"]) for row in own for number in row["carried"] or ()):
            carriers[number].append(night_id)
        own_edits = [KeptEdit(**row, carriers=carriers[row["iteration"]]) for row in kept[agent_id]]
        known, waiting = branches.states(spec, own_edits, list(filter(None, named)))
        by_id, edits = {row["id"]: row for row in own}, defaultdict[str, dict[int, EditState]](dict)
        for one in own_edits:
            night_id = [one.night_id, *one.carriers][-1]
            edits[night_id][one.iteration] = known.get(one.iteration) or _absent(one, by_id.get(night_id))
        is_working = any(row["recorded"] == "running" for row in own) and history.project.is_working_on(agent_id)
        found[agent_id] = Standing(
            scores=scores[agent_id],
            nights=[_night(row, edits[row["id"]], is_working) for row in own],
            edits={number: state for states in edits.values() for number, state in states.items()},
            waiting=waiting,
        )
    return found


def _last_active(night: Row) -> tuple[bool, datetime]:
    return night["recorded"] == "running", night["ended_at"] or night["started_at"]


def _absent(edit: KeptEdit, night: Row | None) -> EditState:
    """The state of an edit that is neither in the spec nor on a side branch."""
    if night and night["recorded"] in ("running", "interrupted"):
        return "pending"
    return "elsewhere" if night and not night["branch"] and not edit.fate else "discarded"


def _night(row: Row, edits: dict[int, EditState], is_working: bool) -> NightStanding:
    killed = row["recorded"] == "running" and not is_working
    audit, error = row["held_out"], KILLED if killed else row["error"]
    states = set(edits.values())
    if not row["outcome"]:
        status = "failed" if error else "running" if row["recorded"] == "running" else "stopped"
    elif states == {"stands"}:
        status = "improved" if row["outcome"] == "improved" else "unconfirmed"
    elif "stands" in states:
        status = "partial"
    elif not states or (row["outcome"] == "undone" and states <= {"unproven", "discarded"}):
        status = row["outcome"]
    else:
        status = next(
            state for state in ("review", "unproven", "reverted", "elsewhere", "discarded") if state in states
        )
    measured = audit["after"] - audit["before"] if audit and states == {"stands"} else None
    gain = measured if "stands" in states else 0.0
    return NightStanding.model_validate(row | {"status": status, "error": error, "gain": gain, "edits": edits})
