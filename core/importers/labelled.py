"""A table of inputs and their right answers."""

from __future__ import annotations

from collections import Counter

from nightforge.errors import BadInput
from nightforge.importers.draft import Choices, Draft, Entry, folded, key
from nightforge.importers.promptfoo_asserts import from_cell
from nightforge.importers.split import take_mark
from nightforge.importers.tables import CLASS_NAMES, INPUT_NAMES, LABEL_NAMES, Table

LONGEST_LABEL = 8
"""In words. No model repeats a longer answer to the letter, so the judge compares those."""
_BOOKKEEPING = ("id", "held_out", "split")
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!")


def read_labelled(table: Table, choices: Choices, draft: Draft) -> None:
    column = _label_column(table, choices)
    spellings: dict[str, str] = {}
    for spelling, _ in Counter(row[column] for _, row in table.rows).most_common():
        if (usual := spellings.setdefault(folded(spelling), spelling)) != spelling:
            draft.note(f'The label "{spelling}" is read as "{usual}".')
    labels = sorted(label for label in spellings.values() if label and label not in _SPREADSHEET_ERRORS)
    if labels and not choices.label and all(":" in label and from_cell(label)["value"] != label for label in labels):
        raise BadInput(f"{table.where}: {column!r} holds promptfoo assertions, not labels. Rename it to __expected.")
    usable, judged = set(labels), any(len(label.split()) > LONGEST_LABEL for label in labels)
    for place, row in table.rows:
        if (label := spellings[folded(row[column])]) not in usable:
            draft.leave_out(f"rows with nothing in the column {column!r}", place)
            continue
        variables = {name: cell for name, cell in row.items() if name != column}
        mark = take_mark(variables, f"{table.where}, {place}")
        draft.add({"vars": variables, "expected_output": label, **mark, "assertions": [_assertion(label, judged)]})
    if judged:
        draft.note(f"The column {column!r} holds free text, so a model judges whether each output agrees with it.")
    elif column in ("label", *CLASS_NAMES) or 2 * len(labels) <= len(draft.cases):
        listing = "\n".join(f"- {label}" for label in labels)
        draft.starter = f"Classify the message. Reply with one of these labels, and nothing else:\n\n{listing}"
    else:
        draft.starter = "Reply with the answer, and nothing else."


def _assertion(label: str, judged: bool) -> Entry:
    if judged:
        return {"text": "The output agrees with the expected output"}
    return {"text": f'The label is "{label}"', "type": "iequals", "value": label}


def _label_column(table: Table, choices: Choices) -> str:
    inputs = {key(name) for name in choices.inputs}
    free = [name for name in table.columns if name not in inputs]
    if choices.label:
        found = [name for name in free if name == key(choices.label)]
    else:
        found = [name for name in free if name in LABEL_NAMES] or [name for name in free if name in CLASS_NAMES]
        others = [name for name in free if name not in _BOOKKEEPING and (inputs or name not in INPUT_NAMES)]
        found = found or (others if inputs or set(free) & set(INPUT_NAMES) else [])
    if len(found) != 1:
        problem = f"no column {choices.label!r} for the label" if choices.label else "the label's column is not clear"
        raise BadInput(
            f"{table.where}: {problem}. The header has: {', '.join(table.columns[:30])}. "
            "Name the columns with --input-column and --label-column, or add a header row."
        )
    return found[0]
