"""The caller's list of dicts as a suite."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from nightforge.cases import Case
from nightforge.errors import BadInput
from nightforge.grading.metrics import Metric
from nightforge.grading.objective import Objective
from nightforge.importers.draft import MAX_CASES, Choices, Draft, Entry, key
from nightforge.importers.split import hold_out, take_mark
from nightforge.importers.tables import CLASS_NAMES, INPUT_NAMES, LABEL_NAMES
from nightforge.suite import Suite

Example = Mapping[str, Any]
_EXPECTED_NAMES = (*LABEL_NAMES, "gold", "reference", "ground_truth", "solution")
_BOOKKEEPING = ("id", "held_out", "split")
_LABEL_WORDS = 8
_PLAIN = (str, int, float, list, tuple, dict)


def as_text(value: Any) -> str:
    """A string as it is, data as JSON, and any other object as `str` has it."""
    data = value if isinstance(value, str) else to_jsonable_python(value, fallback=str, bytes_mode="base64")
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


class Examples:
    """Examples with whatever keys the caller has: which hold the input, which the answer, and which are held out."""

    def __init__(
        self,
        examples: Iterable[Example],
        held_out: float | Iterable[Example],
        input_key: str | None,
        expected_key: str | None,
    ) -> None:
        self.rows = _rows(examples, "examples")
        self._listed_from, self._share = len(self.rows), 0.0
        if isinstance(held_out, Iterable):
            self.rows += _rows(held_out, "held_out")
        elif isinstance(held_out, int | float) and 0 <= held_out < 1:
            self._share = held_out
        else:
            raise BadInput(f"held_out must be a share from 0 to below 1, or a list of examples, got {held_out!r}")
        self.keys = list(dict.fromkeys(name for row in self.rows for name in row))
        for option, name in ("input_key", input_key), ("expected_key", expected_key):
            if name is not None and name not in self.keys:
                raise BadInput(f"{option}: no example has the key {name!r}. They have: {_listed(self.keys)}")
        free = [name for name in self.keys if key(str(name)) not in _BOOKKEEPING and name != input_key]
        inputs = [input_key] if input_key else _named([name for name in free if name != expected_key], INPUT_NAMES)
        others = [name for name in free if name not in inputs]
        named = _named(others, _EXPECTED_NAMES) or _named(others, CLASS_NAMES)
        answers = [expected_key] if expected_key else named or (others if inputs else [])
        self.expected_key = answers[0] if len(answers) == 1 else None
        self.input_keys = [input_key] if input_key else [name for name in free if name not in answers]
        if not self.input_keys:
            raise BadInput(f"examples: no key holds an input. They have: {_listed(self.keys)}. Set input_key.")
        self._answers = answers
        self.is_unclear = not self.expected_key and (len(answers) > 1 or len(self.input_keys) > 1)
        """Whether a key may hold the right answer, with no way to tell which."""
        self.notes: list[str] = []
        if self.is_unclear or len(self.input_keys) > 1 or not (input_key or inputs) or not (expected_key or named):
            answer = repr(self.expected_key) if self.expected_key else "no key"
            reading = f"The input is taken from {_listed(self.input_keys)}, and the expected answer from {answer}."
            self.notes += [f"{reading} Set input_key and expected_key if that is wrong."] * (len(self.keys) > 1)

    def require_clear(self, reason: str) -> None:
        raise BadInput(
            f"examples: it is not clear which of {_listed(self.keys)} holds the expected answer, and {reason}. "
            "Set expected_key and input_key."
        )

    def expected(self, row: Example) -> Any:
        return row.get(self.expected_key) if self.expected_key else None

    def suite(self, metric: Metric, objective: str | Callable[..., Any] | None) -> Suite:
        """Each case's id is its example's index in `rows`."""
        answers = ["" if (answer := self.expected(row)) is None else as_text(answer) for row in self.rows]
        are_labels = 2 * len(set(answers)) <= len(answers) and all(len(a.split()) <= _LABEL_WORDS for a in answers)
        draft = Draft("examples", [self._entry(n, answer, are_labels) for n, answer in enumerate(answers)])
        hold_out(draft, Choices(share=self._share))
        document = {"evals": draft.cases, "assertions": [{"type": "python", "value": "True"}]}
        suite = Suite.of(Path("examples"), document | {"objective": None if callable(objective) else objective})

        def with_metric(case: Case) -> Case:
            """The variables are added after reading, so that an input is not taken for a template."""
            text = "The metric gives full marks"
            text += f' where "{case.expected_output}" is expected' if are_labels and case.expected_output else ""
            row = self.rows[int(case.id)]
            plain = {str(k): v for k, v in row.items() if k not in self._answers and isinstance(v, _PLAIN)}
            assertion = replace(case.assertions[0], text=text, check="", metric=metric)
            return replace(case, assertions=(assertion,), variables=json.loads(as_text(plain)))

        if callable(objective):
            name = getattr(objective, "__name__", "objective")
            suite = replace(suite, objective=Objective(name, objective, f"The objective `{name}`"))
        training, held_out = (tuple(map(with_metric, cases)) for cases in (suite.training, suite.held_out))
        return replace(suite, training=training, held_out=held_out)

    def _entry(self, number: int, answer: str, is_label: bool) -> Entry:
        row, place = self.rows[number], f"examples[{number}]"
        given = {name: as_text(row[name]) for name in self.input_keys if row.get(name) is not None}
        prompt = "\n".join(f"{name}: " * (len(self.input_keys) > 1) + text for name, text in given.items())
        if not prompt.strip():
            raise BadInput(f"{place} has nothing under {_listed(self.input_keys)}. Give it an input, or leave it out.")
        marks = {name: value for name, value in row.items() if value is not None}
        mark = {"held_out": True} if number >= self._listed_from else take_mark(marks, place)
        return {"id": number, "prompt": prompt, "expected_output": answer, "category": answer * is_label, **mark}


def _rows(examples: Iterable[Example], name: str) -> list[Example]:
    rows = list(islice(examples, MAX_CASES + 1)) if isinstance(examples, Iterable) else []
    if not 0 < len(rows) <= MAX_CASES:
        raise BadInput(f"{name} must be a list of 1 to {MAX_CASES:,} dicts.")
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise BadInput(
                f"{name}[{number}] must be a dict, got {type(row).__name__}. "
                'For a data frame, pass frame.to_dict("records").'
            )
    return rows


def _named(keys: list[str], usual: tuple[str, ...]) -> list[str]:
    return [name for name in keys if key(str(name)) in usual]


def _listed(keys: list[str]) -> str:
    return ", ".join(map(repr, keys[:30]))
