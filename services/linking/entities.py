"""The entities in a text, and how it relates them. Spelling alone tells them, so no model is called.

An entity is a capitalised name or an identifier, such as `Dana Whitfield`, `INV-2041` or `retry_limit`. It is kept as
its words in lower case, so that `Acme-Nord` and `ACME Nord` are one.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import dropwhile, groupby, islice

from nightforge.text import sentences, words

LONGEST_TEXT, LONGEST_NAME, STEM = 20_000, 12, 5
"""Characters that are read of a text, words of an entity, and letters by which two forms of a word are taken as one."""
_LETTER = r"[^\W\u3040-\u9fff]"
_TOKEN = re.compile(rf"{_LETTER}+(?:[-./@]{_LETTER}+)*|\S")
_IDENTIFIER = re.compile(r"\d{3}|[^\W_][_@][^\W_]|[^\W\d]-\d")
_INSIDE_NAMES = frozenset("da de del der di du la of the van von".split())  # noqa: SIM905
_FUNCTION_WORDS = frozenset(
    """a about after all also although an and any are as at be because been before both but by can could did do does
    during each for from had has have he her here his how however i if in into is it its many may more most my no not of
    on one or other our please she should since so some than that the their then there these they this those to under
    until was we were what when where which while who whom whose why will with would you your""".split()  # noqa: SIM905
)


class Reading:
    """What one text is about and what it mentions. Each is worked out when it is first asked for."""

    def __init__(self, text: str) -> None:
        self._text = text[:LONGEST_TEXT]
        self._words = words(self._text)
        self._spaced = f" {' '.join(self._words)} "

    def mentions(self, entity: str) -> bool:
        """In any letter case."""
        return f" {entity} " in self._spaced

    @cached_property
    def terms(self) -> set[str]:
        return _terms(self._words)

    @cached_property
    def subjects(self) -> list[str]:
        """The heading that it opens with, and the first entity of its first sentence."""
        opening = list(islice(self._sentences(), 2))
        heading = opening.pop(0) if opening and opening[0].startswith("#") else ""
        title = _entity(words(heading.partition("(")[0]))
        return [name for name in (title, next(entities("".join(opening[:1])), "")) if name]

    def relations(self) -> Iterator[tuple[list[str], set[str]]]:
        """Each sentence's entities, with its terms, which say what they have to do with the subject."""
        return ((list(entities(sentence)), _terms(words(sentence))) for sentence in self._sentences())

    def _sentences(self) -> Iterator[str]:
        return (sentence for line in self._text.splitlines() for sentence in sentences(line))


def entities(sentence: str) -> Iterator[str]:
    """In their order. A sentence's first word has a capital anyway, so a long name there also comes without it."""
    for place, (kind, group) in enumerate(groupby(_TOKEN.findall(sentence), _kind)):
        if kind == "identifier":
            yield from (" ".join(words(token)[:LONGEST_NAME]) for token in group)
        elif kind == "name":
            run = list(dropwhile(_INSIDE_NAMES.__contains__, group))
            forms = [run, run[1:]] if place == 0 and len(run) > 2 else [run]
            yield from filter(None, dict.fromkeys(_entity(words(" ".join(form))) for form in forms))


def _kind(token: str) -> str | None:
    if _IDENTIFIER.search(token):
        return "identifier"
    return "name" if token in _INSIDE_NAMES or token != token.lower() else None


def _entity(run: Iterable[str]) -> str:
    """Empty if nothing is left that could be a name."""
    kept = list(islice(dropwhile(_FUNCTION_WORDS.__contains__, run), LONGEST_NAME))
    while kept and kept[-1] in _INSIDE_NAMES:
        kept.pop()
    return name if len(name := " ".join(kept)) > 1 else ""


def _terms(text: Iterable[str]) -> set[str]:
    return {word[:STEM] for word in text if word not in _FUNCTION_WORDS}
