"""The `extract` key: the piece of an output that is graded."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nightforge.grading.checks import MISSING, REGEX_SECONDS, as_text, at_path, compiled

FORMS = '"last_line", {"regex": PATTERN}, {"json_path": "a.b"}, {"tag": NAME} or false'
_MOST_STARTS = 200


@dataclass(frozen=True)
class Extractor:
    """Takes the answer out of an output."""

    what: str
    """What it looks for, such as `<answer> tag`."""
    find: Callable[[str], str | None] = field(compare=False)

    @classmethod
    def of(cls, written: Any) -> Extractor | None:
        """From the value of an `extract` key. Raises ValueError for one of no known form."""
        match written:
            case None | False:
                return None
            case "last_line":
                return cls("last line", _last_line)
            case {"regex": str(pattern), **rest} if not rest:
                return cls(f"match of {pattern}", _last_match(pattern))
            case {"tag": str(tag), **rest} if not rest and re.fullmatch(r"[\w:.-]+", name := tag.strip("<>")):
                name = re.escape(name)
                inside = rf"(?is)<{name}(?:\s[^<>]*)?>((?:(?!<{name}[\s>]).)*?)</{name}\s*>"
                return cls(f"<{tag.strip('<>')}> tag", _last_match(inside))
            case {"json_path": str(path), **rest} if not rest:
                steps = re.findall(r"[^.\[\]]+", as_text(path).removeprefix("$"))
                return cls(f"JSON with {path}", lambda output: _text(at_path(find_json(output), steps)))
        raise ValueError(f"must be {FORMS}, got {written!r}")


def find_json(output: str, kind: type | tuple[type, ...] = (dict, list)) -> Any:
    """The JSON in an output, whatever fence or prose is around it: the last object, or else the last list."""
    decoder, end, found = json.JSONDecoder(), 0, [MISSING]
    for start in [match.start() for match in re.finditer(r'\{\s*["}]|\[', output)]:
        if start >= end and len(found) < _MOST_STARTS:
            try:
                value, end = decoder.raw_decode(output, start)
            except json.JSONDecodeError as error:
                value, end = MISSING, error.pos  # what is nested in broken JSON is no answer
            except ValueError, RecursionError:
                break
            found.append(value)
    fitting = [value for value in reversed(found) if isinstance(value, kind)]
    return max(fitting, key=lambda value: isinstance(value, dict), default=MISSING)


def _text(value: Any) -> str | None:
    return None if value is MISSING else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _last_line(output: str) -> str | None:
    return next((line.strip() for line in reversed(output.splitlines()) if line.strip().strip("`")), None)


def _last_match(pattern: str) -> Callable[[str], str | None]:
    """The first group that took part, or the whole match."""
    expression = compiled(pattern)

    def find(output: str) -> str | None:
        matches = list(expression.finditer(output, timeout=REGEX_SECONDS))
        groups = [*matches[-1].groups(), matches[-1][0]] if matches else []
        return next((group.strip() for group in groups if group is not None), None)

    return find
