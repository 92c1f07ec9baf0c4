"""Turns assertions into rules. The model never hears that a check failed: a small one then writes the opposite rule."""

import json
import re
from typing import Any

from nightforge.concurrency import gather_or_cancel
from nightforge.errors import BadEdit
from nightforge.models import Ask
from nightforge.proposer.steps_demands import Demand, reply_schema
from nightforge.proposer.steps_talk import one_line, stems, words

FAITHFUL = 0.7
"""A command must keep this share of its assertion's words."""

_COMMAND = "Rewrite the statement as a command."
_COMMANDS = (
    ("Statement: The reply mentions the price", "Command: Mention the price."),
    ("Statement: Output is a bulleted list", "Command: Reply with a bulleted list."),
    ("Statement: No emojis are used", "Command: Do not use emojis."),
    ("Statement: The title is the first line of the text", "Command: Use the first line of the text as the title."),
)
_DEFINE = "List a few things that messages with the label are about."
_DEFINITIONS = (
    ("Assistant: You sort emails for a school.\nLabel: absence", "About: illness, days off, being late"),
    ("Assistant: You help the guests of a hotel.\nLabel: housekeeping", "About: towels, cleaning, bed sheets"),
)
_FILLER = stems("the reply response output answer are has does and that with contains includes")
_NEGATIONS = {"no", "not", "never", "without", "avoid", "avoids", "t"}


async def command(ask: Ask, demand: Demand) -> str:
    """The assertion as a command, or in its own words when the model's version strays from it."""
    statement = demand.group.text
    line = await one_line(ask, _COMMAND, _COMMANDS, f"Statement: {statement}", "Command:")
    rule = line.removeprefix("Command:").strip()
    return _with_label(rule, demand) if _faithful(rule, statement) else verbatim(demand)


def format_rule(demand: Demand) -> str:
    """The shape that a check demands of the whole reply, which says more than the assertion's text. Else nothing."""
    if demand.kind == "one_of":
        return f"Reply with only one of these: {', '.join(map(str, demand.value))}."
    schema = reply_schema([demand])
    return f"Reply with only JSON, in this form: {_form(schema)}" if schema else ""


def _form(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "..."
    if "enum" in schema or "const" in schema:
        values = schema["enum"] if "enum" in schema else [schema["const"]]
        return " or ".join(json.dumps(value, ensure_ascii=False) for value in values)
    if "properties" in schema:
        return "{" + ", ".join(f'"{key}": {_form(part)}' for key, part in schema["properties"].items()) + "}"
    if "items" in schema:
        return f"[{_form(schema['items'])}, ...]"
    kinds = schema.get("type", "...")
    return " or ".join(kinds) if isinstance(kinds, list) else str(kinds)


def verbatim(demand: Demand) -> str:
    return _with_label(f"Make sure of this: {demand.group.text.rstrip('.')}.", demand)


async def definitions(ask: Ask, role: str, classes: list[Demand]) -> str:
    """A line for each label, on when to give it."""
    questions = [f"Assistant: {role}\nLabel: {demand.topic}" for demand in classes]
    lines = await gather_or_cancel(one_line(ask, _DEFINE, _DEFINITIONS, question, "About:") for question in questions)
    subjects = [", ".join(line.removeprefix("About:").strip(" .").split(", ")[:4]) for line in lines]
    rules = [f'- Use "{d.label}" for {subject}.' for d, subject in zip(classes, subjects, strict=True) if subject]
    if not rules:
        raise BadEdit("the model defined no label")
    return "\n".join(rules)


def rules_of(section: str) -> list[str]:
    """The bullets of a section, without their marks."""
    return re.findall(r"^[ \t]*(?:[-*+]|\d+[.)])[ \t]+(.*\S)", section, re.MULTILINE)


def overlap(rule: str, statement: str) -> float:
    """The share of the statement's telling words that the rule has."""
    telling = stems(statement) - _FILLER
    return len(telling & stems(rule)) / max(len(telling), 1)


def _faithful(rule: str, statement: str) -> bool:
    ours, theirs = set(words(rule)), set(words(statement))
    return (
        overlap(rule, statement) >= FAITHFUL
        and bool(ours & _NEGATIONS) == bool(theirs & _NEGATIONS)
        and set(filter(str.isdigit, ours)) == set(filter(str.isdigit, theirs))
    )


def _with_label(rule: str, demand: Demand) -> str:
    return rule if demand.label in rule else f'{rule} Write "{demand.label}" exactly.'
