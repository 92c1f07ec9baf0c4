"""The `fields` check: a JSON answer compared with the right one field by field, for partial credit."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nightforge.grading.checks import MISSING
from nightforge.grading.extract import find_json
from nightforge.grading.numbers import only_number
from nightforge.grading.statements import plain
from nightforge.text import one_line

STATEMENT = "The output is JSON with the right value in each field"
MOST_NAMED, MOST_ITEMS = 12, 200
_REASONING = ("reasoning", "explanation", "rationale", "thought", "thoughts", "thinking")
Pair = tuple[str, Any, Any]
"""A field's path, its right value and its given one. None stands for no value."""


@dataclass(frozen=True)
class FieldsCheck:
    """Scores the F1 of an output's fields. A wrong value is both a field missed and a field made up."""

    expected: dict[str, Any] | list[Any]

    @classmethod
    def of(cls, value: Any) -> FieldsCheck:
        expected = find_json(value) if isinstance(value, str) else value
        if not isinstance(expected, dict | list):
            raise ValueError(f"needs a JSON object as its value or `expected_output`, got {one_line(repr(value), 80)}")
        return cls(expected)

    def __call__(self, output: str) -> tuple[float, str]:
        given = find_json(output, type(self.expected))
        if given is MISSING:
            return 0.0, f"the output has no JSON {'object' if isinstance(self.expected, dict) else 'list'}"
        pairs = list(_pairs("", self.expected, given))
        faults = [_fault(*pair) for pair in pairs if not _same(*pair[1:])]
        if not faults:
            return 1.0, "every field is right"
        values = sum((wanted is not None) + (got is not None) for _, wanted, got in pairs)
        more = [f"and {len(faults) - MOST_NAMED} more"] * (len(faults) > MOST_NAMED)
        return 2 * (len(pairs) - len(faults)) / values, "; ".join(faults[:MOST_NAMED] + more)


def _pairs(path: str, wanted: Any, got: Any) -> Iterator[Pair]:
    """Null, an empty value and an absent field are alike."""
    wanted, got = (None if value in ("", [], {}) else value for value in (wanted, got))
    if isinstance(wanted, list) or isinstance(got, list):
        yield from _item_pairs(path, _items(wanted), _items(got))
    elif isinstance(wanted, dict) or isinstance(got, dict):
        ours, theirs = (value if isinstance(value, dict) else {"": value} for value in (wanted, got))
        for name in ours | theirs:
            if name in ours or name.lower() not in _REASONING:
                yield from _pairs(f"{path}.{name}".strip("."), ours.get(name), theirs.get(name))
    elif wanted is not None or got is not None:
        yield path, wanted, got


def _item_pairs(path: str, wanted: list[Any], got: list[Any]) -> Iterator[Pair]:
    """Order does not count: equal items are paired first, and then those that share the most fields."""
    left = []
    for item in wanted:
        if (twin := next((n for n, other in enumerate(got) if _json(other) == _json(item)), None)) is None:
            left.append(item)
        else:
            yield from _pairs(path, item, got.pop(twin))
    ours, theirs = dict(enumerate(left)), dict(enumerate(got))
    shared = {
        (a, b): sum(_same(*pair[1:]) for pair in _pairs(path, item, other))
        for a, item in enumerate(left[:MOST_ITEMS])
        for b, other in enumerate(got[:MOST_ITEMS])
    }
    for a, b in sorted(shared, key=lambda match: -shared[match]):
        if shared[a, b] and a in ours and b in theirs:
            yield from _pairs(path, ours.pop(a), theirs.pop(b))
    for item in ours.values():
        yield from _pairs(path, item, None)
    for item in theirs.values():
        yield from _pairs(path, None, item)


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [] if value is None else [value]


def _same(wanted: Any, got: Any) -> bool:
    """Text apart from letter case and spacing, and a JSON number however the other side writes it."""
    if wanted is None or got is None:
        return False
    texts = [value if isinstance(value, str) else _json(value) for value in (wanted, got)]
    if {type(wanted), type(got)} & {int, float}:
        ours, theirs = (only_number(text, unit=False) for text in texts)
        return bool(ours and theirs and ours.equals(theirs))
    return plain(texts[0]).casefold().split() == plain(texts[1]).casefold().split()


def _fault(path: str, wanted: Any, got: Any) -> str:
    said = "is missing" if got is None else f"is {one_line(_json(got), 80)}"
    right = "none" if wanted is None else one_line(_json(wanted), 80)
    return f"{one_line(path, 80) or 'an item'} {said}, expected {right}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
