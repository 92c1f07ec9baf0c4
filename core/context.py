"""What goes with a request, each tier within its budget of tokens. The spec and the request are never cut."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from html import escape
from typing import Any

from nightforge.models import Message
from nightforge.text import sentences, words
from nightforge.tokens import count_tokens, fits

SUMMARY_SHARE = 0.25
LONGEST_SENTENCE = 300
_OUR_TAGS = re.compile(r"<(?=/?(reference|episode|earlier_conversation)\b)", re.IGNORECASE)


@dataclass(frozen=True)
class Passage:
    """A piece of retrieved text, and where it came from."""

    source: str
    text: str


@dataclass(frozen=True)
class Context:
    """What accompanies a request: reference passages, past episodes, and a digest of older turns."""

    knowledge: tuple[Passage, ...] = ()
    episodes: tuple[Passage, ...] = ()
    earlier: str = ""
    """A summary of the turns that no longer fit."""

    def before(self, request: str) -> str:
        """It goes in the last turn, so that all requests still share a cached prefix."""
        blocks = [tagged("reference", passage) for passage in self.knowledge]
        blocks += [tagged("episode", passage) for passage in self.episodes]
        blocks += [tagged("earlier_conversation", Passage("summary", self.earlier))] if self.earlier else []
        return "\n\n".join([*blocks, request])

    def as_json(self) -> dict[str, Any]:
        return {tier: value for tier, value in asdict(self).items() if value}


def tagged(tag: str, passage: Passage) -> str:
    return f'<{tag} source="{escape(passage.source)}">\n{_OUR_TAGS.sub("&lt;", passage.text)}\n</{tag}>'


def fit_passages(passages: Sequence[Passage], budget: int, request: str) -> tuple[Passage, ...]:
    """The best passages whole, and a summary of the rest."""
    kept, room = _trim([passage.text for passage in passages], budget)
    summary = summarise([passage.text for passage in passages[kept:]], room, request)
    return (*passages[:kept], *([Passage("summary", summary)] if summary else []))


def fit_conversation(conversation: Sequence[Message], budget: int) -> tuple[tuple[Message, ...], str]:
    """The request with the latest turns before it, and a summary of the older ones, whose images it keeps."""
    *earlier, request = conversation
    kept, room = _trim([turn.text for turn in reversed(earlier)], budget)
    start = len(earlier) - kept
    while start and conversation[start].role != "user":
        start += 1
    dropped = [f"{turn.role}: {sentence}" for turn in earlier[:start] for sentence in sentences(turn.text)]
    first, *rest = conversation[start:]
    attachments = tuple(one for turn in conversation[: start + 1] for one in turn.attachments)
    return (replace(first, attachments=attachments), *rest), summarise(dropped, room, request.text)


def summarise(texts: Sequence[str], budget: int, request: str) -> str:
    """The sentences that share the rarest words with the request, in their order. It costs no call."""
    pieces = [
        sentence[at : at + LONGEST_SENTENCE]
        for text in texts
        for sentence in sentences(text)
        for at in range(0, len(sentence), LONGEST_SENTENCE)
    ]
    pieces, asked = list(dict.fromkeys(pieces)), set(words(request))
    shared = [asked.intersection(words(piece)) for piece in pieces]
    spread = dict.fromkeys(asked, 0)
    for word in (word for found in shared for word in found):
        spread[word] += 1
    chosen = []
    for number in sorted(range(len(pieces)), key=lambda n: -sum(1 / spread[word] for word in sorted(shared[n]))):
        if (cost := count_tokens(pieces[number]) + 1) <= budget:
            chosen.append(number)
            budget -= cost
    return "\n".join(pieces[number] for number in sorted(chosen))


def _trim(texts: Sequence[str], budget: int) -> tuple[int, int]:
    """How many of the first texts stay whole, and the tokens left for a summary of the others."""
    if fits("\n".join(texts), budget):
        return len(texts), 0
    room = budget
    for kept, text in enumerate(texts):
        if room - (cost := count_tokens(text) + 1) < SUMMARY_SHARE * budget:
            return kept, room
        room -= cost
    return len(texts), 0
