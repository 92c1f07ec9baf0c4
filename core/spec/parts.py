"""A part: a prompt or tool description that lives in one of the user's own files, and is edited there."""

import os
import re
import textwrap
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.spec import layout
from nightforge.spec.data_strings import DataString
from nightforge.spec.promptfoo_templates import NumberedText
from nightforge.spec.source import change_prompt, read_prompt

PYTHON, DATA = (".py", ".pyw"), (".yaml", ".yml", ".json")
MARKDOWN = ".md"
_NAMED = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, (*PYTHON, *DATA, MARKDOWN)))})):(.+)", re.IGNORECASE)
_NUMBERED = re.compile(r"(.+):(#(?:content)?\d{1,6})")


@dataclass(frozen=True)
class Location:
    """A whole file, or the name of one string in a Python, YAML or JSON file, or in Markdown's front matter."""

    path: Path
    name: str = ""

    @classmethod
    def parse(cls, written: str, folder: Path) -> Location:
        file, name = (
            named.groups() if (named := _NUMBERED.fullmatch(written) or _NAMED.fullmatch(written)) else (written, "")
        )
        return cls((folder / file).resolve(), name)

    def written(self, folder: Path) -> str:
        """As `parse` reads it from this folder."""
        return Path(os.path.relpath(self.path, folder)).as_posix() + (self.name and f":{self.name}")

    def __str__(self) -> str:
        return shown(self.path) + (self.name and f":{self.name}")


class _String(Protocol):
    value: str

    def write(self, value: str) -> str: ...


class _WholeFile:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text, self.value = path, text, read_prompt(path, text)

    def write(self, value: str) -> str:
        return change_prompt(self._path, self._text, lambda _: value)


class _InFrontMatter:
    def __init__(self, text: str, name: str) -> None:
        if not (span := layout.front_matter(text)[0]):
            raise ValueError(f"there is no front matter to hold {name}")
        self._text, self._span, self._string = text, span, DataString(span.of(text), name, is_json=False)
        self.value = self._string.value

    def write(self, value: str) -> str:
        return self._span.swap(self._text, self._string.write(value))


class Part:
    """The text at a location, without the white space around it or the indentation that its reader removes."""

    def __init__(self, location: Location, file_text: str) -> None:
        self.location, self.is_docstring, self.fields, dedented = location, False, list[str](), False
        self._string: _String
        try:
            if not location.name:
                self._string = _WholeFile(location.path, file_text)
            elif _NUMBERED.fullmatch(str(location)):
                self._string = NumberedText(file_text, location.name)
            elif location.path.suffix.lower() == MARKDOWN:
                self._string = _InFrontMatter(file_text, location.name)
            elif location.path.suffix.lower() in DATA:
                self._string = DataString(file_text, location.name, location.path.suffix.lower() == ".json")
            else:
                from nightforge.spec.python_strings import PythonString  # LibCST is slow to import

                self._string = string = PythonString(file_text, location.name)
                (_, self.is_docstring, dedented), self.fields = string.literal, string.fields
        except ValueError as error:
            raise BadInput(f"{shown(location.path)}: {error}.") from None
        value = self._string.value
        self._span = layout.Span(start := len(value) - len(value.lstrip()), max(start, len(value.rstrip())))
        self._margin = _margin(value, file_text, self.is_docstring) if dedented else ""
        self.text = self._span.of(value).replace("\r\n", "\n").replace("\n" + self._margin, "\n")
        self.is_formatted = bool(location.name) and f"{location.name.rpartition('.')[2]}.format(" in file_text
        """Whether its own file is seen to call `str.format` on it."""

    def write(self, text: str) -> str:
        """The file's text with this part changed, and every other byte kept. Raises ValueError if it cannot be."""
        value = self._string.value
        # Lines that stay keep their own ends and indentation.
        ending = layout.newline(value)[:-1]
        written = (self._span.of(value) + ending).split("\n")
        kept = dict(zip(self.text.split("\n")[1:], written[1:], strict=True))
        first, *rest = text.split("\n")
        lines = [first + ending, *(kept.get(line, (line and self._margin + line) + ending) for line in rest)]
        return self._string.write(self._span.swap(value, "\n".join(lines).removesuffix("\r")))


@lru_cache(maxsize=256)
def read_part(location: Location, file_text: str) -> Part:
    return Part(location, file_text)


def _margin(value: str, file_text: str, is_docstring: bool) -> str:
    """The indentation of the lines after the first. A docstring of one line has that of its opening quotes."""
    rest = value.partition("\n")[2]
    for line, dedented in zip(rest.split("\n"), textwrap.dedent(rest).split("\n"), strict=True):
        if line.strip():
            return line.removesuffix(dedented)
    opening = re.search(rf"^([ \t]+)\w?[\"']+{re.escape(value[:20])}", file_text, re.MULTILINE)
    return opening[1] if opening and is_docstring else ""
