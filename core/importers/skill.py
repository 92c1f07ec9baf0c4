"""evals.json as agent-skill folders have it. Nightforge's own format passes through."""

import re
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nightforge.errors import BadInput
from nightforge.files import read_text
from nightforge.importers.draft import Draft, Entry, Prompt, key, keyed, listed
from nightforge.suite import CODE, JUDGED
from nightforge.validation import explain

STATEMENTS = ("assertions", "expectations", "expected_behavior")
_SKILL_PLACES = ("SKILL.md", "skills/*/SKILL.md", "*/SKILL.md")
_KNOWN = str.split(
    "id prompt turns vars files expected_output held_out assertions "  # a case's own, and then those that describe it
    "name eval_name title description category type tags note notes comment why rationale difficulty language source"
)
_TYPES = {*JUDGED, *CODE}
_FIELDS: dict[str, TypeAdapter[Any]] = {
    "prompt": TypeAdapter(str),
    "held_out": TypeAdapter(bool),
    "vars": TypeAdapter(dict[str, Any]),
}


def skill_beside(path: Path) -> Prompt | None:
    """The SKILL.md that a file of evals belongs to: the one beside it, or else the only one of its project."""
    found = ([*home.glob(place)] for place in _SKILL_PLACES for home in _homes(path))
    skills = next(filter(None, found), [])
    return Prompt(skills[0].resolve(), read_text(skills[0])) if len(skills) == 1 else None


def _homes(path: Path) -> list[Path]:
    return [path.parent.parent, path.parent] if path.parent.name == "evals" else [path.parent]


def read_skill(document: Entry, path: Path, draft: Draft) -> None:
    """`document` has its keys in lower case."""
    homes, draft.prompt = _homes(path), skill_beside(path)
    draft.shared = _part({name: value for name, value in document.items() if name != "evals"}, "suite", path, draft)
    for number, entry in enumerate(listed(document["evals"]), 1):
        if not isinstance(entry, dict):
            raise BadInput(f"{draft.where}, case {number}: expected an object with a `prompt`, got {entry!r:.40}")
        case = keyed(entry)
        place = f"case {case.get('id', number)}"
        if asked := next((name for name in ("prompt", "query", "question") if name in case), None):
            case["prompt"] = case.pop(asked)
        case = _part(case, place, path, draft)
        if not (case.get("prompt") or draft.shared.get("prompt", "")).strip() and not case.get("turns"):
            raise BadInput(f"{draft.where}, {place}: prompt is missing. Add it.")
        for unknown in (name for name, value in case.items() if value and name not in _KNOWN):
            draft.leave_out(f"the key {unknown!r}, which no run uses", place)
        files = []
        for name in map(str, listed(case.pop("files", None))):
            if found := next(filter(Path.is_file, (home / name.replace("\\", "/") for home in homes)), None):
                files.append(found.resolve())
            elif folder := next(filter(Path.is_dir, (home / name for home in homes)), None):
                files += sorted(file.resolve() for file in folder.rglob("*") if _is_visible(file, folder))
            else:
                draft.leave_out(f"the file {name}, which was not found", place)
        if case.get("assertions") or case.get("expected_output") or draft.shared.get("assertions"):
            draft.add(case | ({"files": files} if files else {}))
        else:
            draft.leave_out("cases with nothing to check", place)


def _is_visible(file: Path, folder: Path) -> bool:
    return file.is_file() and not any(part.startswith(".") for part in file.relative_to(folder).parts)


def _part(part: Entry, place: str, path: Path, draft: Draft) -> Entry:
    """The suite's own keys or a case's, with all statements under `assertions`."""
    for name in _FIELDS.keys() & part.keys():
        try:
            part[name] = _FIELDS[name].validate_python(part[name])
        except ValidationError as error:
            raise BadInput(f"{draft.where}, {place}, {name}: {explain(error)}") from None
    entries = [entry for name in STATEMENTS for entry in listed(part.pop(name, None))]
    assertions = [made for entry in entries if (made := _assertion(entry, place, path, draft))]
    return part | ({"assertions": assertions} if assertions else {})


def _assertion(entry: Any, place: str, path: Path, draft: Draft) -> Entry | None:
    made = keyed(entry) if isinstance(entry, dict) else {"text": entry}
    if "text" not in made and (text := made.pop("description", None) or made.pop("name", None)):
        made["text"] = text
    kind = key(made.get("type") or "binary")
    if kind not in _TYPES:
        if not made.get("text"):
            draft.leave_out(f"assertions of the type {made['type']!r}", place)
            return None
        draft.leave_out(f"the assertion type {made.pop('type')!r}: a model judges the statement instead", place)
    if kind == "python" and (named := re.fullmatch(r"(.+\.py)(:\w+)", str(made.get("value")))):
        made["value"] = f"{path.parent / named[1]}{named[2]}"
        draft.note(f"A python check names {named[1]} by its full path. Move it beside the suite to share the agent.")
    return made
