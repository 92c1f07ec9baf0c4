"""AGENT_VERSE.md: which agent calls which, and a table of their scores."""

import re
import textwrap
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

from nightforge.errors import BadInput
from nightforge.files import read_text, shown
from nightforge.spec import layout
from nightforge.validation import load_yaml

BY_CAPABILITY = "capability:"
MAX_DEPTH = 3
"""How many times a request may be passed from one agent to another."""
_ARROW = re.compile(r"-->|->|\u2192|[\u2013\u2014]>")
_NAME = re.compile(r"[`*\s]*([\w.-]+)[`*\s]*(?:\[[^\]]*\])?[;\s]*")
_YAML_LIST = re.compile(
    r"^([ \t]*)- +\{? *\"?(?:id|depends_on)\"? *:.*(?:\n(?:\1[ \t-].*|[ \t\r]*$))*", re.MULTILINE | re.IGNORECASE
)
_CELL_EDGE = re.compile(r"(?<!\\)\|")


class Verse:
    """A parsed AGENT_VERSE.md: which agent calls which."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        plain = layout.blank_comments(text.removeprefix("\ufeff"))
        self._edges = [*self._arrows(plain), *self._yaml(plain)]
        self.listed = {agent_id for _, agent_id, _ in self._rows()}
        self.edges = list(dict.fromkeys((caller, callee) for _, caller, callee in self._edges))
        self.named = {agent_id for _, *pair in self._edges for agent_id in pair}

    @classmethod
    def find(cls, agents_root: Path, project_root: Path) -> Verse:
        """The nearest one from the agents' folder up to the project's root; without any, no agent calls another."""
        folders = [folder for folder in (agents_root, *agents_root.parents) if folder.is_relative_to(project_root)]
        path = next((path for folder in folders if (path := folder / "AGENT_VERSE.md").is_file()), None)
        return cls(path.resolve(), read_text(path)) if path else cls(project_root / "AGENT_VERSE.md", "")

    def callees(self, agents: Collection[str]) -> dict[str, set[str]]:
        """Whom each of these agents calls, directly or through others, with callees listed before their callers."""
        direct: dict[str, set[str]] = {agent: set() for agent in agents}
        for line, caller, callee in self._edges:
            if unknown := sorted({caller, callee} - {*agents, *self.listed}):
                raise BadInput(
                    f"{shown(self.path)}, line {line}: no agent has the id {unknown[0]}. "
                    "Correct it, or list it in the table if it lives elsewhere."
                )
            direct.setdefault(caller, set()).add(callee)
        try:
            order = list(TopologicalSorter(direct).static_order())
        except CycleError as error:
            cycle = " --> ".join(reversed(error.args[1]))
            raise BadInput(f"{shown(self.path)}: the agents call each other in a cycle: {cycle}. Break it.") from None
        reach: dict[str, set[str]] = {}
        for agent in order:
            reach[agent] = {far for callee in direct.get(agent, ()) for far in (callee, *reach[callee])}
        return {agent: reach[agent] & set(agents) for agent in order if agent in agents}

    def with_scores(self, scores: Mapping[str, float]) -> str:
        """The text with these agents' score cells rewritten, and nothing else."""
        lines = self.text.split("\n")
        for number, agent_id, column in self._rows():
            cells = _CELL_EDGE.split(lines[number])
            if agent_id in scores and column is not None and column < len(cells):
                end = "\r" * cells[column].endswith("\r")
                cells[column] = f" {scores[agent_id]:.1f} ".ljust(len(cells[column]) - len(end)) + end
                lines[number] = "|".join(cells)
        return "\n".join(lines)

    def _rows(self) -> Iterator[tuple[int, str, int | None]]:
        """Each table row's line, agent id and score column."""
        head: list[str] = []
        for number, line in enumerate(self.text.removeprefix("\ufeff").split("\n")):
            cells = [cell.strip("`* \t\r\u00a0") for cell in _CELL_EDGE.split(line)]
            names = [cell.lower().replace(" ", "_") for cell in cells]
            if len(cells) < 2 or "agent_id" in names:
                head = names if len(cells) > 1 else []
            elif head and len(cells) > (at := head.index("agent_id")) and cells[at].strip(":-"):
                yield number, cells[at], next((n for n, name in enumerate(head) if name.endswith("score")), None)

    def _arrows(self, text: str) -> Iterator[tuple[int, str, str]]:
        """A line of names and arrows. Prose that happens to hold an arrow is passed over, unless it starts like one."""
        for number, line in enumerate(text.split("\n"), 1):
            parts = _ARROW.split(re.sub(r"^\s*[-*+] ", "", line.partition("#")[0]))
            names = [name[1] for part in parts if (name := _NAME.fullmatch(part))]
            if len(parts) > 1 and len(names) == len(parts):
                yield from ((number, caller, callee) for caller, callee in pairwise(names))
            elif len(parts) > 1 and _NAME.fullmatch(parts[0]):
                raise BadInput(
                    f"{shown(self.path)}, line {number}: write one `caller --> callee`, with any note after a #."
                )

    def _yaml(self, text: str) -> Iterator[tuple[int, str, str]]:
        for block in _YAML_LIST.finditer(text):
            line = layout.Span(*block.span()).line(text)
            listing = re.sub(r"(?m)^---\s*$", "", textwrap.dedent(block[0].replace("\r", "")))
            for entry in load_yaml(listing, shown(self.path), line):
                fields = {str(key).lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
                if "id" not in fields:
                    raise BadInput(f"{shown(self.path)}, line {line}: each entry of the list needs an `id`.")
                callees = fields.get("depends_on") or []
                for callee in callees if isinstance(callees, list) else str(callees).split(","):
                    yield line, str(fields["id"]), str(callee).strip()
