"""An app's own logs: a record for each conversation, each request and its answer, or each message."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from nightforge.importers.traces.found import Finding, LoggedMessage, Score, TraceStep, first, moment, text_of
from nightforge.importers.traces.messages import (
    decoded,
    exchange_from,
    exchange_of,
    instructions,
    messages_in,
    role_of,
)
from nightforge.importers.traces.ratings import score_key
from nightforge.importers.traces.records import Record, plain_name, plainly_named

MOST_MESSAGES = 200
"""Of a logged conversation, before an answer."""
_CHATS = ("messages", "conversation", "conversations", "chat", "turns", "transcript", "history")
_REQUESTS = (
    *(
        who + what
        for who in ("", "user", "customer")
        for what in str.split("request input prompt question query message")
    ),
    *("inputs", "usertext", "text", "user", "human"),
)
_REPLIES = (
    *(
        who + what
        for who in ("", "assistant", "bot", "chatbot", "ai", "model", "llm", "agent", "generated", "raw", "final")
        for what in str.split("response output completion answer reply")
    ),
    *("outputs", "assistantmessage", "botmessage", "aimessage", "assistant", "bot", "ai"),
)
_SYSTEMS = ("system", "systemprompt", "systemmessage", "instructions")
_COMMENTS = ("comment", "comments", "feedbackcomment", "feedbacktext", "usercomment", "reason", "explanation", "note")
_CORRECTIONS = ("correction", "correctedanswer", "correctedoutput")
_RATINGS = frozenset(
    str.split(
        "feedback userfeedback rating userrating score userscore feedbackscore scores thumbs thumb thumbsup thumbsdown "
        "vote liked disliked helpful stars csat ishelpful washelpful isgood iscorrect useful"
    )
)
_CONVERSATIONS = ("conversationid", "sessionid", "threadid", "chatid", "traceid")


def is_logged_message(record: Record) -> bool:
    return bool(role_of(record)) and not record.keys().isdisjoint(("content", "text", "message", "parts"))


def is_chat_log(record: Record) -> bool:
    has_both = not (record.keys().isdisjoint(_REQUESTS) or record.keys().isdisjoint(_REPLIES))
    return has_both or bool(_chat(record)) or is_logged_message(record)


def is_conversation(value: list[Any]) -> bool:
    """Whether a list is the messages of one conversation, rather than rows from many."""
    return bool(value and role_of(value[0])) and not any(plain_name(name) in _CONVERSATIONS for name in value[0])


def read_chat_log(record: Record, raw: Record, place: str, more_scores: Sequence[str]) -> Iterator[Finding]:
    """A record's own `id` may be a user's or a session's, so its place in the file names it."""
    ended, chat = moment(first(record, "timestamp", "createdat", "time")), _chat(record)
    if not chat and is_logged_message(record):
        trace = text_of(record, *_CONVERSATIONS) or place.rpartition("#")[0]
        yield from _logged(record, raw, trace, ended)
        return
    reply, system = first(record, *_REPLIES), first(record, *_SYSTEMS)
    model = text_of(record, "model")
    if chat and reply is None and (record.keys().isdisjoint(_REQUESTS) or "messages" in record):
        messages = [LoggedMessage(place, "", one) for one in instructions(system)]
        for item in chat:
            messages += _logged(plainly_named(item), item, place, ended)
        yield from (
            replace(one, model=model) if isinstance(one, TraceStep) else one for one in read_conversation(messages)
        )
    else:
        request = chat if "messages" in record else [*chat, first(record, *_REQUESTS)]
        yield TraceStep(place, "", exchange_from(request, reply, system), ended, model=model)
    yield from _scores(record, raw, place)
    for name in {score_key(name) for name in more_scores} - _RATINGS:
        yield from _rating(place, name, decoded(record.get(name)))


def read_conversation(logged: Sequence[LoggedMessage]) -> Iterator[TraceStep | Score]:
    """The last answer in a conversation, and each earlier one that has feedback of its own."""
    messages = [one.message for one in logged]
    system = [one for one in messages[:MOST_MESSAGES] if one.role == "system"]
    answers = [at for at, one in enumerate(messages) if one.role == "assistant"]
    last = answers[-1] if answers else len(messages) - 1
    for at, one in enumerate(logged):
        if at == last or (one.scores and at < last):
            step = one.step or f"{one.trace}/{at}"
            yield TraceStep(
                one.trace, step, exchange_of(system + messages[max(0, at + 1 - MOST_MESSAGES) : at + 1]), one.at
            )
            later = logged[at:] if at == last else [one]
            yield from (replace(score, step=step) for message in later for score in message.scores)


def _logged(record: Record, raw: Any, trace: str, at: float) -> Iterator[LoggedMessage]:
    scores = tuple(_scores(record, raw, trace)) if record else ()
    for message in messages_in(record if role_of(record) and not role_of(raw) else raw, "user"):
        yield LoggedMessage(trace, "", message, at, scores)


def _chat(record: Record) -> list[Any]:
    for name in _CHATS:
        if isinstance(value := decoded(record.get(name)), list) and value and role_of(value[0]):
            return value
    return []


def _scores(record: Record, raw: Record, trace: str) -> Iterator[Score]:
    comment, correction = text_of(record, *_COMMENTS), text_of(record, *_CORRECTIONS)
    if comment or correction:
        yield Score(trace, "", "", comment=comment, correction=correction)
    for name, cell in raw.items():
        if plain_name(name) in _RATINGS:
            yield from _rating(trace, name.strip(), decoded(cell))
        elif plain_name(name) == "metadata" and isinstance(inner := decoded(cell), dict):
            yield from _scores(plainly_named(inner), inner, trace)


def _rating(trace: str, name: str, value: Any) -> Iterator[Score]:
    """A bare value, an object with a value and a comment, an object of named values, or a list of those."""
    if isinstance(value, list):
        for item in value:
            yield from _rating(trace, name, item)
    elif isinstance(value, dict) and plain_name(name) == "scores" and "value" not in value:
        for inner, item in value.items():
            yield from _rating(trace, inner, item)
    elif isinstance(value, dict):
        entry = plainly_named(value)
        yield from _scores({name: entry.get(name) for name in _CORRECTIONS}, {}, trace)
        field = next((field for field in entry if field in _RATINGS), None)
        name = text_of(entry, "name", "key") or (field if field and field != "score" else name)
        label, comment = first(entry, "label", "type", "sentiment"), text_of(entry, *_COMMENTS, "text")
        yield Score(trace, "", name, entry[field] if field else entry.get("value"), label, comment)
    elif value is not None and value != "":
        yield Score(trace, "", name, value)
