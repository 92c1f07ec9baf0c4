"""Telling whether an edit is an earlier one in other words.

A miss costs one short test, and a false match costs a gain, so every doubt counts as "different".
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from nightforge.memory.words import Embedder, likeness, stems
from nightforge.spec.edit import Edit
from nightforge.spec.layout import PROSE
from nightforge.text import words

SAME_MEANING = 0.7
"""Different rules on one subject come up to about 0.68 with the default embedder."""
MOST_GROWTH = 2.0
"""A rule with this many times the words says something new."""
_NUMBERS = {name: str(n) for n, name in enumerate(str.split("two three four five six seven eight nine ten"), 2)}
_QUOTED = re.compile(r"\"([^\"\n]+)\"|`([^`\n]+)`|(?<!\w)'([^'\n]+)'(?!\w)|\u201c([^\u201d\n]+)\u201d|(\{[^{}\n]+\})")
_NEGATION = re.compile(r"\b(no|not|never|avoid|without|refrain|omit|skip|cannot)\b|n['\u2019]t\b", re.IGNORECASE)
_OPPOSITES = [
    (set(one.split()), set(other.split()))
    for one, other in (
        ("start begin open first before top", "end finish close last after bottom"),
        ("under below fewer less most maximum", "over above more least minimum"),
        ("short shorter brief briefly concise", "long longer detailed thorough"),
    )
]


def find_rewording(edit: Edit, earlier: Sequence[Edit], embedder: Embedder | None) -> Edit | None:
    """The earlier edit that this one repeats. The embedder is used only when the words leave that open."""
    if same := next((other for other in earlier if other.fingerprint == edit.fingerprint), None):
        return same
    if edit.section not in PROSE or not (ours := stems(edit.text)):
        return None
    fixed, open_ = _fixed_parts(edit), []
    for other in (other for other in earlier if other.section in PROSE and _fixed_parts(other) == fixed):
        theirs = stems(other.text)
        if _opposed(edit.text, other.text):
            continue
        if ours == theirs:
            return other
        if ours & theirs and len(ours) <= MOST_GROWTH * len(theirs) and not _one_change(edit.text, other.text):
            open_.append(other)
    if not open_ or not embedder:
        return None
    (alike,) = likeness([_bare(edit.text)], [_bare(other.text) for other in open_], embedder)
    return open_[int(alike.argmax())] if alike.max() >= SAME_MEANING else None


def _fixed_parts(edit: Edit) -> object:
    """What an embedding barely notices, and a rule hangs on."""
    numbers = {_NUMBERS.get(word, word) for word in words(edit.text) if word in _NUMBERS or re.search(r"\d", word)}
    quoted = {match[match.lastindex or 0] for match in _QUOTED.finditer(edit.text)}
    return edit.op, words(edit.find), numbers, quoted, bool(_NEGATION.search(edit.text))


def _opposed(one: str, other: str) -> bool:
    ours, theirs = set(words(one)) - set(words(other)), set(words(other)) - set(words(one))
    return any((ours & a and theirs & b) or (ours & b and theirs & a) for a, b in _OPPOSITES)


def _one_change(one: str, other: str) -> bool:
    """Whoever swaps or adds just one word that matters means that word."""
    ours, theirs = stems(one), stems(other)
    return len(ours - theirs) <= 1 and len(theirs - ours) <= 1


def _bare(text: str) -> str:
    return text.lstrip("-* ")
