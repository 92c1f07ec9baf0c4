"""evals.json: the cases and assertions that people wrote. The loop only ever reads it."""

from __future__ import annotations

import difflib
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, digest, not_utf8, read_bytes, shown
from nightforge.grading import checks
from nightforge.grading.counts import read_count
from nightforge.validation import explain

MAX_BYTES = 100 * MEGABYTE
JUDGED = ("binary", "semantic", "numeric")
M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Assertion:
    id: str
    text: str
    weight: float
    guard: bool
    negate: bool
    test: checks.Test | None
    """None when a model has to judge it."""
    check: str
    """The code check in one line, or "" when there is none with a value."""
    grader_model: str | None

    @property
    def statement(self) -> str:
        """What a passing output does."""
        return f"NOT: {self.text}" if self.negate and not self.check else self.text

    @property
    def wording(self) -> str:
        return " ".join(self.statement.casefold().split()).rstrip(".")


@dataclass(frozen=True)
class Case:
    id: int | str
    key: str
    """Made from the prompt, so that it survives reordering and renumbering."""
    prompt: str
    expected_output: str
    held_out: bool
    assertions: tuple[Assertion, ...]

    @property
    def weight(self) -> float:
        return sum(assertion.weight for assertion in self.assertions)


@dataclass(frozen=True)
class Suite:
    path: Path
    digest: str
    grader_model: str | None
    training: tuple[Case, ...]
    held_out: tuple[Case, ...]

    @classmethod
    def load(cls, folder: Path) -> Suite:
        path = folder / "evals" / "evals.json"
        where, document = shown(path), _read_json(path)
        written = _valid(_WrittenSuite, document, where)
        cases = _Reader(path).cases(written.evals)
        training, held_out = (tuple(case for case in cases if case.held_out == held) for held in (False, True))
        return cls(path, digest(document), written.grader_model, training, held_out)


class _Written(BaseModel):
    """Keys may be in any letter case, and null means absent."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        tidy = {re.sub("[ -]", "_", key.strip().lower()): value for key, value in values.items() if value is not None}
        for key in tidy.keys() - cls.model_fields.keys():
            # A misspelt flag would silently leak a held-out case or switch a guard off.
            flags = [name for name in ("held_out", "guard", "negate", "weight") if name in cls.model_fields]
            if meant := difflib.get_close_matches(key, flags, 1, cutoff=0.8):
                raise ValueError(f"there is no key {key!r}. Did you mean {meant[0]!r}?")
        return tidy


class _WrittenAssertion(_Written):
    id: str | None = None
    text: str = ""
    type: str = "binary"
    value: Any = None
    weight: float = Field(1.0, gt=0)
    negate: bool = False
    guard: bool = False
    grader_model: str | None = None


class _WrittenCase(_Written):
    id: int | str | None = None
    prompt: str = Field(pattern=r"\S")
    expected_output: Any = ""
    held_out: bool = False
    assertions: list[Any] = []


class _WrittenSuite(_Written):
    evals: list[Any] = Field(min_length=1)
    grader_model: str | None = None


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._where = path, shown(path)
        self._prompts: Counter[str] = Counter()
        self._case_ids: set[str] = set()
        self._assertion_ids: set[str] = set()

    def cases(self, entries: list[Any]) -> list[Case]:
        written = [_valid(_WrittenCase, entry, self._place(entry, n)) for n, entry in enumerate(entries, 1)]
        for case in written:
            if case.id is not None and str(case.id) in self._case_ids:
                raise BadInput(f"{self._where}: two cases have the id {case.id}. Give each its own.")
            self._case_ids.add(str(case.id))
        return [self._case(case, n) for n, case in enumerate(written, 1)]

    def _place(self, entry: Any, number: int) -> str:
        return f"{self._where}, case {entry.get('id', number) if isinstance(entry, dict) else number}"

    def _case(self, case: _WrittenCase, number: int) -> Case:
        name = case.id if case.id is not None else f"case-{number}" if str(number) in self._case_ids else number
        where = f"{self._where}, case {name}"
        expected = case.expected_output if isinstance(case.expected_output, str) else json.dumps(case.expected_output)
        if not case.assertions and not expected:
            raise BadInput(f"{where}: nothing to check. Add `assertions` or an `expected_output`.")
        entries = case.assertions or ["The output agrees with the expected output"]
        assertions = tuple(self._assertion(e, name, n, expected, where) for n, e in enumerate(entries, 1))
        self._prompts[case.prompt] += 1
        return Case(
            name, digest(case.prompt, self._prompts[case.prompt]), case.prompt, expected, case.held_out, assertions
        )

    def _assertion(self, entry: Any, case: int | str, number: int, expected: str, where: str) -> Assertion:
        where = f"{where}, assertion {number}"
        written = _valid(_WrittenAssertion, {"text": entry} if isinstance(entry, str) else entry, where)
        kind, text = re.sub("[ -]", "_", written.type.strip().lower()) or "binary", written.text.strip()
        test: checks.Test | None = None
        check = ""
        if kind in checks.TYPES:
            value = expected if written.value is None and kind in ("equals", "iequals") else written.value
            try:
                test = checks.build(kind, value, self._path.parent)
            except ValueError as error:
                raise BadInput(f"{where}: {kind} {error}") from None
            check = checks.describe(kind, value, written.negate)
        elif kind not in JUDGED:
            raise BadInput(f"{where}: type must be one of {', '.join((*JUDGED, *checks.TYPES))}, got {written.type!r}")
        elif not text:
            raise BadInput(f"{where}: give it a `text` to judge, or a `type` and `value` to check.")
        elif kind == "numeric":
            test = read_count(text)
        name = written.id or f"a{case}_{number}"
        while name in self._assertion_ids:  # ids that restart in each case
            name = f"{case}.{name}"
        self._assertion_ids.add(name)
        return Assertion(
            name, text or check, written.weight, written.guard, written.negate, test, check, written.grader_model
        )


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path, MAX_BYTES))
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{shown(path)}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "JSON takes straight double quotes, and no comments or trailing commas."
        ) from None
    except (RecursionError, ValueError):
        raise BadInput(f"{shown(path)}: nested too deeply, or a number is too long. Simplify it.") from None


def _valid(model: type[M], values: Any, where: str) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise BadInput(f"{where}: {explain(error)}") from None
