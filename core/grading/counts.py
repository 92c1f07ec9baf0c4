"""`numeric` assertions: counts that code can read from the assertion's words with certainty."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

_NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_NUMBER = rf"(\d{{1,3}}(?:,\d{{3}})+|\d+|{'|'.join(_NUMBERS)})"
_UNIT = r"(word|character|char|line|sentence)s?"
_WHOLE = r"(?:the )?(?:total |whole |entire )?(?:response|output|reply|answer)(?:'s)?"
_VERB = r"(?:(?:must |should )?(?:is|be|has|have|contains?|uses?|stays?) )?"
# Only statements about the whole output match. "The subject line has under 8 words" is the judge's.
_FORMS = [
    re.compile(rf"(?:{_WHOLE} |the |total )?{_UNIT} count (?:of {_WHOLE} )?{_VERB}(?P<bound>.+)"),
    re.compile(rf"(?:{_WHOLE} )?(?:length )?{_VERB}(?P<bound>.+?) {_UNIT}(?P<tail> or (?:less|fewer|more))?(?: long)?"),
]
_BOUNDS: dict[str, Callable[..., tuple[float, float]]] = {
    rf"(?:under|below|(?:less|fewer|shorter) than|<) ?{_NUMBER}": lambda n: (0, n - 1),
    rf"(?:at most|no (?:more|longer) than|up to|within|<=|≤) ?{_NUMBER}": lambda n: (0, n),
    rf"{_NUMBER} or (?:less|fewer)": lambda n: (0, n),
    rf"(?:over|above|(?:more|greater|longer) than|>) ?{_NUMBER}": lambda n: (n + 1, math.inf),
    rf"(?:at least|no (?:less|fewer) than|>=|≥) ?{_NUMBER}": lambda n: (n, math.inf),
    rf"{_NUMBER} or more": lambda n: (n, math.inf),
    rf"exactly {_NUMBER}": lambda n: (n, n),
    rf"(?:between |from )?{_NUMBER}(?: and | to | ?[-\u2013] ?){_NUMBER}": lambda low, high: (low, high),
}
_NOT_AN_END = re.compile(r"\b(?:Mr|Mrs|Ms|Dr|Prof|St|vs|e\.g|i\.e)\.|^[ \t]*\d+\.", re.MULTILINE)


def _sentences(text: str) -> int:
    pieces = re.split(r"[.!?][\"')\u201d]?(?:\s|$)|[\u3002\uff01\uff1f]|\n\n", _NOT_AN_END.sub("", text))
    return sum(any(map(str.isalnum, piece)) for piece in pieces)


_COUNTERS: dict[str, Callable[[str], int]] = {
    "word": lambda text: sum(any(map(str.isalnum, word)) for word in text.split()),
    "character": lambda text: len(text.strip()),
    "line": lambda text: sum(bool(line.strip()) for line in text.splitlines()),
    "sentence": _sentences,
}


@dataclass(frozen=True)
class Count:
    """A check that the output's number of words, sentences or other units is within bounds."""

    unit: str
    least: float
    most: float

    def of(self, output: str) -> int:
        return _COUNTERS[self.unit](output)

    def __call__(self, output: str) -> bool:
        return self.least <= self.of(output) <= self.most


def read_count(statement: str) -> Count | None:
    """The count that a statement asks for, or None when it says anything more or else."""
    words = " ".join(statement.lower().split()).rstrip(".")
    for form in _FORMS if len(words) < 200 else ():
        if not (said := form.fullmatch(words)):
            continue
        unit = next(group for group in said.groups() if group in (*_COUNTERS, "char"))
        for pattern, bounds in _BOUNDS.items():
            if bound := re.fullmatch(pattern, said["bound"] + (said.groupdict().get("tail") or "")):
                numbers = [_NUMBERS.index(n) if n in _NUMBERS else int(n.replace(",", "")) for n in bound.groups()]
                return Count("character" if unit == "char" else unit, *bounds(*numbers))
    return None
