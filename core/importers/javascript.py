"""The JavaScript assertions that a code check can stand for. Nothing is run."""

import ast
import json
import re
from collections.abc import Callable
from typing import Any

from nightforge.importers.draft import Entry

_STRING = r"""(?:'(?:[^'\\]|\\['"\\nt])*'|"(?:[^"\\]|\\['"\\nt])*")"""
_LITERAL = rf"(?:{_STRING}|-?\d+(?:\.\d+)?|true|false|null)"
_FIELD = r"""JSON\.parse\(output\)((?:\??\.(?!length\b)\w+|\[\d+\]|\[['"][\w -]+['"]\])+)"""
_OUTPUT = r"output(?:\.trim\(\))?"
_BOUNDS = {"<": "under", "<=": "at most", ">": "over", ">=": "at least"}
_METHODS = {"includes": "contains", "startsWith": "starts_with", "endsWith": "ends_with"}
_LONGEST = 2000


def translate(code: str) -> list[Entry]:
    """The checks that all hold when the expression is true. Empty when any part of it is not understood."""
    code = code.strip().removeprefix("return ").rstrip("; ")
    parts = re.findall(rf"(?:{_STRING}|[^&]|(?<!&)&(?!&))+", code) if len(code) <= _LONGEST else []
    found = [_check(part.strip()) for part in parts]
    return [check for checks in found for check in checks] if all(found) else []


def _check(code: str) -> list[Entry]:
    for pattern, make in _CALLS.items():
        if said := re.fullmatch(rf"(!?){pattern}", code):
            return _signed(make(*said.groups()[1:]), bool(said[1]))
    if said := re.fullmatch(rf"{_FIELD}\s*([=!])==?\s*({_LITERAL})", code):
        return _signed(_field(said[1], equals=_value(said[3])), said[2] == "!")
    if said := re.fullmatch(rf"{_OUTPUT}\s*([=!])==?\s*({_STRING})", code):
        return _signed({"type": "equals", "value": _value(said[2])}, said[1] == "!")
    if said := re.fullmatch(rf"{_OUTPUT}\.length\s*([<>]=?)\s*(\d+)", code):
        return [{"type": "numeric", "text": f"The output is {_BOUNDS[said[1]]} {said[2]} characters"}]
    return []


def _signed(check: Entry, negate: bool) -> list[Entry]:
    if not negate:
        return [check]
    parses = [{"type": "is_json"}] if check["type"] == "json_field" else []  # JSON.parse throws on anything else
    return [*parses, check | {"negate": True}]


def _field(steps: str, **test: Any) -> Entry:
    return {"type": "json_field", "value": {"path": ".".join(re.findall(r"[\w -]+", steps)), **test}}


def _value(literal: str) -> Any:
    return ast.literal_eval(literal.replace("\n", "\\n")) if literal[0] in "'\"" else json.loads(literal)


_CALLS: dict[str, Callable[..., Entry]] = {
    rf"\[\s*({_LITERAL}(?:\s*,\s*{_LITERAL})*)\s*\]\.includes\({_FIELD}\)": lambda items, steps: _field(
        steps, one_of=[_value(item) for item in re.findall(_LITERAL, items)]
    ),
    rf"{_OUTPUT}\.({'|'.join(_METHODS)})\(({_STRING})\)": lambda method, text: {
        "type": _METHODS[method],
        "value": _value(text),
    },
    rf"{_OUTPUT}\.toLowerCase\(\)\.includes\(({_STRING})\)": lambda text: {"type": "icontains", "value": _value(text)},
    r"/((?:[^/\\]|\\.)+)/([ims]*)\.test\(output\)": lambda pattern, flags: {
        "type": "regex",
        "value": f"(?{flags}){pattern}" if flags else pattern,
    },
}
