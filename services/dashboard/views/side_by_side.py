"""Two specs' stored outputs on the training cases, case by case. Nothing is run for it."""

from collections import Counter
from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel

from nightforge.report.cases import movement, size
from nightforge.results import CaseChange, CaseCounts
from nightforge.services.dashboard.views.held_out import NOT_HELD_OUT, assertion_weights, held_out_prompts
from nightforge.services.dashboard.views.paging import Paging
from nightforge.services.dashboard.views.spec_choices import SpecChoice, pick, spec_choices
from nightforge.services.project_view import AgentView
from nightforge.stores.database import Row, in_utc

PAGE, MOST_RUNS = 20, 20
Kind = Literal["worse", "better", "same", "not_compared", "only_before", "only_after"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# A case's runs on each side come from one night: the spec's own if that ran the case, else the latest that did.
# They are scored on the assertions that both sides were graded on, since the suite may have changed in between.
_SCORES = f"""
    WITH sides(side, spec, own_night) AS (VALUES (0, $2, $3), (1, $4, $5)), made AS (
        SELECT side, key, case_id, md5(prompt) AS asked, night_id, own_night, max(runs.rowid) AS place
        FROM runs JOIN sides USING (spec)
        WHERE agent_id = $1 AND NOT held_out AND prompt IS NOT NULL AND {NOT_HELD_OUT.format("$6")} GROUP BY ALL
    ), picked AS (
        SELECT side, key, case_id, asked, place FROM made
        WINDOW latest AS (PARTITION BY side, case_id, asked
                          ORDER BY coalesce(night_id = own_night, false) DESC, place DESC)
        QUALIFY night_id IS NOT DISTINCT FROM first(night_id) OVER latest AND row_number() OVER latest <= {MOST_RUNS}
    ), marks AS (
        SELECT side, key, case_id, asked, arg_max(statement, verdicts.rowid) AS statement,
               arg_max_null(coalesce(score, passed::INT), verdicts.rowid) AS score
        FROM verdicts JOIN picked ON run_key = key WHERE agent_id = $1 GROUP BY side, key, case_id, asked, assertion_id
    ), shared AS (
        FROM marks QUALIFY min(side) OVER (PARTITION BY case_id, asked, statement)
                         < max(side) OVER (PARTITION BY case_id, asked, statement)
    ), weights AS (
        SELECT unnest(from_json($7, '[{{"case_id": "VARCHAR", "statement": "VARCHAR", "weight": "DOUBLE"}}]'),
                      recursive := true)
    ), scored AS (
        SELECT side, key, sum(score * coalesce(weight, 1)) / sum(coalesce(weight, 1)) AS score
        FROM shared LEFT JOIN weights USING (case_id, statement) GROUP BY ALL HAVING count(score) = count(*)
    )
    SELECT case_id, list(struct_pack(key, score) ORDER BY place DESC) FILTER (side = 0) AS before,
                    list(struct_pack(key, score) ORDER BY place DESC) FILTER (side = 1) AS after
    FROM picked LEFT JOIN scored USING (side, key) GROUP BY case_id, asked
    ORDER BY try_cast(case_id AS DOUBLE), case_id, asked"""
_PRUNED = "SELECT count(*) AS n FROM runs WHERE agent_id = ? AND spec IN (?, ?) AND NOT held_out AND prompt IS NULL"


class ComparedVerdict(BaseModel):
    """What a run scored on one assertion, and why."""

    statement: str
    score: float | None
    reason: str | None


class ComparedRun(BaseModel):
    """One run's output, with its verdicts."""

    made_at: datetime
    output: str | None
    error: str | None
    verdicts: list[ComparedVerdict]


class ComparedCase(BaseModel):
    """One case under two specs. Of several runs, the two that differ most are shown."""

    case: str
    kind: Kind
    """`not_compared` ran with both, but lacks verdicts on the same assertions."""
    movement: str
    prompt: str
    before: ComparedRun | None
    after: ComparedRun | None


class SideBySide(BaseModel):
    """One page of the cases that ran with either of two specs, the regressions first."""

    before: SpecChoice
    after: SpecChoice
    choices: list[SpecChoice]
    counts: dict[Kind, int]
    compared: CaseCounts
    pruned_runs: int
    """Runs of these specs that are left out, because their text was pruned."""
    paging: Paging
    cases: list[ComparedCase]


def side_by_side(view: AgentView, before: str | None, after: str | None, show: Kind | None, page: int) -> SideBySide:
    """By default, the last finished night's first spec against its best."""
    choices = spec_choices(view)
    usual = [choice.id for choice in choices if choice.group == "Nights"] or ["now", "now"]
    old, new = pick(view, before or usual[0], choices), pick(view, after or usual[1], choices)
    choices += [one for one in (old, new) if one.id not in (choice.id for choice in choices)]
    held_out, weights = held_out_prompts(view.folder).as_parameter, assertion_weights(view.folder)
    with view.reader.batch():
        sides = old.digest, old.night_id, new.digest, new.night_id
        rows = view.reader.select(_SCORES, view.agent_id, *sides, held_out, weights)
        found = sorted(map(_Case, rows), key=_Case.order)
        wanted = [case for case in found if show in (None, case.kind)]
        paging = Paging.of(len(wanted), page, PAGE)
        cases = _with_texts(view, paging.cut(wanted))
        pruned = sum(row["n"] for row in view.reader.select(_PRUNED, view.agent_id, old.digest, new.digest))
    counts = Counter(case.kind for case in found)
    return SideBySide(
        before=old,
        after=new,
        choices=choices,
        counts={kind: counts[kind] for kind in KINDS},
        compared=CaseCounts.of([case.change for case in found if case.change]),
        pruned_runs=pruned,
        paging=paging,
        cases=cases,
    )


class _Case:
    def __init__(self, row: Row) -> None:
        self.id: str = row["case_id"]
        self.sides: list[list[Row]] = [row["before"] or [], row["after"] or []]
        before, after = ([run["score"] for run in runs if run["score"] is not None] for runs in self.sides)
        self.change = CaseChange.of(self.id, before, after) if before and after else None
        lone: Kind = "only_before" if self.sides[0] else "only_after"
        self.kind: Kind = self.change.change if self.change else "not_compared" if all(self.sides) else lone

    def order(self) -> tuple[int, float]:
        return KINDS.index(self.kind), -size(self.change) if self.change else 0.0

    def shown(self) -> list[str | None]:
        """The key of one run on each side."""
        if not self.change:
            return [runs[0]["key"] if runs else None for runs in self.sides]
        graded = [[run for run in runs if run["score"] is not None] for runs in self.sides]
        ends = {"worse": (max, min), "better": (min, max), "same": (min, min)}[self.kind]
        return [end(runs, key=lambda run: run["score"])["key"] for end, runs in zip(ends, graded, strict=True)]


def _with_texts(view: AgentView, cases: list[_Case]) -> list[ComparedCase]:
    pairs = [case.shown() for case in cases]
    if not (keys := sorted({key for pair in pairs for key in pair if key})):
        return []
    among = f"IN ({', '.join('?' * len(keys))}) AND agent_id = ? ORDER BY rowid"
    made = f"SELECT key, made_at, prompt, output, error FROM runs WHERE prompt IS NOT NULL AND key {among}"
    graded = f"""SELECT run_key, assertion_id, statement, coalesce(score, passed::INT) AS score, reason FROM verdicts
                 WHERE statement IS NOT NULL AND run_key {among}"""
    runs = {row["key"]: in_utc(row) for row in view.reader.select(made, *keys, view.agent_id)}
    verdicts = {(row["run_key"], row["assertion_id"]): row for row in view.reader.select(graded, *keys, view.agent_id)}
    shown: dict[str | None, ComparedRun] = {
        key: ComparedRun.model_validate(run | {"verdicts": [row for row in verdicts.values() if row["run_key"] == key]})
        for key, run in runs.items()
    }
    return [
        ComparedCase(
            case=case.id,
            kind=case.kind,
            movement=movement(case.change) if case.change else "",
            prompt=runs[before or after]["prompt"],
            before=shown.get(before),
            after=shown.get(after),
        )
        for case, (before, after) in zip(cases, pairs, strict=True)
    ]
