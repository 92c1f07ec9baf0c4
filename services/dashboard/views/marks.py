"""The verdicts that people have marked, which `nightforge judge` checks the judge against."""

import json

from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.grading.labels import labels_path, read_labels, write_labels
from nightforge.services.dashboard.views.held_out import held_out_prompts
from nightforge.services.dashboard.views.paging import Paging
from nightforge.services.project_view import AgentView
from nightforge.stores.database import AMONG

PAGE = 20


class ShownMark(BaseModel):
    """A person's verdict on one assertion for one output."""

    id: str
    case: str
    statement: str
    prompt: str | None
    """None when no stored run has this output."""
    output: str
    passed: bool


class Marks(BaseModel):
    """One page of an agent's marks, the newest first."""

    marks: list[ShownMark]
    held_out: int
    """How many are not shown, because their case is or was held out."""
    paging: Paging


def marks(view: AgentView, page: int) -> Marks:
    """They come from evals/labels.json, so they outlast the spec and the runs that they were made on."""
    labels = [label for label in reversed(read_labels(labels_path(view.folder))) if label.passed is not None]
    held_out = held_out_prompts(view.folder)
    rows = view.reader.select(
        f"""SELECT case_id, output, arg_max(prompt, rowid) AS prompt, bool_or(held_out) AS held_out FROM runs
            WHERE agent_id = ? AND case_id {AMONG} AND output {AMONG} GROUP BY ALL""",
        *(view.agent_id, json.dumps([one.case for one in labels]), json.dumps([one.output for one in labels])),
    )
    runs, shown = {(row["case_id"], row["output"]): row for row in rows}, []
    for label in labels:
        run = runs.get((label.case, label.output), {"prompt": None, "held_out": False})
        if not (run["held_out"] or run["prompt"] in held_out or label.case in held_out.case_ids):
            texts = {"statement": label.statement or label.assertion, "prompt": run["prompt"], "output": label.output}
            shown.append(ShownMark(id=label.id, case=label.case, passed=bool(label.passed), **texts))
    paging = Paging.of(len(shown), page, PAGE)
    return Marks(marks=paging.cut(shown), held_out=len(labels) - len(shown), paging=paging)


def remove_mark(view: AgentView, id_: str) -> None:
    path = labels_path(view.folder)
    with view.project.lock(f"labels-{view.agent_id}"):
        labels = read_labels(path)
        if id_ not in (label.id for label in labels):
            raise Refused("not_found", "There is no such mark. It may have been removed already.")
        write_labels(path, [label for label in labels if label.id != id_])
