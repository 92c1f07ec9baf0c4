"""How each assertion has fared on the training cases, and the outputs behind each figure."""

from collections import defaultdict

from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.grading.labels import Label, add_labels, labels_path, read_labels
from nightforge.services.dashboard.views.held_out import NOT_HELD_OUT, held_out_prompts
from nightforge.services.project_view import AgentView

ITERATIONS, MOST_ROWS, LATEST_RUNS, MOST_OUTPUTS, LONGEST_OUTPUT = 24, 100, 2000, 50, 5000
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
            ORDER BY rowid DESC LIMIT {LATEST_RUNS}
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


class Health(BaseModel):
    """The table of assertions against recent specs."""

    columns: list[Column]
    rows: list[AssertionRow]
    """The weakest first."""
    more_rows: int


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


def health(view: AgentView) -> Health:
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
    return Health(columns=columns, rows=rows[:MOST_ROWS], more_rows=max(0, len(rows) - MOST_ROWS))


def outputs(view: AgentView, row: str, column: str) -> list[GradedOutput]:
    """Those of one cell, failures first."""
    chosen = f"""{_MARKS} SELECT key, assertion_id FROM marks WHERE md5(statement) = $4 AND place = $5
                 ORDER BY score, verdict DESC LIMIT {MOST_OUTPUTS}"""
    held_out = held_out_prompts(view.folder).as_parameter
    with view.reader.batch():
        wanted = view.reader.select(chosen, view.agent_id, view.spec.digest, held_out, row, column)
        found = _verdicts(view, [(mark["key"], mark["assertion_id"]) for mark in wanted])
    labels = {label.item: label.passed for label in read_labels(labels_path(view.folder))}
    for output in found:
        output.label = labels.get((output.case_id, output.output or "", output.assertion_id))
        output.output = output.output and output.output[:LONGEST_OUTPUT]
    return found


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


def _weakness(row: AssertionRow) -> tuple[float, str]:
    """By the spec as it stands or, where that has no verdict, by all."""
    cells = [row.cells[NOW]] if NOW in row.cells and row.cells[NOW].graded else row.cells.values()
    graded = sum(cell.graded for cell in cells)
    return (sum(cell.credit for cell in cells) + 0.5) / (graded + 1) if graded else 2.0, row.statement
