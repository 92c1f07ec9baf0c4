"""How each assertion has fared on the training cases, and the outputs behind each figure."""

from collections import defaultdict
from typing import Literal

from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.grading.labels import Label, add_labels, labels_path, read_labels
from nightforge.services.dashboard.views.held_out import NOT_HELD_OUT, held_out_prompts
from nightforge.services.dashboard.views.paging import Paging
from nightforge.services.project_view import AgentView

ITERATIONS, PAGE_ROWS, RUNS_PER_CASE, PAGE_OUTPUTS = 24, 100, 20, 50
RowFilter = Literal["all", "failing"]
NOW = "now"
# A run that was graded again, or made again under its key, counts once, as it last was.
_MARKS = f"""
    WITH steps AS (
        SELECT iteration, night_id, candidate FROM iterations WHERE agent_id = $1 AND runs > 0
        ORDER BY iteration DESC LIMIT {ITERATIONS}
    ), picked AS (
        SELECT key, runs.iteration::VARCHAR AS place FROM runs JOIN steps
            ON runs.iteration = steps.iteration AND spec = candidate WHERE agent_id = $1 AND {NOT_HELD_OUT.format("$3")}
        UNION SELECT key, '{NOW}' FROM (
            SELECT key, prompt FROM runs WHERE agent_id = $1 AND spec = $2 AND NOT held_out
            QUALIFY row_number() OVER (PARTITION BY case_id ORDER BY rowid DESC) <= {RUNS_PER_CASE}
        ) WHERE {NOT_HELD_OUT.format("$3")}
    ), marks AS (
        SELECT place, key, assertion_id, max(verdicts.rowid) AS verdict,
               arg_max(statement, verdicts.rowid) AS statement,
               arg_max_null(coalesce(score, passed::INT), verdicts.rowid) AS score
        FROM verdicts JOIN picked ON run_key = key WHERE agent_id = $1 AND statement IS NOT NULL GROUP BY ALL
    )"""


class Column(BaseModel):
    """A spec that the health table has verdicts for."""

    id: str
    """An iteration's number, for its candidate, or `now` for the spec as it stands."""
    decision: str | None


class Cell(BaseModel):
    """The counts of one assertion's verdicts under one spec."""

    passed: int
    credit: float
    """The sum of the scores, partial credit included."""
    graded: int
    errored: int


class AssertionRow(BaseModel):
    """One assertion's cells, by column id."""

    id: str
    statement: str
    cells: dict[str, Cell]

    @property
    def telling(self) -> list[Cell]:
        """The cell of the spec as it stands or, where that has no verdict, all."""
        return [self.cells[NOW]] if NOW in self.cells and self.cells[NOW].graded else list(self.cells.values())

    @property
    def fails(self) -> bool:
        """Whether any of those runs fell short, or none could be graded."""
        return any(cell.passed < cell.graded for cell in self.telling) or not any(cell.graded for cell in self.telling)


class Health(BaseModel):
    """The table of assertions against recent specs."""

    columns: list[Column]
    rows: list[AssertionRow]
    """Those that fail come first, the weakest at the top."""
    more_rows: int
    """On later pages."""
    assertions: int
    failing: int
    """Like `assertions`, it counts the rows that the search finds."""
    paging: Paging


class GradedOutput(BaseModel):
    """One run's output, and its verdict on one assertion."""

    run: str
    case_id: str
    assertion_id: str
    statement: str
    prompt: str | None
    output: str | None
    """None when the run failed, or was pruned."""
    error: str | None
    passed: bool | None
    score: float | None
    reason: str | None
    judged: bool
    label: bool | None = None
    """A person's verdict."""
    mark: str | None = None
    """Its id."""


def health(view: AgentView, show: RowFilter, search: str, page: int) -> Health:
    held_out = held_out_prompts(view.folder).as_parameter
    with view.reader.batch():
        cells = view.reader.select(
            f"""{_MARKS} SELECT md5(statement) AS id, statement, place, count(*) FILTER (score = 1) AS passed,
                                coalesce(sum(score), 0) AS credit, count(score) AS graded,
                                count(*) - count(score) AS errored FROM marks GROUP BY ALL""",
            *(view.agent_id, view.spec.digest, held_out),
        )
        steps = view.reader.select(
            f"""SELECT iteration::VARCHAR AS id, decision FROM iterations WHERE agent_id = ? AND runs > 0
                ORDER BY iteration DESC LIMIT {ITERATIONS}""",
            view.agent_id,
        )
    grouped: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        grouped[cell["id"], cell["statement"]][cell["place"]] = Cell(**cell)
    rows = sorted(
        (AssertionRow(id=id_, statement=text, cells=found) for (id_, text), found in grouped.items()), key=_weakness
    )
    columns = [Column(id=NOW, decision=None), *map(Column.model_validate, steps)]
    words = search.casefold().split()
    found_rows = [row for row in rows if all(word in row.statement.casefold() for word in words)]
    failing = [row for row in found_rows if row.fails]
    wanted = failing if show == "failing" else found_rows
    paging = Paging.of(len(wanted), page, PAGE_ROWS)
    return Health(
        columns=columns,
        rows=paging.cut(wanted),
        more_rows=max(0, len(wanted) - page * PAGE_ROWS),
        assertions=len(found_rows),
        failing=len(failing),
        paging=paging,
    )


def outputs(view: AgentView, row: str, column: str, page: int) -> tuple[list[GradedOutput], Paging]:
    """A page of one cell's outputs, failures first."""
    chosen = f"""{_MARKS} SELECT key, assertion_id FROM marks WHERE md5(statement) = $4 AND place = $5
                 ORDER BY coalesce(score = 1, false), score NULLS LAST, verdict DESC"""
    held_out = held_out_prompts(view.folder).as_parameter
    with view.reader.batch():
        wanted = view.reader.select(chosen, view.agent_id, view.spec.digest, held_out, row, column)
        paging = Paging.of(len(wanted), page, PAGE_OUTPUTS)
        found = _verdicts(view, [(mark["key"], mark["assertion_id"]) for mark in paging.cut(wanted)])
    labels = {label.item: label for label in read_labels(labels_path(view.folder)) if label.passed is not None}
    for output in found:
        if given := labels.get((output.case_id, output.output or "", output.assertion_id)):
            output.label, output.mark = given.passed, given.id
    return found, paging


def label(view: AgentView, run: str, assertion_id: str, passed: bool) -> Label:
    """Record a person's verdict for `nightforge judge`. It changes no score."""
    found = next(iter(_verdicts(view, [(run, assertion_id)])), None)
    if not found or found.output is None or not found.judged:
        raise Refused("not_found", "No stored output has that verdict from a judge.")
    new = Label(
        case=found.case_id, assertion=assertion_id, statement=found.statement, output=found.output, passed=passed
    )
    with view.project.lock(f"labels-{view.agent_id}"):
        add_labels(labels_path(view.folder), [new])
    return new


def _verdicts(view: AgentView, wanted: list[tuple[str, str]]) -> list[GradedOutput]:
    if not (keys := list(dict.fromkeys(key for key, _ in wanted))):
        return []
    held_out = held_out_prompts(view.folder)
    among = f"IN ({', '.join('?' * len(keys))}) AND agent_id = ? ORDER BY rowid"
    with view.reader.batch():
        made = f"SELECT key AS run, case_id, prompt, output, error FROM runs WHERE NOT held_out AND key {among}"
        runs = {
            row["run"]: row for row in view.reader.select(made, *keys, view.agent_id) if row["prompt"] not in held_out
        }
        graded = view.reader.select(
            f"FROM verdicts WHERE statement IS NOT NULL AND run_key {among}", *keys, view.agent_id
        )
    verdicts = {(row["run_key"], row["assertion_id"]): row for row in graded}
    return [GradedOutput(**verdicts[pair] | runs[pair[0]]) for pair in wanted if pair in verdicts and pair[0] in runs]


def _weakness(row: AssertionRow) -> tuple[bool, float, str]:
    graded = sum(cell.graded for cell in row.telling)
    return not row.fails, sum(cell.credit for cell in row.telling) / graded if graded else 1.0, row.statement
