"""Fitting cases to a prompt: which variables fill its placeholders, and what the user's message is."""

import json
import re
from pathlib import Path

from nightforge.errors import BadInput
from nightforge.importers.draft import Choices, Draft, Entry, Prompt, key
from nightforge.importers.prompty import take_settings
from nightforge.importers.tables import INPUT_NAMES
from nightforge.spec.source import SYSTEM_ROLES, Chat, read_chat, read_prompt
from nightforge.templates import PLACEHOLDER, fill
from nightforge.text import one_line

_NUNJUCKS = re.compile(r"\{%.{0,200}?%\}|\{\{(?!\s*[\w.]+\s*\}\})\s*[\w(][^{}]{0,200}\}\}")
_DESCRIBING = str.split("id case_id name category kind type tags difficulty note notes description language")


def system_of(prompt: Prompt) -> str:
    return read_prompt(prompt.path or Path("prompt"), prompt.text)


def bind(draft: Draft, prompt: Prompt, choices: Choices) -> None:
    """Leaves every case with a `prompt`, or the suite with a template for them all."""
    system = system_of(prompt)
    take_settings(prompt, draft)
    if draft.system_in_records and draft.prompt and draft.prompt.text.strip() != system.strip():
        _replace_system(draft, system)
    turns, template = _conversation(read_chat(prompt.path or Path("prompt"), prompt.text)[1:], draft)
    sent = "\n".join([system, *(turn["content"] for turn in turns), template])
    if "prompt" not in draft.shared and not any(case.keys() & {"prompt", "turns"} for case in draft.cases):
        _make_messages(draft, sent, template, choices)
    elif template and not re.fullmatch(r"\s*\{\{[^{}]*\}\}\s*", template):
        draft.leave_out("the prompt's user message: the cases have their own")
    for case in draft.cases if turns else ():
        case["turns"] = [*turns, *case.get("turns", [])]
    given = {name for part in (draft.shared, *draft.cases) for name in part.get("vars", ())}
    used = "\n".join([system, *(turn["content"] for turn in turns), draft.shared.get("prompt", "")])
    for name in sorted(_names(used, doubled=True) - given):
        draft.note(f"No case has a value for {{{{{name}}}}}, so it is sent as written.")
    for code in dict.fromkeys(_NUNJUCKS.findall(f"{used}\n{_checked(draft)}") if given else ()):
        draft.leave_out(f"the template code `{one_line(code, 60)}`: it stays as written, and only names are filled")


def _replace_system(draft: Draft, system: str) -> None:
    """The user's prompt stands in for the records' system message. Where that varies, each case needs its own."""
    if draft.prompt != Prompt(None, "{{system}}"):
        draft.note("Your prompt is sent in place of the records' system message.")
    elif "system" not in _names(system):
        draft.note("Your prompt has no {{system}}, so each record's system message opens its first user message.")
        for case in draft.cases:
            first, name = (case["turns"][0], "content") if "turns" in case else (case, "prompt")
            first[name] = f"{case.pop('vars')['system']}\n\n{first[name]}".strip()


def _conversation(messages: Chat, draft: Draft) -> tuple[Chat, str]:
    """The scripted turns and the last user message, of what follows the system message."""
    last = max((at for at, message in enumerate(messages) if message["role"] == "user"), default=-1)
    turns = []
    for at, message in enumerate(messages):
        if at > last or message["role"] not in ("user", "assistant"):
            kind = "a further system" if message["role"] in SYSTEM_ROLES else f"this {message['role']}"
            draft.leave_out(f"message {at + 2} of the prompt: {kind} message cannot be sent")
        elif at < last:
            turns.append(message)
    return turns, messages[last]["content"] if last >= 0 else ""


def _make_messages(draft: Draft, sent: str, template: str, choices: Choices) -> None:
    in_prompt, in_checks = _names(sent), _names(_checked(draft))
    spelling = {key(name): name for name in sorted(in_prompt | in_checks)}
    for case in draft.cases:
        case["vars"] = {_spelt(name, case["vars"], spelling): value for name, value in case["vars"].items()}
    names = list(dict.fromkeys(name for case in draft.cases for name in case["vars"]))
    filled = [name for name in names if name in in_prompt]
    inputs = _inputs(draft, names, filled, in_checks, choices)
    open_places = (_names(template) or _names(sent, doubled=True)) - set(names)
    if len(open_places) == len(inputs) == 1 and not filled:
        filled = [open_places.pop()]
        draft.note(f"{inputs[0]!r} fills the prompt's {{{{{filled[0]}}}}}.")
        for case in draft.cases:
            case["vars"][filled[0]] = case["vars"].get(inputs[0], "")
        names, inputs = [name for name in names if name not in inputs], filled
    if not _names(template) & set(filled):
        if filled:
            draft.note("The prompt is sent as the system message, and the user's message repeats its variables.")
        slots = [f"{{{{{_slot(name)}}}}}" for name in inputs]
        lines = slots if len(inputs) == 1 else [f"{name}: {slot}" for name, slot in zip(inputs, slots, strict=True)]
        template = "\n".join([*filter(None, [template]), *lines])
    else:
        inputs = []
    needed = {*filled, *in_checks}
    for name in names:
        if name not in needed and name not in inputs:
            if key(name) in _DESCRIBING:
                draft.note(f"The column {name!r} only describes a case, and is not sent.")
            else:
                draft.leave_out(f"the column or variable {name!r}, which no prompt or assertion uses")
    _write_messages(draft, template, needed, inputs)


def _write_messages(draft: Draft, template: str, needed: set[str], inputs: list[str]) -> None:
    """A case is written with its whole prompt unless something else needs its variables."""
    keep = {name for case in draft.cases for name in case["vars"] if name in needed}
    keep |= set(inputs) if keep else set()
    cases, draft.cases = draft.cases, []
    names = dict.fromkeys(name for case in cases for name in case["vars"] if name in keep or name in inputs)
    for number, case in enumerate(cases, 1):
        given = case.pop("vars")
        variables = {_slot(name): given.get(name, "") for name in names}
        message = fill(template, variables)
        if not message.strip() or all(value == "" for value in variables.values()):
            draft.leave_out("cases whose input is empty", f"case {number}")
        else:
            draft.cases.append({"id": number, **({"vars": variables} if keep else {"prompt": message}), **case})
    if keep:
        draft.shared["prompt"] = template


def _inputs(draft: Draft, names: list[str], filled: list[str], in_checks: set[str], choices: Choices) -> list[str]:
    """The variables that make the user's message. One that only assertions use is an answer, and is never guessed."""
    by_key, options = {key(name): name for name in names}, ", ".join(names[:30])
    if not names:
        raise BadInput(f"{draft.where}: the cases have no input. Add a column or a variable that holds it.")
    if missing := [name for name in choices.inputs if key(name) not in by_key]:
        raise BadInput(f"{draft.where}: no column {missing[0]!r} for the input. Give --input-column one of: {options}")
    if (
        chosen := [by_key[key(name)] for name in choices.inputs]
        or filled
        or [by_key[n] for n in draft.inputs if n in by_key]
    ):
        return chosen
    free = [name for name in names if name not in in_checks and key(name) != "id"] or names
    found = [name for name in free if key(name) in INPUT_NAMES] or free
    if len(found) != 1:
        raise BadInput(f"{draft.where}: the input's column is not clear. Give --input-column one or more of: {options}")
    return found


def _spelt(name: str, variables: Entry, spelling: dict[str, str]) -> str:
    """The name as the placeholders write it, where only letter case or spacing differs."""
    wanted = spelling.get(key(name), name)
    return name if wanted in variables else wanted


def _slot(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _checked(draft: Draft) -> str:
    assertions = (assertion for part in (draft.shared, *draft.cases) for assertion in part.get("assertions", ()))
    return json.dumps([[one.get("text"), one.get("value")] for one in assertions], ensure_ascii=False)


def _names(text: str, doubled: bool = False) -> set[str]:
    """With `doubled`, only those in `{{ }}`: a word in single braces may be meant as it stands."""
    return {(two or one).partition(".")[0] for two, one in PLACEHOLDER.findall(text) if two or not doubled}
