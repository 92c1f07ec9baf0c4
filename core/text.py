"""Showing users' and models' text so that it stays text."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Without the control characters that would drive a terminal or break XML."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def words(text: str) -> tuple[str, ...]:
    """In lower case, without punctuation. Scripts written without spaces count a character as a word."""
    return tuple(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold()))


def gist(text: str) -> str:
    """A text without its letter case, spacing and punctuation. Signs that change a sum or a number stay."""
    plain = re.sub("['\u2019]", "", unicodedata.normalize("NFKC", text).casefold())
    kept = (
        r"(?<![^\W\d])-(?= ?\d)|\d+(?:[.:]\d+)+|\w+|[*/%()\[\]{}](?= ?[\d()\[\]{}])|[+=<>^$\u00d7\u00f7\u2190-\u2bff]"
    )
    return " ".join(re.findall(rf"{kept}|[\U0001f000-\U0001faff]", plain)) or plain.strip()


def sentences(text: str) -> list[str]:
    """A line break inside a paragraph ends no sentence, unless a list item or a heading follows it."""
    parts = re.split(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n(?=[^\S\n]{0,8}(?:\n|[-*#|]|\d{1,3}[.)] ))", text)
    return [sentence for part in parts if (sentence := " ".join(part.split()))]


def one_line(text: str, width: int = 300) -> str:
    """On one line of at most this many characters. A longer text ends in "...", after a whole word where it can."""
    line = printable(" ".join(text.split()))
    if len(line) <= width:
        return line
    whole_words = line[: width - 2].rpartition(" ")[0].rstrip(" ,;:")
    return (whole_words if 2 * len(whole_words) > width else line[: width - 3]) + "..."


def clipped(text: str, most: int) -> str:
    """At most this many characters. A longer text keeps its start and its end, where an answer usually stands."""
    gap, half = "\n[... the middle is left out ...]\n", most // 2 - 20
    return text if len(text) <= most else text[:half] + gap + text[-half:]


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:.2f}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int) -> str:
    """Such as "a, b, and 3 more"."""
    return ", ".join(names[:most]) + f", and {len(names) - most} more" * (len(names) > most)


def unified_diff(name: str, before: str, after: str) -> str:
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), f"a/{name}", f"b/{name}", lineterm="", n=2)
    return "".join(f"{line}\n" for line in lines)
