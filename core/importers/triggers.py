"""Trigger cases: requests that should, or should not, make an agent load a skill. They test its description."""

from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.importers.draft import Draft, Entry, key, keyed
from nightforge.importers.kinds import assertion_for
from nightforge.importers.skill import STATEMENTS, skill_beside

FRAME = """\
<!-- LOCKED -->
You are an agent that can load skills. You decide from a skill's description alone, and load it only if it suits the \
request. Do not carry out the user's request. Reply with one word: yes if you would load this skill for it, or else no.

The skill's description:"""
LONGEST_SPEC = len(FRAME.partition("\n")[2]) + 1024
"""The Agent Skills specification allows a description 1,024 characters."""
_LISTS = {"should_trigger": True, "should_not_trigger": False, "shouldtrigger": True, "shouldnottrigger": False}
_QUERIES = ("query", "prompt", "input", "text")


def trigger_cases(document: Any) -> list[Entry]:
    """Records that each have `should_trigger`, or none if the document holds other cases."""
    lists = keyed(document) if isinstance(document, dict) else {"": document}
    records = [
        (keyed(one) if isinstance(one, dict) else {"query": one})
        | ({"should_trigger": _LISTS[name]} if name in _LISTS else {})
        for name, items in lists.items()
        if isinstance(items, list) and (name in _LISTS or all(isinstance(one, dict) for one in items))
        for one in items
    ]
    triggers = [one for one in records if "should_trigger" in one and not any(one.get(name) for name in STATEMENTS)]
    return triggers if len(triggers) == len(records) else []


def read_triggers(records: list[Entry], path: Path, draft: Draft) -> None:
    draft.prompt, draft.trigger_frame = skill_beside(path), FRAME
    draft.shared |= {"labels": ["yes", "no"], "objective": "macro_f1"}
    for number, record in enumerate(records, 1):
        query = next((record[name] for name in _QUERIES if name in record), None)
        answer = {"true": "yes", "yes": "yes", "false": "no", "no": "no"}.get(key(record["should_trigger"]))
        if not isinstance(query, str) or not query.strip() or not answer:
            raise BadInput(f"{draft.where}, case {number}: it needs a `query`, and `should_trigger` as true or false.")
        draft.add({"prompt": query, "expected_output": answer, "assertions": [assertion_for("label", answer)]})
    draft.note(
        "These are trigger cases: the model is shown the skill's description, and says whether it would load it."
    )
