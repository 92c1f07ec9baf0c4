"""Checks that compare a reply's final answer with the right one: a label, a number, or one of some short answers."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nightforge.grading.checks import as_text
from nightforge.grading.classes import LabelSet
from nightforge.grading.numbers import expected_number, final_number, only_number
from nightforge.grading.statements import announced, bare, clauses, plain
from nightforge.text import gist, one_line

TYPES = ("label", "number", "answer")
STATEMENTS = {
    "number": "The final number is the right answer",
    "answer": "The final answer is a right one",
}
"""One wording for all cases, so that their evidence pools and no case's answer shows."""
_LINK = r"(?i)\b(?:is|are|was|were|be|it's|that's|by|in|on|at|called|so|therefore|thus)\b,?|[:=]"
_ASIDE = r"(?i),? (?:because|since|which|who)\b| \(| - |\u2014"


@dataclass(frozen=True)
class AnswerCheck:
    """Passes a reply whose final answer is an accepted one."""

    accepted: tuple[str, ...]
    read: Callable[[str], str | None]
    """A reply's final answer, spelt as in `accepted` when it is right. None when it has no clear one."""
    noun: str

    def __call__(self, output: str) -> tuple[float, str]:
        given, wanted = self.read(output), one_line(" or ".join(self.accepted), 200)
        said = f"no clear final {self.noun}" if given is None else f"answered {one_line(given, 200)}"
        return (1.0, said) if given in self.accepted else (0.0, f"{said}, expected {wanted}")


def build(kind: str, value: Any, labels: LabelSet) -> AnswerCheck:
    """A label check adds its value to the suite's `labels`. Raises ValueError when the value does not suit the type."""
    accepted = tuple(map(as_text, value if isinstance(value, list) and value else [value]))
    if kind == "label":
        labels.labels |= dict.fromkeys(accepted)
        return AnswerCheck(accepted, lambda reply: _as_accepted(labels.read(reply), accepted), kind)
    if kind == "answer":
        return AnswerCheck(accepted, lambda reply: _short_answer(reply, accepted), kind)
    numbers = [number for answer in accepted if (number := expected_number(answer))]
    if len(numbers) < len(accepted):
        raise ValueError(f"needs a number as its value or `expected_output`, got {one_line(repr(value), 80)}")

    def read(reply: str) -> str | None:
        given = final_number(reply)
        return next((number for number in numbers if number.equals(given)), given).text if given else None

    return AnswerCheck(tuple(number.text for number in numbers), read, kind)


def alternatives(expected: str) -> Any:
    """The answers in an expected output that is a JSON list. Any other is one answer."""
    with suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(expected), list):
            return values
    return expected


def _as_accepted(label: str | None, accepted: Sequence[str]) -> str | None:
    return next((one for one in accepted if label and one.casefold() == label.casefold()), label)


def _short_answer(reply: str, accepted: Sequence[str]) -> str | None:
    """An answer counts when it is the whole reply, what the reply announces, or the point of its last sentence."""
    text = plain(reply)
    parts = clauses(text)
    if not parts:
        return text or None
    stated = announced(text)[:1]
    listing = not stated and len(parts) > 1 and all(len(part.split()) <= 2 for part in parts[-2:])
    final = re.split(_ASIDE, stated[0] if stated else parts[-1])[0]
    pieces = re.split(_LINK, final) if not re.search(r"(?i)\bnot\b|n't\b|\bnever\b| or ", final) else []
    candidates = [text, *stated, final, *pieces[-1:], *re.split(r" (?:is|was|are|were) ", final)[: bool(pieces)]]
    if not stated:
        candidates += [text.rpartition("\n")[2], text.partition("\n")[0]]
    forms = {_form(candidate) for candidate in ([text] if listing else candidates)}
    number = final_number(reply)
    for answer in accepted:
        if wanted := only_number(answer, unit=False):
            if number and wanted.equals(number):
                return answer
        elif (form := _form(plain(answer))) in forms or _ends_in(text, form):
            return answer
    return final


def _ends_in(text: str, form: str) -> bool:
    """For an answer that itself holds a full stop or a word such as "in", and so is cut by the other readings."""
    tail = text[-3 * len(form) - 60 :]
    links = re.finditer(r"(?i)\b(?:is|are|was|were) |: ", tail)
    return any(_form(tail[link.end() :]) == form for link in links)


def _form(answer: str) -> str:
    """Equal for answers that differ only in letter case, punctuation or a leading article."""
    if not re.search(r"\w", answer):
        return answer.replace(" ", "").removesuffix(".")
    return re.sub(r"^(?:the|an?) ", "", gist(bare(answer).replace("#", " sharp")))
