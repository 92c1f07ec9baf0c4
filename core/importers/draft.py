"""What every reader makes: a suite in the form of evals.json, and an account of how it got there."""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nightforge.errors import BadInput
from nightforge.spec.parts import Location

Entry = dict[str, Any]
Task = Literal["label", "number", "answer", "json", "text", "exact"]
MAX_CASES = 100_000


@dataclass(frozen=True)
class Choices:
    """What the user settles when a file does not."""

    inputs: tuple[str, ...] = ()
    label: str | None = None
    sheet: str | None = None
    share: float = 0.25
    seed: int = 0
    task: Task | None = None
    prompt: str | None = None
    """Which of a promptfoo config's prompts, by number or label."""
    provider: str | None = None
    prompt_at: Location | None = None
    """The one prompt that `--from` names."""
    keeps_prompt: bool = False
    """Whether the agent has prompts or an app of its own, so that none is taken from the evals."""


@dataclass(frozen=True)
class Prompt:
    """A system prompt found by an importer, and the file that it came from."""

    path: Path | None
    """None for a prompt with no file of its own."""
    text: str


@dataclass
class Draft:
    """A case has a `prompt`, or `vars` from which `bind` makes one. A `Path` in it is written relative to the agent."""

    where: str
    cases: list[Entry] = field(default_factory=list)
    shared: Entry = field(default_factory=dict)
    """The suite's keys other than `evals`."""
    prompt: Prompt | None = None
    """The prompt that the evals name, or stand beside."""
    part: Location | None = None
    """In place of `prompt`, when that is one text inside a file."""
    front: Entry = field(default_factory=dict)
    """Further keys of the front matter. A `Path` or `Location` in it is written relative to the agent."""
    compare: list[str] = field(default_factory=list)
    """Options of `nightforge compare` for the prompts and models that were not taken."""
    starter: str = "You are a helpful assistant."
    """The system prompt for a user who brings none."""
    model: tuple[str, str] | None = None
    """Provider and name."""
    model_config: Entry = field(default_factory=dict)
    origins: list[Path] = field(default_factory=list)
    """The files that the cases were read from."""
    inputs: tuple[str, ...] = ()
    """The columns that make the user's message, where the file shows that."""
    system_in_records: bool = False
    """Whether `prompt` is the system message of the cases' own conversations."""
    trigger_frame: str = ""
    """For cases that test a skill's description: the text that goes before it."""
    task: Task | None = None
    """What a table of right answers was found to hold."""
    notes: list[str] = field(default_factory=list)
    _left_out: dict[str, list[str]] = field(default_factory=dict)

    def add(self, case: Entry) -> None:
        if len(self.cases) == MAX_CASES:
            raise BadInput(f"{self.where} has more than the limit of {MAX_CASES:,} cases. Import a sample of them.")
        self.cases.append(case)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def leave_out(self, what: str, place: str = "") -> None:
        self._left_out.setdefault(what, []).append(place)

    @property
    def left_out(self) -> list[str]:
        """Each thing once, with the first places where it stood."""
        lines = []
        for what, all_places in self._left_out.items():
            places = list(filter(None, dict.fromkeys(all_places)))
            more = f" and {len(places) - 5:,} more" if len(places) > 5 else ""
            lines.append(f"{what} ({'; '.join(places[:5])}{more})" if places else what)
        return lines


def key(name: object) -> str:
    """A column's or key's name, whatever its letter case and spacing."""
    return re.sub(r"[\s-]+", "_", str(name).strip()).lower()


def folded(text: str) -> str:
    """Equal for texts that differ only in letter case, spacing or how their accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def keyed(entry: Entry) -> Entry:
    return {key(name): value for name, value in entry.items() if value is not None}


def listed(value: Any) -> list[Any]:
    """Most formats let one item stand for a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]
