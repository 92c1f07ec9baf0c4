"""evals/suggested.json: cases that a model drafted. None is part of the suite until a person accepts it."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from nightforge.cases import Case
from nightforge.errors import BadInput
from nightforge.files import read_json, read_text, shown, write_atomically
from nightforge.spec import layout
from nightforge.suite import MAX_BYTES, Suite
from nightforge.text import gist
from nightforge.validation import invalid_as

REGRESSION = "regression"
"""The category of a case that keeps a good answer good."""


class Origin(BaseModel):
    """The trace behind a draft, for the reviewer. Only its id goes into the suite."""

    id: str
    rating: str | None = None
    answer: str = ""
    feedback: str = ""


class Suggestion(BaseModel):
    """A case as evals.json takes it. The owner may edit it, and add other keys of a case."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    id: str
    created_by: str
    category: str
    turns: list[Any] = []
    prompt: str = Field(pattern=r"\S")
    vars: dict[str, Any] = {}
    expected_output: Any = ""
    assertions: list[Any] = Field(min_length=1)
    held_out: bool = False
    episodes: list[str] = []
    trace: Origin | None = None
    rejected: bool = False
    """Kept, so that the same episodes or traces are not drafted again."""

    @property
    def request(self) -> str:
        turns = (turn.get("content", "") if isinstance(turn, dict) else turn for turn in self.turns)
        return request_key(self.prompt, turns, self.vars)

    @property
    def as_case(self) -> dict[str, Any]:
        case = self.model_dump(exclude={"rejected", "trace"}, exclude_defaults=True)
        return case | ({"trace": self.trace.id} if self.trace else {})


def request_key(prompt: str, turns: Iterable[object], variables: Mapping[str, object]) -> str:
    """Equal for requests that differ only in letter case, spacing or punctuation."""
    return gist("\n".join(map(str, [*turns, prompt, *variables.values()])))


class Suggestions:
    """An agent's file of drafted cases."""

    def __init__(self, agent_folder: Path) -> None:
        self._folder = agent_folder
        self.path, self.suite_path = agent_folder / "evals" / "suggested.json", agent_folder / "evals" / "evals.json"
        with invalid_as(BadInput, f"{shown(self.path)}, case"):
            written = read_json(self.path, MAX_BYTES) if self.path.exists() else []
            self.all = TypeAdapter(list[Suggestion]).validate_python(written)

    @property
    def waiting(self) -> list[Suggestion]:
        return [case for case in self.all if not case.rejected]

    @property
    def has_suite(self) -> bool:
        return self.suite_path.exists()

    def requests(self) -> set[str]:
        """Those that have a draft or a case already."""
        cases = (request_key(case.prompt, (turn.text for turn in case.turns), case.variables) for case in self._cases())
        return {*cases, *(case.request for case in self.all)}

    def named(self, ids: Sequence[str]) -> list[Suggestion]:
        if unknown := set(ids) - {"all", *(case.id for case in self.all)}:
            raise BadInput(f"{shown(self.path)} has no case {min(unknown)}. Draft some: nightforge suggest")
        return [case for case in self.all if case.id in ids or ("all" in ids and not case.rejected)]

    def save(self) -> None:
        if self.all:
            write_atomically(self.path, _json([case.model_dump(exclude_defaults=True) for case in self.all]).encode())
        else:
            self.path.unlink(missing_ok=True)

    def accept(self, cases: Sequence[Suggestion]) -> None:
        """Move cases into evals.json, whose other bytes stay as they are. A repeat adds none twice."""
        present = {str(case.id) for case in self._cases()}
        if new := [case.as_case for case in cases if case.id not in present]:
            text = _appended(read_text(self.suite_path, MAX_BYTES), new) if self.has_suite else _json({"evals": new})
            try:
                Suite.of(self.suite_path, json.loads(text.encode()))
            except BadInput as error:
                raise BadInput(f"{error}\nNothing was accepted. Mend that case in {shown(self.path)}.") from None
            write_atomically(self.suite_path, text.encode())
        moved = {case.id for case in cases}
        self.all = [case for case in self.all if case.id not in moved]
        self.save()

    def _cases(self) -> tuple[Case, ...]:
        suite = Suite.load(self._folder) if self.has_suite else None
        return (*suite.training, *suite.held_out) if suite else ()


def _json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def _appended(text: str, cases: Sequence[dict[str, Any]]) -> str:
    """The suite's text with more cases at the end of its `evals`."""
    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"[\s:,]*")
    key, end = "", text.index("{") + 1
    while key.strip().lower() != "evals":
        key, end = decode(text, end + len(gap.match(text, end)[0]))  # type: ignore[index]
        start = end + len(gap.match(text, end)[0])  # type: ignore[index]
        _, end = decode(text, start)
    indent = re.match(r"\s*", text[start + 1 :])[0].rpartition("\n")[2]  # type: ignore[index]
    added = "".join(",\n" + textwrap.indent(json.dumps(case, indent=2), indent) for case in cases)
    last = len(text[: end - 1].rstrip())
    return text[:last] + added.replace("\n", layout.newline(text)) + text[last:]
