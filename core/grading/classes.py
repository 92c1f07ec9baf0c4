"""Reading which of a task's labels a reply gives."""

import re
from collections.abc import Iterable
from functools import cached_property

from nightforge.grading.statements import ANSWER_WORDS, announced, bare, clauses, plain

_NOUNS = f"{ANSWER_WORDS}|label|category|class|classification|intent|sentiment|verdict|rating|score|option|choice"
_LETTER = r"[^\W\u3040-\u9fff]"
"""Of a script that puts spaces between its words."""
_DENIED = re.compile(
    r"(?i)(?:\b(?:not|never|neither|nor|cannot|unlike|whether|than|instead of|non)|n't)(?:[ -][\w']+){0,4}[ \"'(-]*$"
    r"|\bno $|\u4e0d\u662f?$"
)
_CONCLUDES = re.compile(r"(?i)\b(?:so|therefore|thus|hence|overall|actually|finally|in conclusion)\b|=|->|\u2192")
_DECIDES = re.compile(r"(?i)\b(?:(?:it|this|that)(?: is|'s)|choose|pick|go with|classif\w+|I(?:'d| would)? say)\b")
_HEDGES = re.compile(r"(?i)\b(?:could|might|may|maybe|perhaps|possibl\w|also|or|if|unclear|unsure)\b")
_JOINED = re.compile(r"(?i)[\"') ]*(?:[,/|&]|,? ?(?:or|and)(?: maybe| perhaps| possibly)?)[\"'( ]*(?:an? )?")
_ORDINARY = re.compile(r"(?:[Nn]o|[Oo]ther|[Nn]one|A|I) (?!(?:because|since|as|or|and|is)\b)[a-z]")
"""Labels that are also everyday words, as in "no idea"."""


class LabelSet:
    """The labels of a task. It finds the one that a reply settles on, after any reasoning."""

    def __init__(self, labels: Iterable[str] = ()) -> None:
        self.labels = dict.fromkeys(labels)
        """May grow until the first reply is read."""

    def read(self, reply: str) -> str | None:
        """The label as the suite spells it. None if the reply names none, or several with no clear final one."""
        text = plain(reply)
        if whole := self._whole(text):
            return whole
        text = re.sub(r"(?<=\d)(?: ?/ ?(?:5|10|100)| out of \d+)\b", "", text)
        for statement in announced(text, _NOUNS):
            if whole := self._whole(statement):
                return whole
            if named := self._named(statement):
                joined = len(named) > 1 and _JOINED.fullmatch(statement[named[0].end() : named[1].start()])
                return self._only(statement) if joined or bare(statement[: named[0].start()]) else self._of(named[0])
        parts = clauses(text) or [""]
        alone = [self._whole(part) for part in parts]
        if alone[-1]:
            return alone[-1] if len(parts) == 1 or alone[-2] in (None, alone[-1]) else None
        conclusion = _CONCLUDES.split(parts[-1])
        if len(conclusion) > 1 and self._named(conclusion[-1]):
            return self._only(conclusion[-1])
        opening = re.split(r"[,:;(\u2014]| - ", parts[0], maxsplit=1)
        rest = [*opening[1:], *parts[1:]]
        if (first := self._whole(opening[0])) and not any(self._starts_with_other(part, first) for part in rest):
            return first
        if _DECIDES.search(parts[-1]) and not _HEDGES.search(parts[-1]) and (last := self._only(parts[-1])):
            return last
        return self._only(text)

    def exactly(self, reply: str) -> str | None:
        """The label that is the whole reply, in any letter case."""
        return self._exact.get(plain(reply).casefold())

    def _whole(self, text: str) -> str | None:
        text = text.casefold()
        return self._exact.get(text) or self._exact.get(text.removesuffix(".")) or self._loose.get(_loose(bare(text)))

    def _of(self, mention: re.Match[str]) -> str | None:
        return self._whole(mention[0])

    def _only(self, text: str) -> str | None:
        labels = set(map(self._of, self._named(text)))
        return labels.pop() if len(labels) == 1 else None

    def _starts_with_other(self, text: str, label: str) -> bool:
        text = re.sub(r"(?i)^\W*(?:or |and )?(?:maybe |perhaps )?", "", text)
        return any(mention.start() == 0 and self._of(mention) != label for mention in self._named(text))

    def _named(self, text: str) -> list[re.Match[str]]:
        """The mentions of labels, without those that are denied."""
        return [
            mention
            for mention in self._pattern.finditer(text)
            if not _DENIED.search(text[max(mention.start() - 60, 0) : mention.start()])
            and not (" " not in _loose(mention[0]) and _ORDINARY.match(text, mention.start()))
        ]

    @cached_property
    def _exact(self) -> dict[str, str]:
        return {plain(label).casefold(): label for label in reversed(self.labels)}

    @cached_property
    def _loose(self) -> dict[str, str]:
        return {_loose(bare(text)): label for text, label in self._exact.items() if bare(text)}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """The longest label goes first, so that "very good" is not read as "good"."""
        forms = [
            f"(?-i:{name.upper()}|(?<=\\(){name})" if len(name) == 1 and name.isalpha() else re.escape(name)
            for name in sorted(self._loose, key=len, reverse=True)
        ]
        either = "|".join(forms).replace("\\ ", "[ _-]") or "(?!)"
        edge = rf"(?:(?<!{_LETTER})|(?!{_LETTER}))"
        return re.compile(rf"{edge}(?<!\d[.,])(?:{either}){edge}(?![.,]\d|'t)", re.IGNORECASE)


def _loose(text: str) -> str:
    return re.sub(r"(?<=\w)[_-](?=\w)", " ", text)
