"""Assertions that code decides. They cost nothing."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

Test = Callable[[str], bool | tuple[float, str]]
"""Gives a verdict, or a score from 0 to 1 with feedback."""
REGEX_SECONDS = 2.0
MISSING = object()


def build(kind: str, value: Any) -> Test:
    """The test for a type and value. Raises ValueError when the value does not suit the type."""
    return _BUILDERS[kind](value)


def describe(kind: str, value: Any, negate: bool) -> str:
    """A check in one line, such as `not contains "sorry"`."""
    return f"{'not ' * negate}{kind} {json.dumps(value, ensure_ascii=False, sort_keys=True)}"


def passes(check: str, output: str) -> bool:
    """Whether an output passes a check as `describe` writes it. Python checks belong to their suite, and pass."""
    kind, _, value = check.removeprefix("not ").partition(" ")
    if kind not in _BUILDERS:
        return True
    score, _ = grade(build(kind, json.loads(value or "null")), output)
    return score == (0 if check.startswith("not ") else 1)


def grade(test: Test, output: str) -> tuple[float, str]:
    """An output's score from 0 to 1, and the test's feedback if it gives any."""
    result = test(output)
    return result if isinstance(result, tuple) else (float(result), "")


def as_text(value: Any) -> str:
    """A value that should be text. A number or a bool is taken as JSON writes it."""
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    if not isinstance(value, str) or not value:
        raise ValueError(f"needs a text as its value, got {value!r}")
    return value


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list) or not value:
        raise ValueError(f"needs a list of texts as its value, got {value!r}")
    return [as_text(item) for item in value]


def _on(read: Callable[[Any], Any], compare: Callable[[str, Any], bool]) -> Callable[[Any], Test]:
    def builder(value: Any) -> Test:
        wanted = read(value)
        return lambda output: compare(output, wanted)

    return builder


def compiled(pattern: Any) -> Any:
    """A user's pattern, compiled so that a search can be given a time limit."""
    import regex

    try:
        return regex.compile(as_text(pattern))
    except regex.error as error:
        raise ValueError(f"has a pattern that does not compile: {error}") from None


def at_path(node: Any, steps: Iterable[str]) -> Any:
    """The value inside parsed JSON that these keys and list positions lead to, or MISSING."""
    for step in steps:
        fields = {str(n): item for n, item in enumerate(node)} if isinstance(node, list) else node
        node = fields.get(step, MISSING) if isinstance(fields, dict) else MISSING
    return node


def _regex(value: Any) -> Test:
    pattern = compiled(value)
    return lambda output: pattern.search(output, timeout=REGEX_SECONDS) is not None


def _json(output: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        return json.loads(output, parse_constant=refuse)
    except ValueError, RecursionError:
        return MISSING


@cache
def _schema_test(schema_text: str) -> Test:
    import jsonschema
    import referencing

    schema = json.loads(schema_text)
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"has a schema that is not valid: {error.message}") from None

    def pattern(_validator: Any, wanted: str, instance: Any, _schema: Any) -> Iterator[jsonschema.ValidationError]:
        if isinstance(instance, str) and not _regex(wanted or "^")(instance):
            yield jsonschema.ValidationError("no match")

    timed = jsonschema.validators.extend(kind, {"pattern": pattern})  # type: ignore[no-untyped-call]
    validator = timed(schema, registry=referencing.Registry())  # an empty registry fetches no remote $ref
    return lambda output: (data := _json(output)) is not MISSING and validator.is_valid(data)


def _json_schema(value: Any) -> Test:
    if not isinstance(value, dict):
        raise ValueError(f"needs a JSON schema as its value, got {value!r}")
    return _schema_test(json.dumps(value))


def _json_field(value: Any) -> Test:
    """`"a.b"` or `{"path": "a.b"}` with `equals` or `one_of`; without `path`, each key is a path and its value."""
    if isinstance(value, str):
        value = {"path": value}
    if not isinstance(value, dict) or not value:
        raise ValueError(f'needs a value such as {{"path": "a.b", "equals": 1}}, got {value!r}')
    if "path" not in value:
        tests = [_json_field({"path": path, "equals": wanted}) for path, wanted in value.items()]
        return lambda output: all(test(output) for test in tests)
    allowed = [value["equals"]] if "equals" in value else value.get("one_of")
    if value.keys() - {"path", "equals", "one_of"} or not isinstance(allowed, list | None):
        raise ValueError(f"takes `path` with `equals` or a list `one_of`, got {value!r}")
    steps = as_text(value["path"]).split(".")

    def test(output: str) -> bool:
        node = at_path(_json(output), steps)
        if allowed is None:
            return node is not MISSING
        return any(node == one and isinstance(node, bool) == isinstance(one, bool) for one in allowed)

    return test


_BUILDERS: dict[str, Callable[[Any], Test]] = {
    "equals": _on(as_text, lambda output, text: output.strip() == text.strip()),
    "iequals": _on(as_text, lambda output, text: output.strip().casefold() == text.strip().casefold()),
    "contains": _on(as_text, lambda output, text: text in output),
    "icontains": _on(as_text, lambda output, text: text.casefold() in output.casefold()),
    "contains_all": _on(_texts, lambda output, texts: all(text in output for text in texts)),
    "contains_any": _on(_texts, lambda output, texts: any(text in output for text in texts)),
    "starts_with": _on(as_text, lambda output, text: output.lstrip().startswith(text)),
    "ends_with": _on(as_text, lambda output, text: output.rstrip().endswith(text)),
    "one_of": _on(_texts, lambda output, texts: output.strip() in texts),
    "regex": _regex,
    "is_json": lambda _: lambda output: _json(output) is not MISSING,
    "json_schema": _json_schema,
    "json_field": _json_field,
}
TYPES = tuple(_BUILDERS)
