"""A table of inputs and their right answers."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nightforge.errors import BadInput
from nightforge.importers.draft import Choices, Draft, Entry, folded, key, keyed
from nightforge.importers.kinds import DESCRIPTIONS, assertion_for, parsed, starter_for, task_of
from nightforge.importers.promptfoo_asserts import from_cell
from nightforge.importers.records import ANSWER_NAME, CONVERSATION, flattened
from nightforge.importers.split import take_mark
from nightforge.importers.tables import CLASS_NAMES, INPUT_NAMES, LABEL_NAMES, Table, as_cell, from_records

_BOOKKEEPING = ("id", "held_out", "split")
_NO_ANSWER = ("", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!")
_WRAPPERS = ("outputs", "reference_outputs", "answers")
"""Columns whose object holds the answer, and is not itself the answer."""
_OTHER_LABEL_NAMES = (
    *_WRAPPERS,
    "targets",
    "labels",
    "ground_truth",
    "gold",
    "reference",
    "solution",
    "expectedoutput",
    "completion",
    "response",
    "chosen",
    "preferred_output",
    "answerkey",
)


def read_examples(examples: Sequence[Entry], choices: Choices | None = None) -> Draft:
    """A case for each dict, in order, with the check that suits their answers. `shared` has any objective."""
    draft = Draft("examples")
    read_labelled(from_records(list(examples), draft.where), choices or Choices(), draft)
    return draft


def read_labelled(table: Table, choices: Choices, draft: Draft) -> None:
    table = flattened(table, choices, draft)
    if not table.rows:
        return
    column, name, cells = _answers(table, choices, draft)
    usable = [cell for cell in cells if cell not in _NO_ANSWER]
    if usable and not choices.label and all(":" in cell and from_cell(cell)["value"] != cell for cell in usable):
        raise BadInput(f"{table.where}: {column!r} holds promptfoo assertions, not labels. Rename it to __expected.")
    task = draft.task = choices.task or task_of(usable, name.rpartition(".")[2])
    if task == "label":
        cells = _spelt_alike(cells, draft)
    for (place, row), cell in zip(table.rows, cells, strict=True):
        if cell in _NO_ANSWER:
            draft.leave_out(f"rows with nothing in the column {name!r}", place)
        elif not (assertion := assertion_for(task, cell)):
            draft.leave_out(f"rows whose {name!r} does not suit the task {task!r}", place)
        else:
            variables = {other: value for other, value in row.items() if other != column}
            mark = take_mark(variables, f"{table.where}, {place}")
            expected = cell if task in ("label", "text", "exact") else as_cell(parsed(cell))
            given = json.loads(variables.pop(CONVERSATION)) if CONVERSATION in variables else {"vars": variables}
            for other in variables.keys() - {"id"} if "prompt" in given else ():
                draft.leave_out(f"the column {other!r} beside the conversation")
            draft.add({**given, "expected_output": expected, **mark, "assertions": [assertion]})
    draft.note(f"Task: {task}. The column {name!r} holds {DESCRIPTIONS[task]}. --task picks another check.")
    draft.starter = starter_for(task, [case["expected_output"] for case in draft.cases]) or draft.starter
    if task == "label":
        draft.shared["objective"] = "macro_f1"


def _spelt_alike(labels: list[str], draft: Draft) -> list[str]:
    spellings: dict[str, str] = {}
    for spelling, _ in Counter(labels).most_common():
        if (usual := spellings.setdefault(folded(spelling), spelling)) != spelling:
            draft.note(f'The label "{spelling}" is read as "{usual}".')
    return [spellings[folded(label)] for label in labels]


def _answers(table: Table, choices: Choices, draft: Draft) -> tuple[str, str, list[str]]:
    """The answers' column, their name with any field inside it, and each row's answer."""
    outer, *path = [""] if not choices.label or key(choices.label) in table.columns else choices.label.split(".")
    column = _label_column(
        table,
        replace(
            choices,
            label=outer if outer in table.columns else choices.label,
            inputs=choices.inputs or (draft.inputs if not choices.label else ()),
        ),
    )
    cells = [row[column] for _, row in table.rows]
    values = list(map(parsed, cells))
    if not path and choices.task != "json" and (field := _answer_field(column, values)):
        path = [field]
        for other in sorted({name for value in values if isinstance(value, dict) for name in keyed(value)} - {field}):
            draft.leave_out(f"the field {other!r} of {column!r}: --task json checks every field")
    for step in path:
        values = [keyed(value).get(key(step)) if isinstance(value, dict) else None for value in values]
    if path:
        cells = list(map(as_cell, values))
    if choices.task != "json" and all(isinstance(value, list) and len(value) == 1 for value in values):
        cells = [cell if isinstance(only, dict) else as_cell(only) for cell, (only,) in zip(cells, values, strict=True)]
    return column, ".".join([column, *path]), cells


def _answer_field(column: str, values: Sequence[object]) -> str | None:
    """The field that holds the answer, where the cells are objects that only wrap it."""
    if not all(isinstance(value, dict) or value == "" for value in values):
        return None
    names = {name for value in values if isinstance(value, dict) for name in keyed(value)}
    usual = names & {*LABEL_NAMES, *["text"] * (column == "answers")}
    found = (usual or names) if column in _WRAPPERS else names if usual else set()
    return found.pop() if len(found) == 1 else None


def _label_column(table: Table, choices: Choices) -> str:
    inputs = {key(name) for name in choices.inputs} | {*table.columns} & {CONVERSATION}
    free = [name for name in table.columns if name not in inputs]
    if choices.label:
        found = [name for name in free if name == key(choices.label)]
    else:
        found = [name for name in free if name in LABEL_NAMES] or list(filter(ANSWER_NAME.fullmatch, free))
        if not found and not any(name.startswith(("expect", "gold")) for name in free):
            found = [name for name in free if name in CLASS_NAMES]  # else it only sorts the cases
        others = [name for name in free if name not in _BOOKKEEPING and (inputs or name not in INPUT_NAMES)]
        # A list under `gold` is as often the ids of documents to retrieve.
        unclear = any(name in CLASS_NAMES for name in free) or table.rows[0][1].get("gold", "").startswith("[")
        found = found or [name for name in free if name in _OTHER_LABEL_NAMES and not unclear]
        found = found or (others if inputs or set(free) & set(INPUT_NAMES) else [])
    if len(found) != 1:
        problem = f"no column {choices.label!r} for the label" if choices.label else "the label's column is not clear"
        raise BadInput(
            f"{table.where}: {problem}. The header has: {', '.join(table.columns[:30])}. "
            "Name the columns with --input-column and --label-column, or add a header row."
        )
    return found[0]
