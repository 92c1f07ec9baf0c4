"""Where a promptfoo prompt stands in its file, and what can be known of a Nunjucks template without running it."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nightforge.spec.data_strings import JSON_STRING
from nightforge.spec.layout import Span

FILE = "file://"
JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
CODE = (".py", *JAVASCRIPT)
IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
NO_INPUT = "(no input)"
"""Shown as the prompt of a case that has no variables."""
SETTINGS = {"transformvars": "_transform", "prefix": "_prefix", "suffix": "_suffix"}
"""The options of a test that its case keeps among its variables."""
TAG = re.compile(r"\{%[^%]*%\}|\{\{[^{}]*\}\}")
_MARK = re.compile(r"\{[{%#]|#\}")
_NAME = re.compile(r"\{\{ *([A-Za-z_]\w*) *\}\}")
_SEPARATOR = re.compile(r"^[ \t]*---[ \t]*\r?$", re.MULTILINE)
_CONTENT = re.compile(rf'"content"\s*:\s*({JSON_STRING.pattern})')


def named_file(reference: str, folder: Path) -> tuple[Path, str]:
    """The file of `file://a.py:name`, and the name if there is one."""
    written = reference.removeprefix(FILE).replace("\\", "/")
    named = re.fullmatch(r"(.+?\.\w+):([^/]+)", written)
    file, name = named.groups() if named else (written, "")
    return (folder / file).resolve(), name


def is_code(reference: str) -> bool:
    return named_file(reference, Path())[0].suffix.lower() in CODE


def is_template(text: str) -> bool:
    return bool(_MARK.search(text))


def plainly_filled(template: str, variables: Mapping[str, Any]) -> str | None:
    """A template whose only tags are names of texts or whole numbers. None for any other, which needs Nunjucks."""
    if is_template(_NAME.sub("", template)):
        return None
    if any(type(variables.get(name, "")) not in (str, int) for name in _NAME.findall(template)):
        return None
    return _NAME.sub(lambda found: str(variables.get(found[1], "")), template)


def names_in(template: str) -> set[str]:
    """Every word inside a tag, and so every variable that the template may use."""
    return {name for tag in TAG.findall(template) for name in re.findall(r"\w+", tag)}


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """A JSON value with each of its texts changed."""
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def as_text(value: Any) -> str:
    """A text as it is, and any other value as JavaScript's JSON.stringify writes it."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def parsed(text: str) -> Any:
    """The value of a text that is JSON. Any other text is returned as it is."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def blocks(text: str) -> list[Span]:
    """The prompts of a .txt file, which stand between lines of `---`."""
    edges = [0, *(edge for found in _SEPARATOR.finditer(text) for edge in found.span()), len(text)]
    return [span for span in map(Span, edges[::2], edges[1::2], strict=True) if span.of(text).strip()]


def contents(text: str) -> list[Span]:
    """The quoted text of each message in a JSON chat, which may have template tags between its messages."""
    return [Span(*found.span(1)) for found in _CONTENT.finditer(text)]


class NumberedText:
    """The text at `#2`, one of a file's `blocks`, or at `#content2`, one of its `contents`."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self._quoted = text, name.startswith("#content")
        self._find = contents if self._quoted else blocks
        spans, number = self._find(text), int(name.removeprefix("#").removeprefix("content"))
        if not 1 <= number <= len(spans):
            raise ValueError(f"there is no text at {name}: the file has {len(spans)}. Mend the number")
        self._span = spans[number - 1]
        self.value: str = json.loads(self._span.of(text), strict=False) if self._quoted else self._span.of(text)

    def write(self, value: str) -> str:
        changed = self._span.swap(self._text, json.dumps(value, ensure_ascii=False) if self._quoted else value)
        if len(self._find(changed)) != len(self._find(self._text)):
            raise ValueError("the new text would split the prompt in two")
        return changed


def broken_template(path: Path, old: str, new: str) -> str | None:
    """Why promptfoo would not read an edited text as it read the old one, if it would not."""
    if changed := {*TAG.findall(old)} ^ {*TAG.findall(new)}:
        return f"it drops or invents the template tag {min(changed)}"
    if is_template(TAG.sub("", new)) and not is_template(TAG.sub("", old)):
        return "it holds {{, {% or {#, which would start a template tag"
    if path.suffix.lower() == ".txt" and len(blocks(new)) != len(blocks(old)):
        return "it holds a line of ---, which would split the prompt in two"
    if isinstance(parsed(old), list) and not isinstance(parsed(new), list):
        return "the prompt would no longer be a JSON list of messages"
    return None
