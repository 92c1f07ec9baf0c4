"""What went wrong in failing runs, in words that reveal no prompt and no output: known labels and fixed phrases."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nightforge.cases import Assertion, Case
from nightforge.grading.checks import MISSING, at_path
from nightforge.grading.extract import find_json
from nightforge.grading.fields import FieldsCheck
from nightforge.proposer.briefing import Confusion
from nightforge.results import Run

LONGEST_LABEL, MOST_CONFUSIONS = 100, 60
NO_LABEL = "(no known label)"
FIELD_FAULT = "the field "
"""Starts a fault that names a key of an expected output. A key that only one case has may be its data."""
_NO_ANSWER = {
    "refused": "refused",
    "filter": "stopped by a content filter",
    "cut off": "cut off at the token limit",
    "tokens": "cut off at the token limit",
    "tools": "still calling tools at the last round",
}
_WHOLE_REPLY = ("equals", "iequals", "one_of")


def failed_assertions(case: Case, run: Run) -> list[Assertion]:
    return [a for a, verdict in zip(case.assertions, run.assertions, strict=True) if verdict.passed is False]


class Mistakes:
    """Names the mistakes of runs. A label is known only if a training case has it as its right answer."""

    def __init__(self, training: Sequence[Case]) -> None:
        answers = Counter(case.right_answer for case in training if 0 < len(case.right_answer) <= LONGEST_LABEL)
        are_classes = 2 * len(answers) <= answers.total()
        self._labels: dict[str, set[str]] = defaultdict(set)
        """By JSON path, with "" for the answer as a whole."""
        for case in training:
            for assertion in case.assertions:
                for path, label in _fields(assertion):
                    self._labels[path].add(label)
                stated = json.dumps(case.right_answer, ensure_ascii=False) in assertion.check
                if case.right_answer in answers and (stated or (are_classes and assertion.metric)):
                    self._labels[""].add(case.right_answer)

    def confused(self, case: Case, run: Run) -> list[tuple[str, str, str]]:
        """For each wrong label of a failing run: its JSON path, the right label, and the one that was given."""
        if run.output is None or not (failed := failed_assertions(case, run)):
            return []
        given = [
            (path, label, _label(at_path(find_json(run.output), path.split("."))))
            for assertion in failed
            for path, label in _fields(assertion)
        ]
        if case.right_answer in self._labels[""]:
            given.append(("", case.right_answer, case.answer(run.output) or NO_LABEL))
        return [
            (path, right, said if said in self._labels[path] else NO_LABEL)
            for path, right, said in given
            if said != right
        ]

    def confusions(self, runs: Iterable[tuple[Case, Run]]) -> list[Confusion]:
        """The commonest first."""
        counts = Counter(pair for case, run in runs for pair in self.confused(case, run))
        return [
            Confusion(field=path, expected=right, answered=given, runs=count)
            for (path, right, given), count in counts.most_common(MOST_CONFUSIONS)
        ]


def format_faults(case: Case, assertion: Assertion, run: Run) -> list[str]:
    """How the form of a run's reply failed an assertion, as far as code can tell."""
    if run.output is None:
        named = (fault for sign, fault in _NO_ANSWER.items() if sign in (run.error or ""))
        return ["crashed" if run.failure == "crash" else next(named, "no answer")]
    if run.metadata.get("truncated"):
        return [_NO_ANSWER["cut off"]]
    if not (text := (assertion.graded_text(run.output) or "").strip()):
        return [f"no {assertion.extract.what}" if assertion.extract and run.output.strip() else "empty"]
    if isinstance(assertion.test, FieldsCheck) and find_json(text) is MISSING:
        return list(_json_faults(text, ()))
    if isinstance(assertion.test, FieldsCheck):
        return list(_field_faults(assertion.test.expected, find_json(text)))
    kind, value = _parsed(assertion)
    if "json" in kind or (assertion.metric and case.expected_output.lstrip().startswith("{")):
        return list(_json_faults(text, _required_keys(assertion)))
    wanted = [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str)]
    if kind in (*_WHOLE_REPLY, "contains", "starts_with", "ends_with"):
        if any(one.casefold() in text.casefold() and one not in text for one in wanted):
            return ["the right text in another letter case"]
        if kind != "contains" and any(one in text for one in wanted):
            return ["the right text, with other text or punctuation around it"]
    return ["no clear final answer"] if kind in ("label", "number") and case.answer(run.output) is None else []


def _json_faults(text: str, keys: Iterable[str]) -> Iterator[str]:
    if (data := find_json(text)) is MISSING:
        yield "JSON that does not parse" if "{" in text else "no JSON"
        return
    if text.startswith("```") or text.endswith("```"):
        yield "a code fence around the JSON"
    if not text.startswith(("{", "[", "```")):
        yield "prose before the JSON"
    if not text.endswith(("}", "]", "```")):
        yield "prose after the JSON"
    yield from (f"the key {key} is missing" for key in keys if at_path(data, key.split(".")) is MISSING)


def _field_faults(expected: Any, given: Any) -> Iterator[str]:
    for name, value in expected.items() if isinstance(expected, dict) and isinstance(given, dict) else ():
        if FieldsCheck({name: value})(json.dumps({name: given.get(name)}))[0] < 1:
            yield f"{FIELD_FAULT}{name[:LONGEST_LABEL]} is {'wrong' if name in given else 'missing'}"


def _parsed(assertion: Assertion) -> tuple[str, Any]:
    """A code check's type and value. A negated check has neither."""
    kind, _, value = ("" if assertion.negate else assertion.check).partition(" ")
    return kind, json.loads(value or "null")


def _required_keys(assertion: Assertion) -> list[str]:
    match _parsed(assertion):
        case ("json_schema", {"required": list(keys)}):
            return list(map(str, keys))
        case ("json_field", {"path": path} | str(path)):
            return [str(path)]
    return [path for path, _ in _fields(assertion)]


def _fields(assertion: Assertion) -> list[tuple[str, str]]:
    """The JSON paths that a check fixes, each with its value."""
    match _parsed(assertion):
        case ("json_field", {"path": path, "equals": value}):
            return [(str(path), _label(value))]
        case ("json_field", dict(values)) if "path" not in values:
            return [(path, _label(value)) for path, value in values.items()]
    return []


def _label(value: Any) -> str:
    return NO_LABEL if value is MISSING else (value if isinstance(value, str) else json.dumps(value))[:LONGEST_LABEL]
