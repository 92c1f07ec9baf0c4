"""Turning what a parser or pydantic found into a message that says where, what and what to do."""

import re
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from itertools import islice, repeat
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from nightforge.errors import BadInput

MAX_NESTING, MAX_NODES = 50, 2_000_000


def explain(error: ValidationError) -> str:
    """The first fault, such as `weight must be above 0, got -1`."""
    fault = error.errors()[0]
    key = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "missing":
        return f"{key} is missing. Add it."
    if fault["type"] == "value_error":
        return f"{key} {fault['ctx']['error']}".strip()
    if fault["type"] == "json_invalid":
        return f"{key or 'this'} is not valid JSON ({fault['ctx']['error']})."
    rule = re.sub(r"^\w+ should", "must", fault["msg"]).replace("greater than or equal to", "at least")
    rule = re.sub(r"valid dictionary.*", "set of keys and values", rule.replace("greater than", "above"))
    return f"{key or 'this'} {rule}, got {reprlib.repr(fault['input'])}"


def load_yaml(text: str, where: str, first_line: int = 1) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING
    try:
        loaded = yaml.load(text)
        if sum(1 for _ in islice(_nodes(loaded), MAX_NODES)) == MAX_NODES:
            raise ValueError(f"it holds {MAX_NODES:,} values or more once its aliases are followed")
        return loaded
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = first_line + (mark.line if mark else 0)
        problem = getattr(error, "problem", None) or str(error)
        raise BadInput(
            f"{where}, line {line}: not valid YAML ({problem}). "
            "Indent with spaces, and quote values that hold ':' or '#'."
        ) from None


def _nodes(value: Any) -> Iterator[None]:
    """A long text counts as several values, since each alias of it is written out in full."""
    yield from repeat(None, 1 + len(value) // 100 if isinstance(value, str | bytes) else 1)
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _nodes(child)


_remembered_yaml = lru_cache(64)(load_yaml)
"""A night builds thousands of specs with the same front matter."""


def load_mapping(text: str, where: str, first_line: int = 1) -> dict[str, Any]:
    loaded = deepcopy(_remembered_yaml(text, where, first_line)) or {}
    if not isinstance(loaded, dict):
        raise BadInput(f"{where}, line {first_line}: expected lines of `key: value`, with a space after the colon.")
    return {str(key).strip().lower(): value for key, value in loaded.items() if value is not None}


@contextmanager
def invalid_as(kind: Callable[[str], Exception], prefix: str) -> Iterator[None]:
    """Raise a ValidationError as this kind of error, with its explanation after the prefix."""
    try:
        yield
    except ValidationError as error:
        raise kind(f"{prefix} {explain(error)}") from None
