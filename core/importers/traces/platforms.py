"""Langfuse's traces, observations and scores, and LangSmith's runs and feedback."""

from collections.abc import Iterator
from typing import Any

from nightforge.importers.traces.found import Finding, Score, TraceStep, first, moment, text_of
from nightforge.importers.traces.messages import decoded, exchange_from, messages_in
from nightforge.importers.traces.records import Record, plain_name
from nightforge.importers.traces.spans import exchange_in

_APP_STEPS = ("span", "agent", "chain")
_OBSERVATIONS = (*_APP_STEPS, "generation", "event", "tool", "retriever", "evaluator", "embedding", "guardrail")
_NO_SCORES = frozenset(
    str.split("input output metadata tags tracetags comments observations scores toolcalls toolcallnames")
)


def is_langfuse(record: Record) -> bool:
    if "traceid" in record:
        return str(record.get("type")).lower() in _OBSERVATIONS or _is_score(record)
    return "id" in record and not record.keys().isdisjoint(("bookmarked", "htmlpath", "observations"))


def read_langfuse(record: Record, raw: Record) -> Iterator[Finding]:
    own = text_of(record, "id")
    trace, kind = text_of(record, "traceid") or own, text_of(record, "type").lower()
    if _is_score(record):
        step, name, comment = (text_of(record, name) for name in ("observationid", "name", "comment"))
        if record.get("datatype") == "CORRECTION":
            yield Score(trace, step, name, correction=_answer(first(record, "longstringvalue", "stringvalue", "value")))
        else:
            label = record.get("stringvalue")  # a category's number has no order
            value = None if label and record.get("datatype") == "CATEGORICAL" else record.get("value")
            yield Score(trace, step, name, value, label, comment)
        return
    if kind in ("", "generation", *_APP_STEPS):
        exchange, metadata = exchange_from(record.get("input"), record.get("output")), decoded(record.get("metadata"))
        if not (exchange and exchange.system) and isinstance(metadata, dict):
            original = exchange_in(metadata.get("attributes") or metadata)  # as OpenTelemetry sent it
            if original and (original.system or not (exchange and exchange.has_request)):
                exchange = original
        ended, model = moment(first(record, "endtime", "starttime")), text_of(record, "model", "providedmodelname")
        yield TraceStep(trace, own, exchange, ended or moment(record.get("timestamp")), kind == "generation", model)
    for name, cell in raw.items():  # a table's export has a column for each score, with a list in it
        if plain_name(name) not in _NO_SCORES and isinstance(values := decoded(cell), list):
            yield from (Score(trace, own, name, value) for value in values if not isinstance(value, dict | list))


def is_langsmith(record: Record) -> bool:
    return "runtype" in record or "dottedorder" in record or ("runid" in record and "key" in record)


def read_langsmith(record: Record, raw: Record) -> Iterator[Finding]:
    if "key" in record:
        trace, run, name, comment = (text_of(record, name) for name in ("traceid", "runid", "key", "comment"))
        yield Score(
            trace, run, name, record.get("score"), record.get("value"), comment, _answer(record.get("correction"))
        )
        return
    run, is_call = text_of(record, "id", "runid"), record.get("runtype") in ("llm", "chat_model")
    trace = text_of(record, "traceid", "parentrunid") or run
    readable = is_call or record.get("runtype", "chain") == "chain"
    exchange = exchange_from(record.get("inputs"), record.get("outputs")) if readable else None
    model = _object(_object(record.get("extra")).get("metadata")).get("ls_model_name")
    yield TraceStep(trace, run, exchange, moment(first(record, "endtime", "starttime")), is_call, str(model or ""))
    for name, stats in _object(record.get("feedbackstats")).items():
        stats = stats if isinstance(stats := decoded(stats), dict) else {"avg": stats}
        comments = stats.get("comments")
        comment = "\n".join(map(str, filter(None, comments))) if isinstance(comments, list) else ""
        for label in _object(stats.get("values")) or [None]:
            yield Score(trace, run, name, stats.get("avg"), label, comment)


def _is_score(record: Record) -> bool:
    return "name" in record and ("value" in record or "stringvalue" in record)


def _object(value: Any) -> Record:
    return value if isinstance(value := decoded(value), dict) else {}


def _answer(correction: Any) -> str:
    found = messages_in(correction, "assistant")
    return found[-1].text if found else str(correction or "")
