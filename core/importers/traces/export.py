"""A whole export: each trace's last request and answer, with its rating, under the one system prompt."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.importers.traces.chat_logs import read_conversation
from nightforge.importers.traces.formats import UNKNOWN, read_records
from nightforge.importers.traces.found import Finding, LoggedMessage, Score, TraceStep
from nightforge.importers.traces.messages import Exchange
from nightforge.importers.traces.ratings import Rating, Scales, overall
from nightforge.importers.traces.records import SUFFIXES, suffix_of
from nightforge.importers.traces.system_prompt import Likeness, main_prompt, values_in
from nightforge.text import count, gist, one_line

MAX_TRACES, LONGEST_REQUEST = 1_000_000, 60_000
KEPT, SURVEYED = 1000, 200
"""How many traces of each rating are kept to draft from, and how many are compared to find the system prompt."""


@dataclass
class Trace:
    """One request in production, and what people or evaluators said of its answer."""

    id: str
    exchange: Exchange
    rating: Rating | None = None
    comment: str = ""
    correction: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    """What stood in the placeholders of the system prompt."""


@dataclass
class Export:
    """What the files held. `sample` has different requests: those with comments first, and then the newest."""

    traces: int = 0
    bad: int = 0
    good: int = 0
    system: str = ""
    system_is_shared: bool = False
    """Whether several traces have it, so that it holds no one user's details."""
    model: str = ""
    sample: list[Trace] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


class _Indexed(NamedTuple):
    """A step whose text waits in the scratch file. Steps sort by how likely each is to be its trace's answer."""

    is_call: bool
    has_answer: bool
    ended: float
    has_system: bool
    place: int
    request: int
    answer: int
    id: str


@dataclass(slots=True)
class _Rated:
    trace: str
    step: _Indexed
    rating: Rating | None
    comment: str
    correction: str


def read_export(paths: Sequence[Path], scores: Sequence[str] = (), prompt: str | None = None) -> Export:
    """Files, or folders of them, read as one export. `prompt` is the user's own system prompt, if there is one."""
    where = ", ".join(map(shown, paths))
    with TemporaryFile() as scratch:
        index = _Index(scratch)
        for path in _files(paths):
            index.read(path, scores)
        scales = Scales(index.scores, scores)
        rated = sorted(index.rated(scales), key=lambda one: (one.step.ended, one.step.place), reverse=True)
        if not rated:
            raise BadInput(f"{where}: {index.why_empty()}")
        ratings = Counter(one.rating for one in rated)
        model = max(index.models, key=index.models.__getitem__, default="")
        export = Export(len(rated), ratings["bad"], ratings["good"], model=model)
        export.notes.append(
            f"Read {count(len(rated), 'trace')} from {' and '.join(index.formats)}: "
            f"{export.bad} bad, {export.good} good, {ratings[None]} unrated."
        )
        export.notes += scales.notes()
        export.left_out += index.left_out()
        _choose_sample(export, rated, index, prompt)
    if not export.sample:
        raise BadInput(f"{where}: no trace can become a case. Left out: {'; '.join(export.left_out)}. Export others.")
    return export


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in dict.fromkeys(paths):
        yield from sorted(one for one in path.rglob("*") if suffix_of(one) in SUFFIXES) if path.is_dir() else [path]


class _Index:
    """Steps and scores by their ids. Texts are kept in a scratch file that has no name, so memory stays small."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch, self._size = scratch, 0
        self._steps: dict[str, list[_Indexed]] = {}
        self._last_answer: dict[str, _Indexed] = {}
        self._trace_of: dict[str, str] = {}
        self._messages: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._unknown, self._first_unknown, self._unmatched = 0, "", 0
        self.scores: list[Score] = []
        self.formats: dict[str, None] = {}
        self.models = Counter[str]()

    def read(self, path: Path, scores: Sequence[str]) -> None:
        for number, (kind, record, findings) in enumerate(read_records(path, scores), 1):
            if kind == UNKNOWN:
                self._unknown += 1
                fields = one_line(", ".join(record), 200) or "no fields"
                self._first_unknown = self._first_unknown or f"{shown(path)}, record {number}, with {fields}"
            else:
                self.formats[kind] = None
                self._add(findings)
            if len(self._steps) > MAX_TRACES:
                raise BadInput(f"{shown(path)}: over the limit of {MAX_TRACES:,} traces. Export a shorter period.")
        for places in self._messages.values():
            self._add(read_conversation(sorted(map(self.load, places), key=lambda message: message.at)))
        self._messages.clear()

    def load(self, place: int) -> Any:
        self._scratch.seek(place)
        return pickle.load(self._scratch)

    def exchange(self, one: _Rated) -> Exchange:
        """Where a call ended in a tool call, the answer may be on a later step that does not repeat the request."""
        exchange: Exchange = self.load(one.step.place)
        if not exchange.answer and (later := self._last_answer.get(one.trace)) and later.ended >= one.step.ended:
            exchange.answer = self.load(later.place).answer
        return exchange

    def rated(self, scales: Scales) -> Iterator[_Rated]:
        """Each trace's answer, and any other model call that has feedback of its own."""
        by_trace: dict[str, list[Score]] = defaultdict(list)
        for score in self.scores:
            trace = score.trace if score.trace in self._steps else self._trace_of.get(score.step, "")
            if self._steps.get(trace):
                by_trace[trace].append(score)
            else:
                self._unmatched += 1
        for trace, steps in self._steps.items():
            if not steps:
                continue
            final = _final(steps)
            calls = {step.id: step for step in steps if step.is_call and step.request != final.request}
            scored: dict[_Indexed, list[Score]] = {final: []}
            for score in by_trace.get(trace, ()):
                scored.setdefault(calls.get(score.step, final), []).append(score)
            for step, scores in scored.items():
                ratings = [scales.rate(score) for score in scores]
                rating = overall(zip(scores, ratings, strict=True))
                agreeing = (score for score, own in zip(scores, ratings, strict=True) if own in (rating, None))
                comment = "\n".join(dict.fromkeys(filter(None, map(scales.comment, agreeing))))
                correction = next((score.correction for score in scores if score.correction), "")
                yield _Rated(trace, step, rating or ("bad" if correction else None), comment, correction)

    def left_out(self) -> Iterator[str]:
        if self._unknown:
            yield f"{count(self._unknown, 'record')} in no known format (the first: {self._first_unknown})"
        if empty := sum(not steps for steps in self._steps.values()):
            yield f"{count(empty, 'trace')} with no user's message that can be read"
        if self._unmatched:
            yield f"{count(self._unmatched, 'score')} for which there is no such trace"

    def why_empty(self) -> str:
        if self.formats:
            return (
                f"the records are from {' and '.join(self.formats)}, but none has a user's message that can be read. "
                "Export the model calls with their inputs and outputs; OpenTelemetry records those only on request."
            )
        return (
            f"no traces were found{f' (the first record: {self._first_unknown})' if self._unknown else ''}. Give an "
            "export of OpenTelemetry, Phoenix, Langfuse or LangSmith, or records with `messages`, "
            "or with `input` and `output`. A table needs a header row."
        )

    def _add(self, findings: Iterable[Finding]) -> None:
        for found in findings:
            match found:
                case Score():
                    self.scores.append(found)
                case LoggedMessage():
                    self._messages[found.trace, found.step].append(self._store(found))
                case TraceStep(exchange=exchange):
                    steps = self._steps.setdefault(trace := found.trace or found.id, [])
                    if found.id:
                        self._trace_of[found.id] = trace
                    if found.model and found.is_call:
                        self.models[found.model] += 1
                    if exchange:
                        request = hash((exchange.system, exchange.prompt, len(exchange.turns)))
                        order = found.is_call, bool(exchange.answer), found.ended, bool(exchange.system)
                        step = _Indexed(*order, self._store(exchange), request, hash(exchange.answer), found.id)
                        if exchange.has_request:
                            steps.append(step)
                        if exchange.answer and step.ended >= self._last_answer.get(trace, step).ended:
                            self._last_answer[trace] = step

    def _store(self, value: object) -> int:
        place = self._size
        if self._scratch.tell() != place:
            self._scratch.seek(place)
        self._size += self._scratch.write(pickle.dumps(value))
        return place


def _final(steps: list[_Indexed]) -> _Indexed:
    """The model call whose answer the app returned, or else the last. A later call may only write a title."""
    returned = max((step for step in steps if step.has_answer and not step.is_call), default=None)

    def rank(step: _Indexed) -> tuple[object, ...]:
        was_returned = returned is not None and step.answer == returned.answer
        return was_returned and step.has_system, step.is_call, was_returned, step

    return max(steps, key=rank)


def _choose_sample(export: Export, rated: list[_Rated], index: _Index, own_prompt: str | None) -> None:
    """Finds the system prompt, and keeps traces that were made with it."""
    surveyed = [index.load(one.step.place).system for one in rated[:: -(-len(rated) // SURVEYED)]]
    own = Likeness(own_prompt or "")
    alike = [system for system in surveyed if own_prompt and own.matches(Likeness(system))]
    export.system, family = main_prompt(alike or surveyed)
    export.system_is_shared = export.system not in family or surveyed.count(export.system) > 1
    if own_prompt and family and not alike:
        export.notes.append("The traces were made with a system prompt unlike yours. Check that they are this agent's.")
    elif len(family) > 1 and not own_prompt:
        taken = "the newest common one is taken" if export.system in family else "what differs becomes a variable"
        export.notes.append(f"The system prompt differs between traces: {taken}.")
    template = own_prompt or export.system
    is_template = export.system not in family or bool(own_prompt)
    likeness, seen, left_out = Likeness(family[0] if family else ""), set[str](), Counter[str]()

    def usable(ones: Iterable[_Rated]) -> Iterator[Trace]:
        for one in ones:
            exchange = index.exchange(one)
            variables = values_in(template, exchange.system) if is_template else {}
            texts = [exchange.prompt, *(text for _, text in exchange.turns), *(variables or {}).values()]
            if exchange.system and not (variables or likeness.matches(Likeness(exchange.system))):
                left_out[" with another system prompt (to take those, give that prompt as --from)"] += 1
            elif exchange.has_media:
                left_out[" with images, sound or files"] += 1
            elif sum(map(len, texts)) > LONGEST_REQUEST:
                left_out[f" of over {LONGEST_REQUEST:,} characters"] += 1
            elif variables is None and not own_prompt:
                left_out[" that the system prompt's variables do not fit"] += 1
            elif (key := gist("\n".join(texts))) in seen:
                left_out[" with a repeated request"] += 1
            else:
                seen.add(key)
                exchange.system = ""
                yield Trace(one.trace, exchange, one.rating, one.comment, one.correction, variables or {})

    for rating in ("bad", "good", None):
        alike_rated = sorted((one for one in rated if one.rating == rating), key=lambda one: not one.comment)
        export.sample += islice(usable(alike_rated), KEPT)
    if own_prompt and "{{" in own_prompt and (unfilled := sum(not trace.variables for trace in export.sample)):
        export.notes.append(f"No values for your prompt's placeholders were found in {count(unfilled, 'trace')}.")
    export.left_out += [count(number, "trace") + why for why, number in left_out.items()]
