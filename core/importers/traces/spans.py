"""OpenTelemetry spans and log records, with the attributes of the GenAI conventions or of OpenInference."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from nightforge.importers.traces.found import Finding, LoggedMessage, Score, TraceStep, first, moment, text_of
from nightforge.importers.traces.messages import Exchange, decoded, exchange_from, messages_in
from nightforge.importers.traces.records import Record, plain_name, plainly_named

_CALL_INPUTS = (
    "gen_ai.input.messages",
    "llm.input_messages",
    "gen_ai.prompt",
    "ai.prompt.messages",
    "gcp.vertex.agent.llm_request",
    "llm.prompts",
)
_INPUTS = (*_CALL_INPUTS, "ai.prompt", "langfuse.observation.input", "input.value")
_OUTPUTS = (
    "gen_ai.output.messages",
    "llm.output_messages",
    "gen_ai.completion",
    "ai.response.text",
    "gcp.vertex.agent.llm_response",
    "langfuse.observation.output",
    "output.value",
)
_MODELS = ("gen_ai.request.model", "llm.model_name", "gen_ai.response.model")
_KINDS = ("openinference.span.kind", "gen_ai.operation.name", "langfuse.observation.type")
_SCORES = ("annotations", "evaluations", "trace.annotations", "trace.evaluations")
_SYSTEM, _RESULT = "gen_ai.system_instructions", "gen_ai.evaluation"
_WANTED = re.compile(
    rf"({'|'.join(map(re.escape, (*_INPUTS, *_OUTPUTS, *_MODELS, *_KINDS, *_SCORES, _SYSTEM, _RESULT)))})(?:\.(.+))?"
)
_CALLS = ("llm", "chat", "text_completion", "generate_content", "generation")
_NO_REQUESTS = ("tool", "execute_tool", "retriever", "retrieval", "embedding", "embeddings", "reranker", "evaluator")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")


def is_span(record: Record) -> bool:
    context = record.get("context")
    has_id = "spanid" in record or "context.spanid" in record or (isinstance(context, dict) and "span_id" in context)
    return has_id and not record.keys() & {"input", "messages"}


def read_span(record: Record, raw: Record) -> Iterator[Finding]:
    """OTLP JSON, Jaeger's and Phoenix's downloads, and the console exporter's output."""
    trace, span = _ids(record)
    written = _pairs(first(record, "attributes", "tags"))
    written |= {name[11:]: value for name, value in raw.items() if name.startswith("attributes.") and value is not None}
    ended = moment(first(record, "endtimeunixnano", "endtime", "timeunixnano", "starttime"))
    events = [plainly_named(event) for event in _listed(first(record, "events", "logs"))]
    if "body" in record or "eventname" in record:
        events, written = [record], {}
    scored = _scored_span(record) or (trace, span)
    has_messages = False
    for event in events:
        details = _pairs(first(event, "attributes", "fields"))
        name = text_of(event, "eventname", "name") or text_of(details, "event.name", "otel.event.name", "event")
        if kind := _MESSAGE_EVENT.fullmatch(name):
            has_messages, body = True, decoded(_value(event.get("body"))) or details
            body = body.get("message", body) if isinstance(body, dict) else body
            role = kind[1] or "assistant"
            for message in messages_in(body | {"role": role} if isinstance(body, dict) else [role, body], role):
                yield LoggedMessage(trace, span, message, ended)
        elif name == "gen_ai.evaluation.result":
            yield from _scores(_attributes(details), *scored)
        else:
            written |= details
    attributes = _attributes(written)
    yield from _scores(attributes, *scored)
    yield from _scores({"annotations": decoded(record.get("annotations"))}, trace, span)
    step_kind = (text_of(attributes, *_KINDS) or text_of(record, "spankind")).lower()
    is_call = step_kind in _CALLS or (not step_kind and any(name in attributes for name in _CALL_INPUTS))
    if attributes and step_kind not in _NO_REQUESTS:
        found = None if has_messages and not first(attributes, *_INPUTS) else _exchange(attributes)
        yield TraceStep(trace, span, found, ended, is_call, text_of(attributes, *_MODELS))


def exchange_in(attributes: Any) -> Exchange | None:
    """The call that a span's attributes describe."""
    return _exchange(_attributes(_pairs(attributes)))


def _exchange(attributes: Record) -> Exchange | None:
    reply, system = first(attributes, *_OUTPUTS), attributes.get(_SYSTEM)
    found = (exchange_from(attributes[name], reply, system) for name in _INPUTS if name in attributes)
    return next((one for one in found if one and one.has_request), None) or exchange_from(None, reply)


def _ids(record: Record) -> tuple[str, str]:
    record = record | plainly_named(record.get("context"))
    return text_of(record, "traceid", "context.traceid"), text_of(record, "spanid", "context.spanid")


def _scored_span(record: Record) -> tuple[str, str] | None:
    """Feedback that came after a span ended is on another span, which links to it."""
    links = _listed(record.get("links"))
    return _ids(plainly_named(links[0])) if len(links) == 1 else None


def _scores(attributes: Record, trace: str, span: str) -> Iterator[Score]:
    if isinstance(result := attributes.get(_RESULT), dict):
        score = plainly_named(result.get("score"))
        name, why = text_of(result, "name"), text_of(result, "explanation")
        yield Score(trace, span, name, score.get("value"), score.get("label"), why)
    for key in _SCORES:
        for entry in map(plainly_named, _listed(attributes.get(key))):
            entry |= plainly_named(first(entry, "annotation", "evaluation", "result"))
            name, why = text_of(entry, "name"), text_of(entry, "explanation")
            yield Score(trace, "" if "." in key else span, name, entry.get("score"), entry.get("label"), why)


def _listed(value: Any) -> list[Any]:
    return value if value and isinstance(value := decoded(value), list) else []


def _pairs(written: Any, prefix: str = "") -> Record:
    """Attributes by their dotted names, from a list of keys and values or from nested objects."""
    if isinstance(written := decoded(written), list):
        return {str(pair.get("key")): _value(pair.get("value")) for pair in written if isinstance(pair, dict)}
    pairs: Record = {}
    for name, value in written.items() if isinstance(written, dict) else ():
        pairs |= _pairs(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return pairs


def _value(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value, dict) or len(value) != 1:
        return value
    ((kind, inner),) = value.items()
    if (kind := plain_name(kind)) == "arrayvalue":
        return list(map(_value, _listed(plainly_named(inner).get("values"))))
    if kind == "kvlistvalue":
        return _pairs(plainly_named(inner).get("values"))
    return inner if kind.endswith("value") else value


@lru_cache(4096)
def _path(name: str) -> tuple[str, ...]:
    match = _WANTED.fullmatch(name)
    return () if not match else (match[1], *match[2].split(".")) if match[2] else (match[1],)


def _attributes(pairs: Record) -> Record:
    """The attributes of use here. Names such as `llm.input_messages.0.message.role` become lists and objects."""
    tree: Record = {}
    for name, value in pairs.items():
        if path := _path(name):
            _put(tree, path, value)
    return {name: _unflattened(decoded(v) if name == "llm.input_messages" else v) for name, v in tree.items()}


def _put(tree: Record, path: tuple[str, ...] | list[str], value: Any) -> None:
    for step in path[:-1]:
        if not isinstance(tree.get(step), dict):
            tree[step] = {}
        tree = tree[step]
    tree.setdefault(path[-1], value)


def _unflattened(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unflattened, value))
    if not isinstance(value, dict):
        return value
    if value and all(map(str.isdecimal, value)):
        return [_unflattened(value[index]) for index in sorted(value, key=lambda index: (len(index), index))]
    tree: Record = {}
    for name, item in value.items():
        _put(tree, name.split("."), _unflattened(item))
    return tree
