"""evals/suggested.json: cases that a model drafted. None is part of the suite until a person accepts it."""

import json
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from nightforge.errors import BadInput
from nightforge.files import read_json, read_text, shown, write_atomically
from nightforge.spec import layout
from nightforge.suite import MAX_BYTES, Suite
from nightforge.validation import invalid_as


class Suggestion(BaseModel):
    """A case as evals.json takes it. The owner may edit it, and add keys such as `held_out`."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    id: str
    created_by: str
    category: str
    prompt: str = Field(pattern=r"\S")
    assertions: list[Any] = Field(min_length=1)
    episodes: list[str]
    rejected: bool = False
    """Kept, so that the same episodes are not drafted again."""


class Suggestions:
    """An agent's file of drafted cases."""

    def __init__(self, agent_folder: Path) -> None:
        self.path, self._suite = agent_folder / "evals" / "suggested.json", agent_folder / "evals" / "evals.json"
        with invalid_as(BadInput, f"{shown(self.path)}, case"):
            written = read_json(self.path, MAX_BYTES) if self.path.exists() else []
            self.all = TypeAdapter(list[Suggestion]).validate_python(written)

    @property
    def waiting(self) -> list[Suggestion]:
        return [case for case in self.all if not case.rejected]

    def named(self, ids: Sequence[str]) -> list[Suggestion]:
        if unknown := set(ids) - {"all", *(case.id for case in self.all)}:
            raise BadInput(f"{shown(self.path)} has no case {min(unknown)}. Draft some: nightforge suggest")
        return [case for case in self.all if case.id in ids or ("all" in ids and not case.rejected)]

    def save(self) -> None:
        text = json.dumps([case.model_dump(exclude_defaults=True) for case in self.all], indent=2, ensure_ascii=False)
        write_atomically(self.path, f"{text}\n".encode())

    def accept(self, cases: Sequence[Suggestion]) -> None:
        """Move cases into evals.json, whose other bytes stay as they are. A repeat adds none twice."""
        suite = Suite.load(self._suite.parent.parent)
        present = {str(case.id) for case in (*suite.training, *suite.held_out)}
        if new := [case.model_dump(exclude={"rejected"}) for case in cases if case.id not in present]:
            text = _appended(read_text(self._suite, MAX_BYTES), new)
            try:
                Suite.of(self._suite, json.loads(text.encode()))
            except BadInput as error:
                raise BadInput(f"{error}\nNothing was accepted. Mend that case in {shown(self.path)}.") from None
            write_atomically(self._suite, text.encode())
        self.all = [case for case in self.all if case not in cases]
        self.save()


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
