"""Putting users' and models' text into Markdown and commit messages so that it stays text, on GitHub too."""

import re
from collections.abc import Iterable, Sequence

from nightforge.text import one_line, printable

_LINKED = re.compile(r"@\w|[#!]\d|\bGH-\d|://|\bwww\.", re.IGNORECASE)
"""What GitHub or GitLab makes a mention, a reference or a link. No backslash stops that, but a code span does."""
_MARKUP = re.compile(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(?:(?=[#>/]|[-+=](?!\d))|\d+(?=[.)](?: |$)))")
_ACTED_ON = re.compile(
    r"(?<!\w)@(?=\w)|(?:#|\bGH-|/(?:issues|pull)/)(?=\d)|\bskip-(?=checks)|\[(?=skip[ _-]|\w+[ _-]skip\]|no ci\])",
    re.IGNORECASE,
)


def inline(text: str, width: int = 300) -> str:
    """One line that Markdown shows as written, in a table cell too. Beyond `width` it ends in "..."."""
    line = one_line(text, width)
    has_formula = bool(re.search(r"\$\S[^$]*(?<=\S)\$|\$\$", line))

    def escaped(word: str) -> str:
        if _LINKED.search(word):
            return f"`{word}`"
        word = _MARKUP.sub(r"\\\g<0>", word.replace("&", "&amp;").replace("<", "&lt;"))
        return word.replace("$", r"\$") if has_formula else word

    return _BLOCK_START.sub(r"\g<0>\\", "".join(map(escaped, re.split(r"([ `|])", line))))


def fenced(text: str, language: str = "text") -> str:
    """A code block that its text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def bullets(lines: Iterable[str], width: int = 1000) -> str:
    return "\n".join(f"- {inline(line, width)}" for line in lines)


def table(head: Sequence[str], rows: Iterable[Sequence[object]], width: int = 300) -> str:
    """The cells are escaped, and the head is not."""
    lines = [head, ["---"] * len(head), *([inline(str(cell), width) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def for_commit(text: str) -> str:
    """With a space put into whatever would, once pushed, mention a person, close an issue or skip the checks."""
    return _ACTED_ON.sub(r"\g<0> ", printable(text))
