"""Where the front matter and the sections lie in a file's text, so that an edit can leave every other byte alone."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nightforge.errors import BadInput

SYSTEM_PROMPT, EXAMPLES, CONSTRAINTS = "SYSTEM_PROMPT", "FEW_SHOT_EXAMPLES", "CONSTRAINTS"
TOOL_ROUTING, MODEL_CONFIG = "TOOL_ROUTING_LOGIC", "MODEL_CONFIG"
RETRIEVAL_CONFIG, FRAMEWORK_CONFIG = "RETRIEVAL_CONFIG", "FRAMEWORK_CONFIG"
PROSE = (SYSTEM_PROMPT, TOOL_ROUTING, CONSTRAINTS)
CONFIGS = (RETRIEVAL_CONFIG, MODEL_CONFIG, FRAMEWORK_CONFIG)
SECTIONS = (*PROSE, EXAMPLES, *CONFIGS)

HEADER = re.compile(r"^[^\S\n]{0,3}#{1,4}[^\S\n]*\\?\[([A-Za-z_][\w \\-]{0,59})\][^\S\n]*$\n?", re.MULTILINE)
END = re.compile(r"<!--\s*END[_ ](?!LOCKED\b)([A-Z_][A-Z_\d]*)\s*-->", re.IGNORECASE)
LOCKED = re.compile(r"<!--\s*LOCKED\b", re.IGNORECASE)
LOCKED_PASSAGE = re.compile(
    r"<!--\s*LOCKED\b[^>]*-->(.*?)<!--\s*(?:/\s*|END[_ ]|UN)?LOCKED\s*-->", re.IGNORECASE | re.DOTALL
)
"""Text between two marks is locked by itself. A mark with no partner locks its whole section or part."""
_FENCE = re.compile(r"^\ufeff?---[^\S\n]*$\n?", re.MULTILINE)


@dataclass(frozen=True)
class Span:
    """A range of characters in a file's text."""

    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]

    def line(self, text: str) -> int:
        return text.count("\n", 0, self.start) + 1

    def swap(self, text: str, new: str) -> str:
        return text[: self.start] + new + text[self.end :]


def front_matter(text: str) -> tuple[Span | None, int]:
    """The front matter, if any, and where the body starts."""
    opening = _FENCE.search(text)
    if (
        opening
        and not text[: opening.start()].strip("\ufeff \t\r\n")
        and (closing := _FENCE.search(text, opening.end()))
    ):
        return Span(opening.end(), closing.start()), closing.end()
    return None, int(text.startswith("\ufeff"))


def comments(text: str) -> Iterator[Span]:
    """Each `<!-- note -->`, with its line end when it stands alone."""
    at = 0
    while (start := text.find("<!--", at)) >= 0 and (close := text.find("-->", start)) >= 0:
        at = close + 3
        if start == 0 or text[start - 1] == "\n":
            at += 2 if text.startswith("\r\n", at) else text.startswith("\n", at)
        yield Span(start, at)


def blank_comments(text: str) -> str:
    """Without the comments, but with every other line still at its number."""
    for note in reversed(list(comments(text))):
        text = note.swap(text, "\n" * note.of(text).count("\n"))
    return text


def without_comments(text: str) -> str:
    spans = list(comments(text))
    starts, ends = [0, *(span.end for span in spans)], [*(span.start for span in spans), len(text)]
    return "".join(text[start:end] for start, end in zip(starts, ends, strict=True))


def section_name(written: str) -> str:
    return re.sub(r"[ _\\-]+", "_", written.strip("[] ")).upper()


def find_sections(text: str, where: str) -> dict[str, Span]:
    """Each section runs to its end marker or, without one, to the next section's heading."""
    headers = list(HEADER.finditer(text, front_matter(text)[1]))
    known = [header for header in headers if section_name(header[1]) in SECTIONS]
    found: dict[str, Span] = {}
    for header, limit in zip(known, [*(later.start() for later in known[1:]), len(text)], strict=False):
        name = section_name(header[1])
        if name in found:
            line = Span(*header.span()).line(text)
            raise BadInput(f"{where}, line {line}: [{name}] stands twice. Merge the two sections.")
        ending = END.search(text, header.end(), limit) or HEADER.search(text, header.end(), limit)
        found[name] = Span(header.end(), ending.start() if ending else limit)
    for header in headers:
        name = section_name(header[1])
        numbered = name[-1].isdigit()
        if name not in SECTIONS and not numbered and (meant := difflib.get_close_matches(name, SECTIONS, 1, 0.85)):
            line = Span(*header.span()).line(text)
            raise BadInput(f"{where}, line {line}: there is no section [{header[1]}]. Did you mean [{meant[0]}]?")
    return found


def further_sections(text: str, known: dict[str, Span]) -> dict[str, Span]:
    """Sections under names of the owner's own, such as `## [ROUTER_PROMPT]`. Raises ValueError if one stands twice."""
    found: dict[str, Span] = {}
    for header in HEADER.finditer(text, front_matter(text)[1]):
        name, taken = header[1].replace("\\", "").strip(), (*known.values(), *found.values())
        if section_name(name) not in SECTIONS and not any(s.start <= header.start() < s.end for s in taken):
            if name in found:
                raise ValueError(f"line {Span(*header.span()).line(text)}: [{name}] stands twice")
            endings = (pattern.search(text, header.end()) for pattern in (END, HEADER))
            found[name] = Span(header.end(), min((one.start() for one in endings if one), default=len(text)))
    return found


def changed_span(old: Sequence[str], new: Sequence[str]) -> Span:
    """What lies between the start and the end that `old` has in common with `new`."""

    def common(one: Sequence[str], other: Sequence[str]) -> int:
        pairs = enumerate(zip(one, other, strict=False))
        return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))

    start = common(old, new)
    return Span(start, len(old) - common(old[start:][::-1], new[start:][::-1]))


def newline(text: str) -> str:
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def set_key(yaml: str, key: str, value: str, line_end: str) -> str:
    """Set one top-level key of some YAML, keeping its quotes and comment, and every other line."""
    pattern = rf"^([\"']?{re.escape(key)}[\"']?[ \t]*:)([ \t]*)([\"']?)[^#\r\n]*?([ \t]*(?:#[^\r\n]*)?)(?=\r?$)"
    if old := re.search(pattern, yaml, re.MULTILINE | re.IGNORECASE):
        quote, comment = "" if value.startswith(("'", '"')) else old[3], old[4]
        comment = f" {comment}" if comment.startswith("#") else comment
        return Span(*old.span()).swap(yaml, f"{old[1]}{old[2] or ' '}{quote}{value}{quote}{comment}")
    gap = line_end if yaml and not yaml.endswith("\n") else ""
    return f"{yaml}{gap}{key}: {value}{line_end}"
