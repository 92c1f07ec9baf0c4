"""Reading the final number of a reply, however it is written."""

import re
from dataclasses import dataclass
from fractions import Fraction

from nightforge.grading.statements import announced, bare, clauses, plain

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_WORDS = "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve".split("|")  # noqa: SIM905
_CURRENCY = "[$\u20ac\u00a3\u00a5\u20b9]"
_NUMBER = re.compile(
    rf"(?P<minus>(?<![\w)%])-|\b(?:negative|minus(?<!\d minus)) )?(?:{_CURRENCY} ?(?P<debt>-)?)?(?<![a-z\d_^])(?<!\d\.)"
    r"(?:(?:(?P<whole>\d{1,9}) )?(?P<over>\d{1,30}) ?/ ?(?P<under>[1-9]\d{0,29})(?!\.\d)"
    r"|(?P<digits>(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?(?:e[-+]?\d{1,2})?|(?<![\w.])\.\d{1,100}))"
    rf"(?!\d)(?: (?P<scale>{'|'.join(_SCALES)}))?(?P<percent> ?%| per ?cent\b)?",
    re.IGNORECASE,
)
_DATE_OR_TIME = r"[ap]\.?m\b|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]*(?:ry|ber)|ch|il|e|y|ust)?\b"
_UNIT = rf"(?! ?(?:{_DATE_OR_TIME}))(?: ?(?:[^\W\d]|[/\u00b0]|\^\d)+)?"


@dataclass(frozen=True)
class Number:
    """A number as a reply or a table writes it."""

    text: str
    value: Fraction
    percent: bool = False

    def equals(self, other: Number) -> bool:
        """60% is both 60 and 0.6, and a fraction equals its rounding to two places or more."""
        if self.percent != other.percent:
            share, rest = (self, other) if self.percent else (other, self)
            if share.value / 100 == rest.value:
                return True
        for exact, rounded in ((self, other), (other, self)):
            if (places := re.search(r"\.(\d{2,})", rounded.text)) and ("/" in exact.text or len(places[1]) > 12):
                digits = min(len(places[1]), 12)
                return round(exact.value, digits) == round(rounded.value, digits)
        return self.value == other.value


def final_number(reply: str) -> Number | None:
    """The number that a reply announces as its answer, or else its last. None if it offers a choice of numbers."""
    text = _without_latex(plain(reply))
    for statement in announced(text):
        result = re.split("[=\u2248]", re.split(r", |\(| because | since ", statement)[0])[-1]
        part = result if _NUMBER.search(result) else statement
        if found := list(_NUMBER.finditer(part)):
            return _chosen(part, found, 0)
        if spelt := _spelt(statement):
            return spelt
    parts = clauses(text) or [""]
    if (opening := only_number(parts[0], unit=False)) and parts[0] != "1." and not any(map(only_number, parts[1:])):
        return opening
    stressed = re.findall(r"\*\*([^*\n]*\d[^*\n]*)\*\*", reply.strip().rpartition("\n")[2][-1000:])
    if len(stressed) == 1 and (number := only_number(stressed[0])):
        return number
    text = re.sub(r"(?<=[\w%]) \([^()\n]*\)\.?$", "", text) if _NUMBER.search(parts[-1].partition(" (")[0]) else text
    found = list(_NUMBER.finditer(text))
    return _chosen(text, found, len(found) - 1) if found else _spelt(parts[-1])


def only_number(text: str, unit: bool = True) -> Number | None:
    """The number, if the text is one and nothing else but a unit."""
    text = _without_latex(plain(text)).removesuffix(".").removeprefix("+")
    match = _NUMBER.match(text)
    return _number(match) if match and re.fullmatch(_UNIT * unit, text[match.end() :], re.IGNORECASE) else None


def expected_number(answer: str) -> Number | None:
    """The number of a right answer, which may be a worked solution that ends in `#### 42` or a box."""
    worked = re.search(r"####|\\boxed", answer) and announced(_without_latex(plain(answer)))
    return only_number(worked[0] if worked else answer)


def _without_latex(text: str) -> str:
    text = re.sub(r"(-?)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r" \1\2/\3", text.replace("{,}", ","))
    return re.sub(r"\\(?=[$%])|\\[!,()\[\]]|\^\{\d\}", "", text).replace("  ", " ").strip()


def _chosen(text: str, found: list[re.Match[str]], at: int) -> Number | None:
    near = found[max(at - 1, 0) : at + 2]
    for left, right in zip(near, near[1:], strict=False):  # noqa: RUF007
        between = text[left.end() : right.start()]
        if re.fullmatch(r"(?: \w+)?,? or (?:maybe |perhaps )?", between) and not _number(left).equals(_number(right)):
            return None
    return _number(found[at])


def _number(match: re.Match[str]) -> Number:
    if match["digits"]:
        value = Fraction(match["digits"].replace(",", ""))
    else:
        value = int(match["whole"] or 0) + Fraction(int(match["over"]), int(match["under"]))
    value *= _SCALES.get((match["scale"] or "").lower(), 1) * (-1 if match["minus"] or match["debt"] else 1)
    return Number(match[0], value, bool(match["percent"]))


def _spelt(statement: str) -> Number | None:
    word = bare(statement)
    return Number(word, Fraction(_WORDS.index(word))) if word in _WORDS else None
