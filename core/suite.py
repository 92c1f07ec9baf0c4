"""evals.json: the cases and assertions that people wrote. The loop only ever reads it."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from nightforge.cases import Assertion, Case
from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, digest, read_bytes, read_json, shown
from nightforge.grading import answers, checks, fields, probes
from nightforge.grading.classes import LabelSet
from nightforge.grading.counts import read_count
from nightforge.grading.extract import Extractor
from nightforge.grading.metrics import Metric
from nightforge.grading.objective import MACRO_F1, Objective
from nightforge.grading.promptfoo import PromptfooCheck
from nightforge.grading.weights import reweighted
from nightforge.models import Message
from nightforge.templates import fill
from nightforge.text import gist
from nightforge.validation import explain

MAX_BYTES = 100 * MEGABYTE
UNREADABLE_EVALS = "The agent's evals cannot be read. For the reason, run: nightforge doctor"
"""For pages, since the reason itself may quote a held-out case."""
HELD_OUT_FILE = "held-out.json"
"""Beside an evals.json that other tools own: the prompts of its held-out cases."""
JUDGED = ("binary", "semantic", "numeric", "rubric")
CODE = (*checks.TYPES, *answers.TYPES, "fields", "python", "promptfoo", *probes.TYPES)
AGREES = "The output agrees with the expected output"
_UNSPOKEN = answers.STATEMENTS | {"fields": fields.STATEMENT}
"""The checks whose value is one case's own answer, and what is said in its place."""
LONGEST_LABEL = 100
"""In characters. A longer expected output is no class."""


@dataclass(frozen=True)
class Suite:
    """An agent's eval cases, split into training and held-out ones."""

    path: Path
    digest: str
    grader_model: str | None
    embedding_model: str | None
    training: tuple[Case, ...]
    held_out: tuple[Case, ...]
    imported_from: tuple[Path, ...] = ()
    """The files that `init` took the cases from. They hold the answers."""
    objective: Objective | None = None
    """None for the weighted mean."""
    promptfoo_file: Path = Path()
    """The code of `promptfoo` assertions runs in this file's folder."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """Those that all cases share."""

    @property
    def objective_name(self) -> str:
        return self.objective.name if self.objective else "mean"

    @cached_property
    def weighted(self) -> tuple[Case, ...]:
        """The training cases as the search and the proposer weigh them."""
        return reweighted(self.training, self.objective) if self.objective else self.training

    @cached_property
    def classifies(self) -> bool:
        """Whether each case expects one of some labels, so that a confusion table makes sense."""
        cases = self.training + self.held_out
        if self.objective_name == MACRO_F1 or all(
            any(a.check.split(" ")[0] == "label" for a in case.assertions) for case in cases
        ):
            return True
        labels = {case.right_answer for case in cases}
        matched = all(any(a.check.startswith(("equals ", "iequals ")) for a in case.assertions) for case in cases)
        return matched and "" not in labels and 1 < len(labels) <= len(cases) / 2

    @cached_property
    def copies(self) -> tuple[Case, ...]:
        """The held-out cases that repeat a training case, apart from letter case and punctuation."""
        seen = {case.gist for case in self.training} if self.held_out else set()
        return tuple(case for case in self.held_out if case.gist in seen)

    @cached_property
    def unseen(self) -> tuple[Case, ...]:
        """The held-out cases that the audit uses."""
        copies = {case.key for case in self.copies}
        return tuple(case for case in self.held_out if case.key not in copies)

    @classmethod
    def load(cls, folder: Path) -> Suite:
        path = folder / "evals" / "evals.json"
        if not path.exists() and (drafts := path.with_name("suggested.json")).exists():
            accept = f"nightforge suggest --agent {shown(folder)} --accept all"
            raise BadInput(f"No case has been accepted yet. Read the drafts in {shown(drafts)}, then: {accept}")
        if not path.exists():
            raise BadInput(
                f"{shown(path)} is missing. Write it, or import one: nightforge init {shown(folder)} --evals FILE"
            )
        suite, listed = cls.of(path, read_json(path, MAX_BYTES)), path.with_name(HELD_OUT_FILE)
        if not listed.exists():
            return suite
        if not isinstance(prompts := read_json(listed, MAX_BYTES), list) or not all(
            isinstance(p, str) for p in prompts
        ):
            raise BadInput(f"{shown(listed)}: expected a list of the prompts to hold out, each in double quotes.")
        return suite.holding_out(prompts)

    def holding_out(self, prompts: Sequence[str]) -> Suite:
        """With the cases that have one of these prompts held out too."""
        wanted = set(map(gist, prompts))
        moved = tuple(replace(case, held_out=True) for case in self.training if gist(case.prompt) in wanted)
        training = tuple(case for case in self.training if gist(case.prompt) not in wanted)
        return replace(
            self, digest=digest(self.digest, sorted(wanted)), training=training, held_out=self.held_out + moved
        )

    @classmethod
    def of(cls, path: Path, document: Any) -> Suite:
        written = _valid(_WrittenSuite, document, shown(path))
        cases = _Reader(path, written).cases()
        training, held_out = (tuple(case for case in cases if case.held_out == held) for held in (False, True))
        return cls(
            path,
            digest(document, [case.key for case in cases]),
            written.grader_model,
            written.embedding_model,
            training,
            held_out,
            tuple((path.parent.parent / name).resolve() for name in written.imported_from),
            Objective.load(written.objective, path, cases),
            path.parent.parent / written.promptfoo_file,
            written.vars,
        )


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
            flags = [
                name for name in ("held_out", "guard", "negate", "weight", "objective") if name in cls.model_fields
            ]
            if meant := difflib.get_close_matches(key, flags, 1, cutoff=0.8):
                raise ValueError(f"there is no key {key!r}. Did you mean {meant[0]!r}?")
        return tidy


def _panel(names: Any) -> Any:
    return ",".join(map(str, names)) if isinstance(names, list) else names


_Judges = Annotated[str | None, BeforeValidator(_panel)]


class _WrittenAssertion(_Written):
    id: str | None = None
    text: str = Field("", validation_alias=AliasChoices("text", "description", "name"))
    type: str = "binary"
    value: Any = None
    threshold: float | None = Field(None, ge=-1, le=1)
    weight: float = Field(1.0, gt=0)
    negate: bool = False
    guard: bool = False
    extract: Any = None
    grader_model: _Judges = None
    set: str = ""
    set_threshold: float | None = None


class _WrittenTurn(_Written):
    role: Literal["user", "assistant"]
    content: str


class _WrittenCase(_Written):
    id: int | str | None = None
    prompt: str | None = Field(None, pattern=r"\S")
    turns: list[Any] = []
    vars: dict[str, Any] = {}
    files: list[str] = []
    expected_output: Any = ""
    held_out: bool = False
    assertions: list[Any] = []
    expectations: list[Any] = []
    notes: Any = None
    metadata: Any = None


class _WrittenSuite(_Written):
    evals: list[Any] = Field(min_length=1)
    prompt: str | None = None
    vars: dict[str, Any] = {}
    assertions: list[Any] = []
    grader_model: _Judges = None
    embedding_model: str | None = None
    imported_from: list[str] = []
    promptfoo_file: str = "AGENT.md"
    extract: Any = None
    labels: list[str] = []
    objective: str | None = None


class _Reader:
    def __init__(self, path: Path, suite: _WrittenSuite) -> None:
        self._path, self._where, self._suite = path, shown(path), suite
        self._given: Counter[str] = Counter()
        self._case_ids: set[str] = set()
        self._labels = LabelSet(suite.labels)
        self._assertion_ids: set[str] = set()

    def cases(self) -> list[Case]:
        written = [_valid(_WrittenCase, entry, self._place(entry, n)) for n, entry in enumerate(self._suite.evals, 1)]
        for case in written:
            if case.id is not None and str(case.id) in self._case_ids:
                raise BadInput(f"{self._where}: two cases have the id {case.id}. Give each its own.")
            self._case_ids.add(str(case.id))
        cases = [self._case(case, n) for n, case in enumerate(written, 1)]
        if not self._labels.labels:
            self._labels.labels = {case.right_answer: None for case in cases if len(case.right_answer) <= LONGEST_LABEL}
        return cases

    def _place(self, entry: Any, number: int) -> str:
        return f"{self._where}, case {entry.get('id', number) if isinstance(entry, dict) else number}"

    def _case(self, case: _WrittenCase, number: int) -> Case:
        name = case.id if case.id is not None else f"case-{number}" if str(number) in self._case_ids else number
        where, variables = f"{self._where}, case {name}", self._suite.vars | case.vars
        *turns, prompt = self._conversation(case, variables, where)
        expected = case.expected_output if isinstance(case.expected_output, str) else json.dumps(case.expected_output)
        expected = fill(expected, variables)
        placed = [(entry, f"{where}, assertion {n}") for n, entry in enumerate(case.assertions + case.expectations, 1)]
        placed += [(entry, f"{where}, shared assertion {n}") for n, entry in enumerate(self._suite.assertions, 1)]
        if not placed and not expected:
            raise BadInput(f"{where}: nothing to check. Add `assertions` or an `expected_output`.")
        assertions = tuple(
            self._assertion(_valid(_WrittenAssertion, _filled(entry, variables), place), name, n, expected, place)
            for n, (entry, place) in enumerate(placed or [(AGREES, where)], 1)
        )
        files = tuple(self._file(file, where) for file in case.files)
        contents = [(file, sha256(read_bytes(path, MAX_BYTES)).hexdigest()) for file, path in files]
        given = digest(prompt.text, [(turn.role, turn.text) for turn in turns], variables, contents)
        self._given[given] += 1
        key = digest(given, self._given[given])
        made = Case(
            name, key, prompt.text, expected, case.held_out, assertions, tuple(turns), variables, files, self._labels
        )
        is_promptfoo = any(assertion.promptfoo for assertion in assertions)
        test = {"description": case.notes, "metadata": case.metadata or {}}
        return replace(made, promptfoo_test=test) if is_promptfoo else made

    def _conversation(self, case: _WrittenCase, variables: dict[str, Any], where: str) -> list[Message]:
        entries = [*case.turns, *filter(None, [case.prompt or self._suite.prompt])]
        turns = [
            _WrittenTurn.model_construct(role="user", content=entry)
            if isinstance(entry, str)
            else _valid(_WrittenTurn, entry, f"{where}, turn {n}")
            for n, entry in enumerate(entries, 1)
        ]
        if not turns or turns[-1].role != "user":
            raise BadInput(f"{where}: prompt is missing. Add it.")
        if not case.prompt and (
            unfilled := re.search(r"\{\{\s*[\w.]+\s*\}\}", fill(turns[-1].content, _blanked(variables)))
        ):
            raise BadInput(f"{where}: the prompt has {unfilled[0]}, but `vars` has no such name. Add it.")
        return [Message(turn.role, fill(turn.content, variables)) for turn in turns]

    def _file(self, written: str, where: str) -> tuple[str, Path]:
        """Under the agent's folder, or under evals/. One from elsewhere keeps its name, or its path from evals/."""
        name = written.replace("\\", "/")
        places = (folder / name for folder in (self._path.parent.parent, self._path.parent))
        if not (path := next((place for place in places if place.is_file()), None)):
            raise BadInput(f"{where}: there is no file {written}. Give its path from the agent's folder.")
        if ".." in Path(name).parts or Path(name).is_absolute():
            name = re.sub(r"^.*?((/evals/(?!.*\.\./).*)|/[^/]*)$", r"\1", name)[1:]
        return name, path.resolve()

    def _assertion(
        self, written: _WrittenAssertion, case: int | str, number: int, expected: str, where: str
    ) -> Assertion:
        kind, text = re.sub("[ -]", "_", written.type.strip().lower()) or "binary", written.text.strip()
        test: checks.Test | None = read_count(text) if kind == "numeric" else None
        probe, metric, promptfoo, check = None, None, None, ""
        try:
            extract = Extractor.of(self._suite.extract if written.extract is None else written.extract)
        except ValueError as error:
            raise BadInput(f"{self._where if written.extract is None else where}: extract {error}") from None
        if kind in CODE:
            value = expected if written.value is None and kind in ("equals", "iequals", "similar") else written.value
            try:
                if kind == "python":
                    metric = Metric.load(checks.as_text(value), self._path.parent, written.threshold)
                elif kind == "promptfoo":
                    promptfoo = PromptfooCheck.of(value, written.negate)
                elif kind in answers.TYPES:
                    value = answers.alternatives(expected) if value is None else value
                    test = answers.build(kind, value, self._labels)
                elif kind == "fields":
                    test = fields.FieldsCheck.of(expected if value is None else value)
                elif kind in checks.TYPES:
                    test = checks.build(kind, value)
                else:
                    probe = probes.build(kind, value, written.threshold)
            except ValueError as error:
                raise BadInput(f"{where}: {kind} {error}") from None
            check = checks.describe(kind, value, written.negate)
            written = written.model_copy(update={"negate": promptfoo.negate}) if promptfoo else written
            if promptfoo and promptfoo.judged:
                check, text = "", promptfoo.statement(promptfoo.value)
                kind = "binary" if written.threshold is None else "rubric"
            elif promptfoo:
                check = promptfoo.described
            elif statement := _UNSPOKEN.get(kind):
                check, text = "not " * written.negate + kind, text or "NOT: " * written.negate + statement
        elif kind not in JUDGED:
            kinds = ", ".join((*JUDGED, *CODE))
            raise BadInput(f"{where}: type must be one of {kinds}, got {written.type!r}")
        elif not text:
            raise BadInput(f"{where}: give it a `text` to judge, or a `type` and `value` to check.")
        name = written.id or f"a{case}_{number}"
        while name in self._assertion_ids:  # ids that restart in each case, or a shared assertion's
            name = f"{case}.{name}"
        self._assertion_ids.add(name)
        flags = written.weight, written.guard, written.negate
        in_set = None if written.set_threshold is None else (written.set, written.set_threshold)
        assertion = Assertion(
            name, text or check, *flags, test, probe, check, written.grader_model, metric, extract, promptfoo, in_set
        )
        return replace(assertion, rubric=True, threshold=written.threshold) if kind == "rubric" else assertion


def _filled(entry: Any, variables: dict[str, Any]) -> Any:
    """An assertion with its variables filled in. Code and commands are left alone: a variable must stay text."""
    entry = {"text": entry} if isinstance(entry, str) else entry
    if not variables or not isinstance(entry, dict):
        return entry
    kind = next((str(value).strip().lower() for key, value in entry.items() if key.lower() == "type"), "")

    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(within, value))
        return fill(value, variables, re.escape if kind == "regex" else str) if isinstance(value, str) else value

    return entry if kind in ("python", "command", "promptfoo") else within(entry)


def _blanked(variables: dict[str, Any]) -> dict[str, Any]:
    return {name: _blanked(value) if isinstance(value, dict) else "" for name, value in variables.items()}


def _valid[M: BaseModel](model: type[M], values: Any, where: str) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise BadInput(f"{where}: {explain(error)}") from None
