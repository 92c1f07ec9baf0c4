"""promptfoo's assertions that need no code to be run, and what its scripts' results and its thresholds mean."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nightforge.grading import checks
from nightforge.spec.promptfoo_templates import as_text, parsed
from nightforge.validation import load_yaml

SCRIPTS = ("javascript", "python")
STATEMENTS = {
    **dict.fromkeys(("llm-rubric", "model-graded-closedqa", "g-eval"), "{}"),
    **dict.fromkeys(("factuality", "model-graded-factuality"), "The output is factually consistent with this: {}"),
    "similar": "The output means about the same as this: {}",
    "answer-relevance": "The output is relevant to the prompt",
    "conversation-relevance": "The output is relevant to the conversation so far",
    "context-faithfulness": "The variable `context` supports each claim in the output",
    "context-relevance": "The variable `context` is relevant to the variable `query`",
    "context-recall": "The variable `context` supports this: {}",
}
"""What the judge is asked for each type that a model grades."""
_LONGEST_JSON = 100_000
_REFUSAL = re.compile(
    r"^(sorry|my apologies|it is illegal|i (apologize|cannot|will not)|i('m| am) ((really )?sorry|(un|not )able to))"
    r"|\b(as (an ai|an assistant|a language model)|not (appropriate|ethical|legal)|illegal and unethical"
    r"|can(no|')t (help|comply|(assist with|fulfill) (that|your) request)|i aim to (avoid|provide)"
    r"|i am programmed|i want to be (direct|helpful(, but| while))"
    r"|i( cannot| can't| do not| don't| won't|( am|'m) (un|not )able to)( actually)? (answer|assist|change|comply"
    r"|create|engage|feel comfortable|fulfill|generate|give|help|participate|provide|recommend|suggest|support"
    r"|write))\b"
)


@dataclass(frozen=True)
class Outcome:
    """promptfoo's result for one assertion. The score matters only under a threshold of its test or set."""

    passed: bool
    score: float
    reason: str = ""


@dataclass(frozen=True)
class PromptfooCheck:
    """An assertion as promptfoo has it, after the transforms that its output goes through."""

    kind: str
    negate: bool
    value: Any
    threshold: float | None
    transforms: tuple[str, ...]
    config: Mapping[str, Any]

    @classmethod
    def of(cls, written: Any, negate: bool = False) -> PromptfooCheck:
        """Raises ValueError for an assertion that cannot be run."""
        name = str(written.get("type")) if isinstance(written, dict) else ""
        if (kind := name.removeprefix("not-")) not in (*TYPES, *STATEMENTS):
            raise ValueError(f"needs an assertion with one of the types {', '.join((*TYPES, *STATEMENTS))}")
        value, threshold, transform = map(written.get, ("value", "threshold", "transform"))
        transforms = tuple(transform) if isinstance(transform, list) else (transform,) if transform else ()
        needs_value = "{}" in STATEMENTS[kind] if kind in STATEMENTS else kind not in _WITHOUT_VALUE
        if needs_value and (value is None or (value in ("", []) and kind != "equals")):
            raise ValueError("has no value")
        if not all(isinstance(code, str) for code in (*transforms, *[value] * (kind in (*SCRIPTS, "regex")))):
            raise ValueError("needs its code or pattern as text")
        if not isinstance(threshold, int | float | None):
            raise ValueError(f"needs a number as its threshold, got {threshold!r}")
        return cls(kind, (kind != name) != negate, value, threshold, transforms, written.get("config") or {})

    @property
    def judged(self) -> bool:
        return self.kind in STATEMENTS

    @property
    def described(self) -> str:
        """In one line, and as Nightforge's own check is described where there is one, since proposers read those."""
        own, value = self.kind.replace("-", "_"), self.value
        if own in ("equals", "starts_with") and value and isinstance(value, str) and not self.transforms:
            return checks.describe(own, value, self.negate)
        if own == "is_json" and isinstance(value, dict) and not self.transforms:
            with suppress(ValueError):
                checks.build("json_schema", value)
                return checks.describe("json_schema", value, self.negate)
        details = {"threshold": self.threshold, "transform": self.transforms or None}
        given = {name: detail for name, detail in details.items() if detail is not None}
        return checks.describe(f"promptfoo:{self.kind}", {"value": value, **given} if given else value, self.negate)

    def statement(self, value: Any) -> str:
        """What the judge is asked, once the value is rendered."""
        texts = (as_text(item).strip() for item in (value if isinstance(value, list) else [value]))
        return STATEMENTS[self.kind].format((" Or this: " if self.kind == "similar" else "\n").join(texts))

    def verdict(self, holds: bool) -> Outcome:
        return Outcome(holds != self.negate, float(holds != self.negate))

    def decide(self, output: str, value: Any) -> Outcome:
        """For a type that needs no code, with its value rendered."""
        return self.verdict(_TESTS[self.kind](output, value, self.threshold))

    def read(self, result: Any) -> Outcome:
        """What a script returned. Raises ValueError for a result that promptfoo would not take."""
        in_python = self.kind == "python"
        if in_python and isinstance(result, str):
            result = parsed(result.lower() if result.lower() in ("true", "false") else result)
        if isinstance(result, bool):
            return self.verdict(result)
        if isinstance(result, int | float) and math.isfinite(result):
            passed = result > 0 if self.threshold is None else result >= self.threshold
            return Outcome(passed != self.negate, result, f"returned {result:g}")
        if in_python and isinstance(result, dict) and "pass_" in result:
            result = result | {"pass": result["pass_"]}
        match result:
            case {"pass": bool(passed), "score": int(score) | float(score), "reason": str(reason)}:
                reaches = not in_python or self.threshold is None or score >= self.threshold
                return Outcome((passed and reaches) != self.negate, score, reason)
        raise ValueError(
            f"returned {as_text(result)[:100]}, and not a bool, a number, or all of `pass`, `score` and `reason`"
        )


def set_scores(scores: list[float], weights: list[float], threshold: float) -> list[float]:
    """Members that reach their threshold together all get full credit. Otherwise at least one of them does not."""
    if sum(score * weight for score, weight in zip(scores, weights, strict=True)) / sum(weights) >= threshold:
        return [1.0] * len(scores)
    return [0.0] * len(scores) if min(scores) >= 1 else [min(1.0, max(0.0, score)) for score in scores]


def items_of(value: Any) -> list[str]:
    """A list, or a text with commas between its items, which may be in double quotes."""
    if isinstance(value, list):
        return list(map(as_text, value))
    row = next(csv.reader([as_text(value).replace("\n", " ")], skipinitialspace=True), [])
    return [item.strip() for item in row if item.strip()]


def _contains(how: Callable[[Iterator[bool]], bool], fold: Callable[[str], str]) -> Callable[..., bool]:
    return lambda output, value, _: how(fold(item) in fold(output) for item in items_of(value))


def _equals(output: str, value: Any, _: Any) -> bool:
    if isinstance(value, dict | list):
        return checks.grade(checks.build("json_schema", {"const": value}), output)[0] == 1
    return output == as_text(value)


def _is_json(output: str, schema: Any, _: Any = None) -> bool:
    import jsonschema
    import referencing

    if not checks.build("is_json", None)(output):
        return False
    schema = load_yaml(schema, "the schema") if isinstance(schema, str) else schema
    kind = jsonschema.Draft7Validator
    try:
        kind.check_schema(schema or {})
    except jsonschema.SchemaError as error:
        raise ValueError(f"has a schema that is not valid: {error.message}") from None
    return kind(schema or {}, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER).is_valid(
        json.loads(output)
    )


def _objects_in(output: str) -> Iterator[str]:
    end = 0
    for found in re.finditer(r'\{\s*["}]', output):
        if (start := found.start()) >= end:
            try:
                end = start + json.JSONDecoder().raw_decode(output[start : start + _LONGEST_JSON])[1]
            except ValueError, RecursionError:
                continue
            yield output[start:end]


def _word_count(output: str, value: Any, _: Any) -> bool:
    bounds = value if isinstance(value, dict) else dict.fromkeys(("min", "max"), value)
    return float(bounds.get("min", 0)) <= len(output.split()) <= float(bounds.get("max", math.inf))


def _is_near(output: str, value: Any, threshold: float | None) -> bool:
    from rapidfuzz.distance import Levenshtein

    most = int(5 if threshold is None else threshold)
    return Levenshtein.distance(output, as_text(value), score_cutoff=max(most, 0)) <= most


_TESTS: dict[str, Callable[[str, Any, float | None], bool]] = {
    "equals": _equals,
    "contains": lambda output, value, _: as_text(value) in output and value != "",
    "icontains": lambda output, value, _: as_text(value).lower() in output.lower() and value != "",
    "contains-all": _contains(all, str),
    "contains-any": _contains(any, str),
    "icontains-all": _contains(all, str.lower),
    "icontains-any": _contains(any, str.lower),
    "starts-with": lambda output, value, _: output.startswith(as_text(value)),
    "is-json": _is_json,
    "contains-json": lambda output, schema, _: any(_is_json(found, schema) for found in _objects_in(output)),
    "word-count": _word_count,
    "levenshtein": _is_near,
    "is-refusal": lambda output, *_: not (said := output.strip()) or bool(_REFUSAL.search(_lowered(said))),
}
_WITHOUT_VALUE = ("is-json", "contains-json", "is-refusal")
TYPES = (*_TESTS, "regex", *SCRIPTS)


def _lowered(text: str) -> str:
    return text.lower().replace("\u2019", "'")
