"""Where a reply that reasons states its answer."""

import re
import unicodedata

LONGEST_REPLY = 20_000
"""Of a longer reply, this many characters are read at each end."""
ANSWER_WORDS = "answer|result|solution"
_SENTENCE_END = r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][rst]\.)[\"')]*\s+|(?<=\u3002)|\n"
_BOXED = r"\\boxed\s*\{((?:[^{}]|\{[^{}]*\})*)\}"


def plain(text: str) -> str:
    """Without Markdown's emphasis and fences, and with one spelling of each quote, dash and accent."""
    if len(text) > 2 * LONGEST_REPLY:
        text = f"{text[:LONGEST_REPLY]}\n{text[-LONGEST_REPLY:]}"
    text = re.sub("(?<=\\d)(?=[\u00bc-\u00be\u2150-\u215e])", " ", re.sub("(?=[\u00b2\u00b3])", "^", text))
    text = re.sub("(?<=\\d)[\u00a0\u2009\u202f](?=\\d{3})", ",", text)
    text = unicodedata.normalize("NFKC", text).translate(_SPELLINGS)
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf)\s*\{([^{}]*)\}", r"\1", text)
    return re.sub(r"[^\S\n]+", " ", re.sub(r"(?m)^```\w*$|\*\*|`", "", text)).strip()


_SPELLINGS = str.maketrans("\u2018\u2019\u201c\u201d\u2212\u2013\u2044", "''\"\"--/")


def bare(text: str) -> str:
    """In lower case, without the quotes, brackets and punctuation around it."""
    return text.strip(" \n\"'()[]{}<>*_.,;:!\u3002").removeprefix("- ").casefold()


def clauses(text: str) -> list[str]:
    """The sentences and lines of a plain text."""
    return [part.strip() for part in re.split(_SENTENCE_END, text) if part and part.strip(" \n\"'*_.,:-")]


def announced(text: str, nouns: str = ANSWER_WORDS) -> list[str]:
    """What follows each "the answer is", `Answer:` or `####`, or stands in a box or a tag, from last to first."""
    lead = rf"\b(?:{nouns})\b(?:(?: to [^.:\n]{{1,40}}?)? (?:is|would be|should be|must be)\b ?:?|[\"']? ?[:=]|\n)"
    found = [
        (match.start(), rest[0])
        for match in list(re.finditer(rf"(?i){lead}|####(?= ?[^\n]*\Z)|\u7b54\u6848[\u662f:]", text))[-20:]
        if (rest := clauses(text[match.end() :][:1000]))
    ]
    found += [(match.end(), match[1]) for match in re.finditer(_BOXED, text)]
    found += [(match.end(), match[2]) for match in re.finditer(rf"(?i)<((?:final_)?(?:{nouns}))>([^<]*)</\1>", text)]
    return [statement.strip() for _, statement in sorted(found, reverse=True)]
