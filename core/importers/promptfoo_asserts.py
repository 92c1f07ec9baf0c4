"""promptfoo's assertions as those of evals.json: a check of Nightforge's own where that gives the same verdict."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from nightforge.grading.promptfoo import SCRIPTS, STATEMENTS, TYPES, PromptfooCheck, items_of
from nightforge.importers.draft import Draft, Entry
from nightforge.spec.promptfoo_templates import FILE, as_text, is_template, map_texts, plainly_filled

_OTHERS = re.compile(
    r"ruby|latency|cost|webhook|[bg]leu|meteor|rouge-\w|classifier|moderation|guardrails|pi|perplexity(-score)?|"
    r"(is|contains)-(html|sql|xml)|is-valid-[\w-]+|select-best|max-score|finish-reason|tool-call-f1|trace-[\w-]+|"
    r"search-rubric"
)
_USUAL_THRESHOLDS = {"g-eval": 0.7}


def from_cell(cell: str) -> Entry:
    """An `__expected` cell: `type: value`, `type(threshold): value`, or the text that the output must equal."""
    if cell.startswith(FILE):
        return {"type": "python" if ".py" in cell else "javascript", "value": cell}
    if said := re.fullmatch(r"(not-)?([\w-]+)(?:\((\d*\.?\d+)\))?(?:\s*:(.*))?", cell, re.DOTALL | re.IGNORECASE):
        kind = said[2].lower()
        kind = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}.get(kind, kind)
        known = kind in (*TYPES, *STATEMENTS) or _OTHERS.fullmatch(kind)
        if known and (said[3] or said[4] is not None or "-" in kind):  # a lone word, such as "cost", is an answer
            threshold = {"threshold": float(said[3])} if said[3] else {"threshold": 0.8} if kind == "similar" else {}
            value = (said[4] or "").strip() or None
            listed = items_of(value) if value and kind.endswith(("-all", "-any")) else value
            return {"type": (said[1] or "").lower() + kind, "value": listed, **threshold}
    return {"type": "equals", "value": cell}


def convert(written: Entry, variables: Mapping[str, Any] | None, draft: Draft) -> Entry:
    """Raises ValueError when nothing stands for it. `variables` is None when they are known only in a run."""
    name = str(written.get("type", "")).strip().lower()
    kind, negate = name.removeprefix("not-"), {"negate": True} if name.startswith("not-") else {}
    if kind in ("latency", "cost"):
        if not isinstance(most := written.get("threshold"), int | float):
            raise ValueError("it has no threshold")
        return {"type": kind, "value": most / 1000 if kind == "latency" else most, **negate}
    if kind not in (*TYPES, *STATEMENTS):
        raise ValueError("Nightforge has no such check")
    kept = {key: written[key] for key in ("value", "threshold", "transform", "config") if written.get(key) is not None}
    if kind not in SCRIPTS and variables is not None and isinstance(kept.get("value"), str | list):
        kept["value"] = map_texts(kept["value"], lambda text: _filled(text, variables))
    try:
        check = PromptfooCheck.of({"type": name, **kept})
    except ValueError as error:
        raise ValueError(f"it {error}") from None
    value = as_text(check.value)
    is_settled = not (check.transforms or is_template(value) or value.startswith(FILE) or re.search(r"\{\w", value))
    own = _own_check(check, draft) if is_settled else None
    return own | negate if own else {"type": "promptfoo", "value": {"type": name, **kept}, **_grading(check)}


def _filled(text: str, variables: Mapping[str, Any]) -> str:
    """A text that would be empty, or read as a template or a file once filled, is left for the run to render."""
    filled = plainly_filled(text, variables)
    return filled if filled and not is_template(filled) and FILE not in filled else text


def _grading(check: PromptfooCheck) -> Entry:
    """A rubric with a threshold is given a grade. Any other judged statement passes or fails."""
    least = _USUAL_THRESHOLDS.get(check.kind) if check.threshold is None else check.threshold
    return {"threshold": least} if check.kind in ("llm-rubric", "g-eval") and least and 0 < least <= 1 else {}


def _own_check(check: PromptfooCheck, draft: Draft) -> Entry | None:
    kind, value = check.kind, check.value
    if kind in ("contains", "icontains"):
        return {"type": kind, "value": as_text(value)}
    if kind in ("contains-all", "contains-any") and (items := items_of(value)) and all(items):
        return {"type": kind.replace("-", "_"), "value": items}
    if kind == "is-json" and value is None:
        return {"type": "is_json"}
    if kind == "similar" and isinstance(value, str) and find_spec("sentence_transformers"):
        draft.note("`similar` keeps its thresholds but uses a local embedding model. Check that they still suit.")
        return {"type": "similar", "value": value, "threshold": 0.75 if check.threshold is None else check.threshold}
    if not check.judged:
        return None
    if STATEMENTS[kind] != "{}":
        draft.note(f"Each `{kind}` became a statement that a model judges as true or false.")
    grading = _grading(check)
    return {"text": check.statement(value), **({"type": "rubric", **grading} if grading else {})}
