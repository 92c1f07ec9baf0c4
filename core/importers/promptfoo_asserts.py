"""promptfoo's assertions as Nightforge's."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nightforge.grading import checks
from nightforge.grading.metrics import Metric
from nightforge.importers import javascript
from nightforge.importers.draft import Draft, Entry, listed
from nightforge.text import one_line

_SAME = ("equals", "contains", "icontains", "regex", "starts-with")
_LISTS = ("contains-all", "contains-any", "icontains-all", "icontains-any")
_RUBRICS = ("llm-rubric", "model-graded-closedqa", "g-eval")
_STATEMENTS = {
    "factuality": "The output is factually consistent with this: {}",
    "model-graded-factuality": "The output is factually consistent with this: {}",
    "similar": "The output means about the same as this: {}",
    "answer-relevance": "The output is relevant to the prompt",
    "contains-json": "The output contains valid JSON",
    "is-refusal": "The output refuses the request",
}
_OTHERS = re.compile(
    r"is-json|javascript|python|ruby|latency|cost|word-count|webhook|levenshtein|[bg]leu|meteor|rouge-\w|classifier|"
    r"moderation|guardrails|pi|perplexity(-score)?|(is|contains)-(html|sql|xml)|is-valid-[\w-]+|context-\w+|"
    r"select-best|max-score|finish-reason|tool-call-f1|trace-[\w-]+|search-rubric|conversation-relevance"
)
_READ = {"type", "value", "threshold", "weight", "metric"}


def from_cell(cell: str) -> Entry:
    """An `__expected` cell: `type: value`, `type(threshold): value`, or the text that the output must equal."""
    if cell.startswith("file://"):
        return {"type": "python" if ".py" in cell else "javascript", "value": cell}
    if said := re.fullmatch(r"(not-)?([\w-]+)(?:\((\d*\.?\d+)\))?(?:\s*:(.*))?", cell, re.DOTALL | re.IGNORECASE):
        kind = said[2].lower()
        kind = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}.get(kind, kind)
        known = kind in (*_SAME, *_LISTS, *_RUBRICS, *_STATEMENTS) or _OTHERS.fullmatch(kind)
        if known and (said[3] or said[4] is not None or "-" in kind):  # a lone word, such as "cost", is an answer
            threshold = {"threshold": float(said[3])} if said[3] else {}
            return {"type": (said[1] or "").lower() + kind, "value": (said[4] or "").strip() or None, **threshold}
    return {"type": "equals", "value": cell}


def convert(written: Entry, place: str, draft: Draft) -> list[Entry]:
    """What stands for one assertion. Several share its weight; none means that it is named as left out."""
    name = str(written.get("type", "")).strip().lower()
    kind, negate, weight = name.removeprefix("not-"), name.startswith("not-"), written.get("weight", 1)
    try:
        if "transform" in written:
            raise ValueError("it has a transform")
        if not re.fullmatch(r"\d*\.?\d+", str(weight)) or not (weight := float(weight)):
            raise ValueError(f"its weight is {weight!r}")
        made = _checks(kind, written.get("value"), written.get("threshold"), draft)
        if negate and len(made) > 1:
            raise ValueError("it negates several checks at once")
        for check in made:
            if check.get("type") in ("python", "json_schema") or "{{" not in str(check.get("value")):
                _try(check)
    except ValueError as error:
        draft.leave_out(f"{name or 'untyped'} assertion: {error}", place)
        return []
    for option in sorted(written.keys() - _READ):
        draft.leave_out(f"`{option}` of a {name} assertion", place)
    for check in made:
        if check.pop("negate", False) != negate:
            check["negate"] = True
        if weight != len(made):
            check["weight"] = weight / len(made)
    return made


def _try(check: Entry) -> None:
    if check.get("type") == "python":
        Metric.load(check["value"], Path(), None)
    elif check.get("type") in ("json_schema", "json_field", "regex", "equals", "contains", "icontains"):
        checks.build(check["type"], check["value"])


def _checks(kind: str, value: Any, threshold: Any, draft: Draft) -> list[Entry]:
    if kind == "equals" and isinstance(value, dict | list):
        return [{"type": "json_schema", "value": {"const": value}}]
    if kind in _SAME:
        return [{"type": kind.replace("-", "_"), "value": _needed(value)}]
    if kind in _LISTS:
        items = [item.strip() for item in value.split(",")] if isinstance(value, str) else map(str, listed(value))
        return [_any_or_all(kind, _needed(list(filter(None, items))))]
    if kind == "is-json":
        return [{"type": "json_schema", "value": value} if value else {"type": "is_json"}]
    if kind in ("latency", "cost"):
        if not isinstance(threshold, int | float):
            raise ValueError("it has no threshold")
        return [{"type": kind, "value": threshold / 1000 if kind == "latency" else threshold}]
    if kind == "word-count":
        words = {"min": "at least", "max": "at most"}
        bounds = [(words.get(n), at) for n, at in value.items()] if isinstance(value, dict) else [("exactly", value)]
        return [{"type": "numeric", "text": f"Word count is {how} {_needed(at)}"} for how, at in bounds if how]
    if kind in ("javascript", "python"):
        return _code(kind, str(value).strip(), threshold)
    if kind == "similar" and isinstance(value, str) and find_spec("sentence_transformers"):
        draft.note("`similar` keeps its thresholds but uses a local embedding model. Check that they still suit.")
        return [{"type": "similar", "value": value, "threshold": 0.8 if threshold is None else threshold}]
    if kind in _RUBRICS or kind in _STATEMENTS:
        return _judged(kind, value, threshold, draft)
    raise ValueError("Nightforge has no such check")


def _needed(value: Any) -> Any:
    if value in (None, "", []):
        raise ValueError("it has no value")
    return value


def _any_or_all(kind: str, items: list[str]) -> Entry:
    if not kind.startswith("i"):
        return {"type": kind.replace("-", "_"), "value": items}
    if any("{{" in item for item in items):
        raise ValueError("its list holds a variable")
    escaped, how = [re.escape(item) for item in items], kind.rpartition("-")[2]
    pattern = "|".join(escaped) if how == "any" else r"\A" + "".join(f"(?=.*{item})" for item in escaped)
    text = f"Contains {how} of these, in any letter case: {', '.join(items)}"
    return {"text": text, "type": "regex", "value": f"(?is){pattern}"}


def _code(kind: str, code: str, threshold: Any) -> list[Entry]:
    if kind == "javascript":
        made = javascript.translate(code)
    else:
        simple = "\n" not in code and not re.search(r"\bcontext\b|^file://|\.py\b|\{\{", code)
        made = [{"type": "python", "value": code.removeprefix("return ")}] if simple else []
    if not made or threshold is not None:
        raise ValueError(f"no check stands for `{one_line(code, 80)}`")
    return made


def _judged(kind: str, value: Any, threshold: Any, draft: Draft) -> list[Entry]:
    if kind == "similar":
        draft.note(
            "Each `similar` became a statement that a model judges, without its threshold. "
            "Embeddings need the extra `local`, and a single text to compare with."
        )
    elif threshold is not None:
        draft.leave_out(f"the threshold of {kind}: the judge answers pass or fail")
    if kind in _RUBRICS:
        return [{"text": _words(item)} for item in listed(_needed(value))]
    if kind != "similar":
        draft.note(f"Each `{kind}` became a statement that a model judges.")
    if kind == "contains-json" and value:
        return [{"text": f"The output contains valid JSON that fits this schema: {_words(value)}"}]
    references = listed(_needed(value)) if "{}" in _STATEMENTS[kind] else []
    return [{"text": _STATEMENTS[kind].format(" Or this: ".join(map(_words, references)))}]


def _words(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
