"""String values of a YAML or JSON file, read and rewritten in place."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from nightforge.spec.layout import Span, changed_span, newline

JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_UNPRINTABLE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]")


class Scalar(NamedTuple):
    """A string value, where it is written, and its YAML style: a quote, `|`, `>`, or None when it is plain."""

    value: str
    span: Span
    style: str | None


class DataString:
    """The string at a path such as `agents.0.prompt` or `agents[0].prompt`."""

    def __init__(self, text: str, path: str, is_json: bool) -> None:
        self._text, self._is_json, self._all = text, is_json, values_in(text, is_json)
        self._path = path if path in self._all else re.sub(r"\[(\d+)\]", r".\1", path).lstrip(".")
        if self._path not in self._all:
            raise ValueError(f"there is no text at {path}. There is at: {', '.join([*self._all][:30]) or 'no path'}")
        self._scalar = self._all[self._path]
        self.value = self._scalar.value

    def write(self, value: str) -> str:
        """The file's text with this value, in the first spelling that reads back as it and changes no other."""
        span = self._scalar.span
        wanted = {path: value if one.span == span else one.value for path, one in self._all.items()}
        for written in self._spellings(value):
            with suppress(ValueError):
                text = span.swap(self._text, written)
                if {path: one.value for path, one in values_in(text, self._is_json).items()} == wanted:
                    return text
        raise ValueError(f"the new text cannot stand at {self._path}")

    def _spellings(self, value: str) -> Iterator[str]:
        written, style, comment = self._scalar.span.of(self._text), self._scalar.style, ""
        if style in ("|", ">") and "\n" in written:
            header = re.split(r"\r?\n", written)[0]
            comment = header.lstrip("|>+-0123456789")
            yield from () if _UNPRINTABLE.search(value) else self._blocks(value, written, header)
        elif style == "'" and value.isprintable():
            yield "'" + value.replace("'", "''") + "'"
        elif style is None and re.fullmatch(r"[^\W\d]\S* .*", value) and value.isprintable():
            yield value  # several words, which no version of YAML takes for a number or a boolean
        yield quoted(value, ascii_only=self._is_json and "\\u" in written) + comment

    def _blocks(self, value: str, written: str, header: str) -> Iterator[str]:
        """First with the lines that did not change as they are wrapped, then written anew."""
        first, said = (next(filter(str.strip, text.split("\n")), "") for text in (written[len(header) :], self.value))
        indent = " " * (len(first) - len(first.lstrip(" ")) - len(said) + len(said.lstrip(" ")))

        def encode(text: str) -> str:
            text = re.sub(r"\n+", "\\g<0>\n", text) if self._scalar.style == ">" else text
            return re.sub(r"\n(?!\n)", "\n" + indent, text).replace("\n", newline(self._text))

        old, new = self.value.rstrip("\n"), value.rstrip("\n")
        changed = changed_span(old, new)
        middle = encode(new[changed.start : len(new) - len(old) + changed.end])
        if changed.start == len(old):
            yield written + middle
        for found in re.finditer(r"\s+".join(map(re.escape, re.split(r"\s+", changed.of(old)))) or "$^", written):
            yield Span(*found.span()).swap(written, middle)
            break
        yield header + newline(self._text) + indent + encode(new)


def quoted(value: str, ascii_only: bool = False) -> str:
    """In double quotes, as both JSON and YAML read them."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=ascii_only))


@lru_cache(maxsize=64)
def values_in(text: str, is_json: bool) -> dict[str, Scalar]:
    """Every string value, by its dotted path."""
    try:
        if is_json:
            loaded = json.loads(text.removeprefix("\ufeff"), object_pairs_hook=tuple)
            return dict(_json_values(loaded, (), JSON_STRING.finditer(text)))
        return dict(_yaml_values(YAML(typ="safe", pure=True).compose(text), (), text, set()))
    except (YAMLError, ValueError, RecursionError) as error:
        problem = " ".join(str(error).split())[:200]
        raise ValueError(f"not valid {'JSON' if is_json else 'YAML'} ({problem}). Mend it") from None


def _json_values(value: Any, path: tuple[str, ...], strings: Iterator[re.Match[str]]) -> Iterator[tuple[str, Scalar]]:
    """Keys and values come in the order of the file's strings."""
    if isinstance(value, str):
        yield ".".join(path), Scalar(value, Span(*next(strings).span()), '"')
    for key, item in value if isinstance(value, tuple) else enumerate(value) if isinstance(value, list) else ():
        if isinstance(key, str):
            next(strings)
        yield from _json_values(item, (*path, str(key)), strings)


def _yaml_values(node: Any, path: tuple[str, ...], text: str, seen: set[int]) -> Iterator[tuple[str, Scalar]]:
    """An alias of a list or mapping is not followed: its strings go by the path of its anchor."""
    if isinstance(node, ScalarNode):
        if str(node.tag).endswith(":str") and (properties := _PROPERTIES.match(text, node.start_mark.index)):
            written = text[(start := properties.end()) : node.end_mark.index]
            end = start + len(re.sub(r"(\r?\n *)+\Z", "", written))
            yield ".".join(path), Scalar(node.value, Span(start, end), node.style or None)
    elif node is not None and id(node) not in seen:
        seen.add(id(node))
        items = ((k.value, v) for k, v in node.value) if isinstance(node, MappingNode) else enumerate(node.value)
        for key, item in items:
            yield from _yaml_values(item, (*path, str(key)), text, seen)
