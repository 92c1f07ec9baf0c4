"""Nested records as a plain table: conversations, objects of inputs, and multiple choice."""

import json
import re
from collections import Counter
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from nightforge.errors import BadInput
from nightforge.importers.chats import NotText, is_chat, read_messages
from nightforge.importers.draft import Choices, Draft, Entry, Prompt, key, keyed
from nightforge.importers.kinds import parsed
from nightforge.importers.tables import INPUT_NAMES, LABEL_NAMES, Table, as_cell, from_records

CONVERSATION = "__conversation"
"""The column that holds a case's `prompt`, `turns` and `vars` as JSON, where one user message is not all."""
ANSWER_NAME = re.compile(
    r"(expected|reference|gold|golden|ideal|correct|true)_(answer|response|text|label)|ground_?truth|reference"
)
_CHATS = ("messages", "conversations", "conversation", "contents", "input", "inputs", "prompt")
_EXPECTED = ("expected", "expected_output", "expectedoutput", "ideal", "reference_outputs", "preferred_output")
_ANSWERS = (*_EXPECTED, "chosen", "completion", "outputs", "response", *LABEL_NAMES)
_OPTIONS = ("choices", "options")
_COMPANIONS = ("instruction", "context", "contexts", "passage", "subject", "title", "body", *_OPTIONS)
"""Columns without which the question beside them cannot be answered."""
_EXPORT_FIELDS = str.split(
    "metadata dataset_id datasetid datasetname project_id projectid created created_at createdat modified_at updatedat "
    "span_id root_span_id is_root _xact_id _pagination_key origin source_run_id sourcetraceid sourceobservationid"
)


def flattened(table: Table, choices: Choices, draft: Draft) -> Table:
    """Sets `draft.inputs` where several columns make the input together."""
    records = [{name: parsed(cell) for name, cell in row.items()} for _, row in table.rows]
    named = {key(name).partition(".")[0] for name in (*choices.inputs, choices.label or "")}
    unused = [name for name in table.columns if name in _EXPORT_FIELDS and name not in named]
    if any(name in table.columns for name in _EXPECTED):  # beside it, these are what some model once answered
        unused += [name for name in ("output", "scores", "non_preferred_output") if name in {*table.columns} - named]
    if unused:
        draft.note(f"These fields are bookkeeping, and are not used: {', '.join(unused)}.")
    rows = [
        (place, _spread({name: cell for name, cell in row.items() if name not in unused}, record, draft))
        for (place, row), record in zip(table.rows, records, strict=True)
    ]
    if column := next((name for name in _CHATS if any(is_chat(parsed(row.get(name, ""))) for _, row in rows)), None):
        rows = _conversations(rows, column, draft)
    rows = _multiple_choice(rows if choices.label else _with_expected_fields(rows, draft), table.where, draft)
    made = from_records([row for _, row in rows], table.where)
    made = replace(made, rows=[(old[0], new[1]) for old, new in zip(rows, made.rows, strict=True)])
    asked = [name for name in made.columns if name in (*INPUT_NAMES, *_COMPANIONS) and name != key(choices.label)]
    if not draft.inputs and sum(name in INPUT_NAMES for name in asked) <= 1 and {*asked} & {*_COMPANIONS}:
        draft.inputs = tuple(asked)
    for place, row in made.rows:
        for name in (name for name in asked if name in INPUT_NAMES and name not in named):
            if isinstance(value := parsed(row[name]), list) and any(isinstance(item, dict) for item in value):
                raise BadInput(
                    f"{table.where}, {place}: {name!r} is a list of objects that are not chat messages. "
                    f"To send it as JSON, give --input-column {name}."
                )
    return made


Rows = list[tuple[str, dict[str, str]]]


def _spread(row: dict[str, str], record: Entry, draft: Draft) -> dict[str, str]:
    """`"inputs": {"question": ...}` gives a column for each of its fields, and an answer in messages its text."""
    for name in ("inputs", "input"):
        if isinstance(fields := record.get(name), dict) and not is_chat(fields) and fields:
            taken = {key(field): as_cell(value) for field, value in fields.items()}
            row = {other: cell for other, cell in row.items() if other != name}
            taken = {f"{name}_{field}" if field in row else field: cell for field, cell in taken.items()}
            draft.inputs = tuple(dict.fromkeys([*draft.inputs, *taken]))
            row = taken | row
    for name in _ANSWERS:
        answer = record.get(name)
        answer = next(iter(answer.values())) if isinstance(answer, dict) and len(answer) == 1 else answer
        if name in row and name not in _CHATS and is_chat(answer):
            try:
                row[name] = read_messages(answer)[-1]["content"]
            except NotText:
                row[name] = ""
    return row


def _conversations(rows: Rows, column: str, draft: Draft) -> Rows:
    """The last assistant message is the answer, unless a column holds one."""
    has_answers = any(name in row for _, row in rows for name in _ANSWERS)
    chats = []
    for place, row in rows:
        written = parsed(row.get(column, ""))
        try:
            chat = read_messages(written if is_chat(written) else {"role": "user", "content": written})
            if chat[-1]["role"] == "assistant" and not has_answers:
                row = row | {"expected_output": chat.pop()["content"]}
            if isinstance(system := parsed(row.get("systeminstruction", "")), dict):  # Gemini's
                chat = read_messages(system | {"role": "system"}) + chat
            chats.append(
                (place, {n: c for n, c in row.items() if n not in (column, "systeminstruction")}, *_split(chat))
            )
        except NotText as error:
            draft.leave_out(f"conversations with {error}", place)
    systems = Counter(system for _, _, system, _ in chats)
    varies, draft.inputs = len(systems) > 1, ()
    if varies:
        draft.note("The records have different system messages, so each case has its own in {{system}}.")
    if varies or any(systems):
        draft.prompt = Prompt(None, "{{system}}" if varies else next(iter(systems)))
        draft.system_in_records = True
    if not varies and all(len(turns) == 1 for *_, turns in chats):
        return [(place, row | {"prompt": turns[0]["content"]}) for place, row, _, turns in chats]
    return [
        (place, row | {CONVERSATION: json.dumps(_case(turns, system if varies else None))})
        for place, row, system, turns in chats
    ]


def _split(chat: list[dict[str, str]]) -> tuple[str, list[dict[str, str]]]:
    """The system prompt and the turns. A system message at the end is the question, since nothing else asks one."""
    if chat and chat[-1]["role"] == "system" and not (len(chat) > 1 and chat[-2]["role"] == "user"):
        chat = [*chat[:-1], chat[-1] | {"role": "user"}]
    turns = [message for message in chat if message["role"] != "system"]
    if not turns or turns[-1]["role"] != "user" or not turns[-1]["content"].strip():
        raise NotText("no user message before the answer")
    return "\n\n".join(message["content"] for message in chat if message["role"] == "system"), turns


def _case(turns: list[dict[str, str]], system: str | None) -> Entry:
    *earlier, last = turns
    case: Entry = {"prompt": last["content"]}
    return case | ({"turns": earlier} if earlier else {}) | ({} if system is None else {"vars": {"system": system}})


def _with_expected_fields(rows: Rows, draft: Draft) -> Rows:
    """Columns such as `expected_team` are the answer, where no other is: one as it is, and several as an object."""
    columns = dict.fromkeys(name for _, row in rows for name in row)
    if any(name in _ANSWERS or ANSWER_NAME.fullmatch(name) for name in columns):
        return rows
    names = [name for name in columns if name.startswith("expected_")]
    names = [name for name in names if all(isinstance(parsed(row.get(name, "")), str) for _, row in rows)]
    if names:
        draft.note(f"The right answer is made of: {', '.join(names)}.")

    def joined(row: dict[str, str]) -> dict[str, str]:
        fields = {name.removeprefix("expected_"): row[name] for name in names if row.get(name)}
        answer = json.dumps(fields, ensure_ascii=False) if len(names) > 1 and fields else "".join(fields.values())
        return {name: cell for name, cell in row.items() if name not in names} | {"expected": answer}

    return [(place, joined(row)) for place, row in rows] if names else rows


def _multiple_choice(rows: Rows, where: str, draft: Draft) -> Rows:
    """Options become lettered lines, and the answer its letter, whether it was given as an index or as text."""
    rows = [(place, _from_scores(row)) for place, row in rows]
    columns = rows[0][1] if rows else {}
    column = next((name for name in _OPTIONS if name in columns), None)
    answer = next((name for name in (*LABEL_NAMES, "answerkey") if name in columns), None)
    listed = [_options(parsed(row.get(column or "", ""))) for _, row in rows]
    if not column or not answer or not all(1 < len(options) <= len(ascii_uppercase) for options in listed):
        return rows
    pairs = [(options, row[answer]) for options, (_, row) in zip(listed, rows, strict=True)]
    if all(right in options for options, right in pairs):
        places = [options.index(right) for options, right in pairs]
    elif all(len(right) == 1 and right.upper() in ascii_uppercase[: len(options)] for options, right in pairs):
        places = [ascii_uppercase.index(right.upper()) for _, right in pairs]
    elif all(right.isdecimal() and len(right) < 3 for _, right in pairs):
        firsts = [n for n in (0, 1) if all(0 <= int(right) - n < len(options) for options, right in pairs)]
        if len(firsts) != 1:
            raise BadInput(
                f"{where}: it is not clear whether {answer!r} counts from 0 or from 1. Write it as a letter."
            )
        places = [int(right) - firsts[0] for _, right in pairs]
    else:
        return rows
    draft.note(f"The {column} are sent with letters, and the right answer is the letter.")
    lettered = ("".join(f"\n{ascii_uppercase[n]}. {text}" for n, text in enumerate(options)) for options in listed)
    return [
        (place, row | {column: lines, answer: ascii_uppercase[right]})
        for (place, row), lines, right in zip(rows, lettered, places, strict=True)
    ]


def _from_scores(row: dict[str, str]) -> dict[str, str]:
    """BIG-bench gives each option a score."""
    scores = parsed(row.get("target_scores", ""))
    if not isinstance(scores, dict) or list(scores.values()).count(1) != 1:
        return row
    rest = {name: cell for name, cell in row.items() if name != "target_scores"}
    return rest | {"choices": json.dumps(list(scores)), "target": next(k for k, v in scores.items() if v == 1).strip()}


def _options(value: Any) -> list[str]:
    value = keyed(value).get("text", list(value.values())) if isinstance(value, dict) else value
    return list(map(as_cell, value)) if isinstance(value, list) else []
