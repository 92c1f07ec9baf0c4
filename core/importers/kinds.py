"""What kind of task a column of right answers holds, and the check that suits it."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from nightforge.grading import answers, fields
from nightforge.grading.numbers import expected_number
from nightforge.importers.draft import Entry, Task, folded
from nightforge.importers.tables import CLASS_NAMES
from nightforge.suite import AGREES, Suite

LONGEST_ANSWER = 8
"""In words. No model repeats a longer answer to the letter, so the judge compares those."""
DESCRIPTIONS: dict[Task, str] = {
    "label": "labels. The label that a reply settles on is checked, and the objective is macro-F1, so rare ones count",
    "number": "numbers. A reply's final number is compared, after any reasoning",
    "answer": "short answers. A reply's final answer is compared, and any one of a list is right",
    "json": "JSON. Each field is compared, for partial credit",
    "text": "free text, so a model judges whether each output agrees with it",
    "exact": "text that the whole output must equal, in any letter case",
}
_SET_NAMES = ("labels", "tags", "entities", "keywords", "categories", "topics")
"""Columns whose list is one answer with several items."""
_SCALE_NAMES = ("label", "rating", "stars", "score", "grade", *CLASS_NAMES)


def parsed(cell: str) -> Any:
    """The list or object that a cell holds, as JSON or as Python prints it. Any other cell stays text."""
    for parse in (json.loads, ast.literal_eval) if cell[:1] + cell[-1:] in ("[]", "{}") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError), warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(parse(cell)))
    return cell


def task_of(cells: Sequence[str], column: str) -> Task:
    """The kind of task that has these right answers."""
    values = list(map(parsed, cells))
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    if not any(isinstance(value, str) for value in values) and (
        column in _SET_NAMES
        or any(isinstance(item, dict | list) for item in items)
        or 4 * values.count([]) > len(cells)
    ):
        return "json"
    if 2 * sum(isinstance(value, dict) for value in values) > len(values):
        return "json"
    texts = [str(item) for item in items]
    distinct, single = {folded(text) for text in texts}, all(isinstance(value, str) for value in values)
    if distinct and all(map(expected_number, distinct)) and not any(re.match(r"0\d", text) for text in distinct):
        return "label" if single and _is_scale(distinct, len(cells), column) else "number"
    if 10 * sum(map(_is_long, texts)) > len(texts):
        return "text"
    named = column in ("label", *CLASS_NAMES) and (len(cells) < 10 or len(distinct) < 0.9 * len(cells))
    usual = distinct <= {"yes", "no", "true", "false", *"abcde"}
    return "label" if single and (named or usual or 2 * len(distinct) <= len(cells)) else "answer"


def _is_scale(numbers: set[str], rows: int, column: str) -> bool:
    """Whether numbers name classes, as 0/1 and 1 to 5 do."""
    if not all(re.fullmatch(r"-?\d{1,3}", number) for number in numbers):
        return False
    values = sorted(map(int, numbers))
    low, high, repeat = values[0], values[-1], 2 * len(values) <= rows
    if column in _SCALE_NAMES:
        return low >= -2 and (high <= 5 or (repeat and (low <= 1 or high <= 10) and high <= 2 * len(values) + 5))
    return numbers == {"0", "1"} or (repeat and low >= -2 and high <= 5)


def _is_long(answer: str) -> bool:
    return len(answer.split()) > LONGEST_ANSWER or len(re.findall("[\u3040-\u9fff]", answer)) > 3 * LONGEST_ANSWER


def assertion_for(task: Task, cell: str) -> Entry | None:
    """None if the cell does not suit the task. Only a class is named in it: the rest read `expected_output`."""
    value = parsed(cell)
    options = value if isinstance(value, list) else [cell]
    if task == "json":
        return None if isinstance(value, str) else {"text": fields.STATEMENT, "type": "fields"}
    if task == "text" or (task == "answer" and options and all(_is_long(str(option)) for option in options)):
        return {"text": AGREES}
    if task == "exact":
        return {"text": "The output is the right answer, and nothing else", "type": "iequals"}
    if not options or not all(isinstance(option, str | int | float) and option != "" for option in options):
        return None
    if task == "label":
        names = " or ".join(f'"{option}"' for option in options)
        return {"text": f"The label is {names}", "type": "label", "value": value if value is options else cell}
    if task == "number" and not all(expected_number(str(option)) for option in options):
        return None
    return {"text": answers.STATEMENTS[task], "type": task}


def starter_for(task: Task, cells: Sequence[str]) -> str | None:
    """A first prompt for a user who brings none."""
    if task == "label":
        listing = "\n".join(f"- {label}" for label in sorted(set(cells)))
        return f"Classify the message. Reply with one of these labels, and nothing else:\n\n{listing}"
    if task == "json":
        keys = Counter(name for cell in cells if isinstance(value := parsed(cell), dict) for name in value)
        common = ", ".join(name for name, rows in keys.items() if 2 * rows > len(cells))
        return f"Reply with a JSON object that has these fields: {common}." if common else "Reply with JSON."
    if task == "number":
        return "Solve the problem step by step, and end with the final number."
    return None if task == "text" else "Reply with the answer, and nothing else."


def needs_traces(suite: Suite) -> bool:
    """Whether most assertions only say that the answer should be right, which gives a blind proposer no rule."""
    assertions = [assertion for case in suite.training for assertion in case.assertions]
    silent = [
        assertion.metric
        or "file://" in assertion.check
        or assertion.text == AGREES
        or assertion.check.split(" ")[0] in _COMPARISONS
        for assertion in assertions
    ]
    return 2 * sum(map(bool, silent)) > len(assertions)


_COMPARISONS = (*answers.TYPES, "fields", "equals", "iequals", "similar")
