"""Choosing the cases to hold out."""

from collections import defaultdict

from nightforge.errors import BadInput
from nightforge.files import digest
from nightforge.importers.draft import Choices, Draft, Entry
from nightforge.suite import Suite
from nightforge.templates import fill
from nightforge.text import gist

_MARKS = {
    "held_out": (("true", "yes", "y", "1", "x"), ("false", "no", "n", "0")),
    "split": (("test", "held_out", "holdout"), ("train", "training", "dev", "val", "valid", "validation")),
}


def take_mark(cells: Entry, place: str) -> Entry:
    """Takes a `held_out` or `split` cell out of a row, and gives it as a case's key."""
    for column, (held, trained) in _MARKS.items():
        if word := str(cells.pop(column, "")).strip().lower():
            if word not in (*held, *trained):
                raise BadInput(f"{place}: {column} must be {held[0]} or {trained[0]}, got {word!r}")
            return {"held_out": word in held}
    return {}


def hold_out(draft: Draft, choices: Choices) -> None:
    """Marks every case. Cases with one prompt go together, and the draw does not depend on the order of the rows."""
    twins: dict[str, list[Entry]] = defaultdict(list)
    for case in draft.cases:
        template = case.get("prompt") or draft.shared.get("prompt") or str(case["turns"])
        prompt = fill(template, draft.shared.get("vars", {}) | case.get("vars", {}))
        twins[digest(choices.seed, gist(prompt))].append(case)
    marks = {name: {case["held_out"] for case in group if "held_out" in case} for name, group in twins.items()}
    held = {name for name in twins if True in marks[name]}
    if held:
        draft.note("The file's own held_out marks are kept, and no other case is drawn.")
        if any(len(marks[name]) > 1 for name in held):
            draft.note("A prompt that stood on both sides of the split is now held out only.")
    else:
        held = _draw({name: group for name, group in twins.items() if not marks[name]}, choices.share)
    for name, group in twins.items():
        for case in group:
            case["held_out"] = name in held


def held_out_prompts(suite: Suite, choices: Choices) -> list[str]:
    """The prompts to hold out of a suite that marks none, and whose file is not to change."""
    draft = Draft("", [{"prompt": case.prompt, "category": case.right_answer} for case in suite.training])
    for case in draft.cases if not suite.classifies else ():
        case["category"] = "all"
    hold_out(draft, choices)
    return list(dict.fromkeys(case["prompt"] for case in draft.cases if case["held_out"]))


def _draw(twins: dict[str, list[Entry]], share: float) -> set[str]:
    """Each label gives its share, and what rounding leaves over passes to the next label."""
    strata: dict[str, list[str]] = defaultdict(list)
    for name in sorted(twins):
        strata[min(map(_stratum, twins[name]))].append(name)
    held, due = set[str](), 0.0
    for names in strata.values():
        due += share * sum(len(twins[name]) for name in names)
        for name in names[:-1] or names:  # a label with several prompts keeps one to train on
            if due >= len(twins[name]) / 2 and len(held) < len(twins) - 1:
                held.add(name)
                due -= len(twins[name])
    return held


def _stratum(case: Entry) -> str:
    return digest(case.get("category") or case.get("assertions"))
