"""promptfoo's prompts: where each one stands, and which text of it a night can edit in place."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import read_text, shown
from nightforge.importers.draft import Draft, Entry, listed
from nightforge.importers.promptfoo_tests import matches
from nightforge.spec.data_strings import values_in
from nightforge.spec.parts import DATA, Location, read_part
from nightforge.spec.promptfoo_templates import CODE, FILE, blocks, contents, named_file
from nightforge.spec.source import read_chat
from nightforge.text import one_line

_PATH = re.compile(r"[^\s{}]+\.(txt|md|j2|jsonl?|csv|ya?ml|py|sh|[cm]?[jt]s)(:[\w.]+)?")
_ELSEWHERE = re.compile(r"exec:|(langfuse|portkey|helicone)://|\S+\.(sh|csv|jsonl)$")


@dataclass(frozen=True)
class Template:
    """One of a config's prompts."""

    location: Location
    text: str
    """As it is written. For a function, the text of its file."""
    label: str = ""
    config: Entry = field(default_factory=dict)
    is_inline: bool = False

    @property
    def is_function(self) -> bool:
        return self.location.path.suffix.lower() in CODE

    @property
    def name(self) -> str:
        return self.label or (one_line(self.text, 50) if self.is_inline else str(self.location))

    def included(self, folder: Path) -> list[Path]:
        """The files that its messages name with `file://`."""
        return [named_file(text, folder)[0] for text in self._strings.values() if text.startswith(FILE)]

    def tuned(self, folder: Path) -> Location | None:
        """The whole prompt, a chat's system message or else its longest, or a Python file's longest string."""
        path = self.location.path
        if self.is_function:
            return _longest_string(self.location, self.text) if path.suffix == ".py" and self.location.name else None
        if self.location.name:
            return self.location
        strings = self._strings
        if texts := {name: text for name, text in strings.items() if re.search(r"(^|\.)(content|text)$", name)}:
            system = (
                name for name in texts if strings.get(f"{name.partition('.')[0]}.role") in ("system", "developer")
            )
            name = next(system, None) or max(texts, key=lambda name: len(texts[name]))
            if texts[name].startswith(FILE):
                return Location(named_file(texts[name], folder)[0])
            return Location(path, "" if name == "0.content" and self._reads_whole else name)
        if self._reads_whole:
            return self.location
        return Location(path, "#content1" if contents(self.text) else "#1")

    @property
    def _strings(self) -> dict[str, str]:
        suffix = self.location.path.suffix.lower()
        with suppress(ValueError):
            if suffix in DATA and not self.is_inline:
                return {name: one.value for name, one in values_in(self.text, suffix == ".json").items()}
        return {}

    @property
    def _reads_whole(self) -> bool:
        """Whether the file can be a spec's `source`."""
        try:
            read_chat(self.location.path, self.text)
        except BadInput:
            return False
        return True


def read_templates(config: Entry, file: Path, draft: Draft) -> list[Template]:
    templates = []
    for place, raw, entry in _entries(config, file):
        if _ELSEWHERE.match(raw):
            draft.leave_out(f"the prompt {one_line(raw, 60)}: save it as text, YAML or JSON, or as a function")
            continue
        is_file = raw.startswith(FILE) or _PATH.fullmatch(raw)
        found = in_files(raw, file.parent) if is_file else [Template(Location(file, place), raw, is_inline=True)]
        templates += [
            replace(one, label=str(entry.get("label", "")), config=entry.get("config") or {}) for one in found
        ]
    return templates


def in_files(reference: str, folder: Path) -> Iterator[Template]:
    name = named_file(reference, folder)[1]
    for path in matches(reference, folder):
        text = read_text(path)
        if not text.strip():
            raise BadInput(f"{shown(path)}: the prompt is empty. Write one in it.")
        spans = blocks(text) if path.suffix.lower() == ".txt" else []
        if spans and spans[0].of(text) != text:
            yield from (Template(Location(path, f"#{n}"), span.of(text)) for n, span in enumerate(spans, 1))
        else:
            yield Template(Location(path, name), text)


def _entries(config: Entry, file: Path) -> Iterator[tuple[str, str, Entry]]:
    """Each prompt's place in the config, its text or file, and its other keys."""
    top = next((name for name in config if name.strip().lower() == "prompts"), "prompts")
    written: Any = config.get(top)
    if isinstance(written, dict):
        yield from ((top, raw, {"label": label}) for raw, label in written.items())
        return
    for number, entry in enumerate(listed(written)):
        place = f"{top}.{number}" if isinstance(written, list) else top
        name = "raw" if isinstance(entry, dict) and "raw" in entry else "id"
        if isinstance(entry, str):
            yield place, entry, {}
        elif isinstance(entry, dict) and isinstance(entry.get(name), str):
            yield f"{place}.{name}", entry[name], entry
        else:
            raise BadInput(f"{shown(file)}, prompt {number + 1}: expected text, a file, `raw` or `id`. Quote the text.")


def _longest_string(function: Location, text: str) -> Location | None:
    from nightforge.spec.python_strings import strings_in

    path = function.path
    try:
        names = [name for name, found in strings_in(text).items() if len(found) == 1 and not found[0].is_docstring]
    except ValueError as error:
        raise BadInput(f"{shown(path)}: {error}.") from None
    if function.name in names:
        raise BadInput(f"{function} is a string, where promptfoo needs a function. Name a function that returns it.")
    texts = {name: read_part(Location(path, name), text).text for name in names}
    longest = max(texts, key=lambda name: len(texts[name]), default=None)
    return Location(path, longest) if longest and len(texts[longest].split()) > 2 else None
