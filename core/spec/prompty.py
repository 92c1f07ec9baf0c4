"""A Prompty file: YAML front matter, then messages under lines such as `system:` and `user:`."""

import re

from nightforge.spec.layout import Span, front_matter

SUFFIX = ".prompty"
ROLE = re.compile(r"^[ \t]*#?[ \t]*(system|developer|user|assistant)(\[[^\]\n]*\])?[ \t]*:[ \t]*\r?$", re.I | re.M)


def prompty_messages(text: str) -> list[tuple[str, Span]]:
    """Each message's role, and where its text is. Text before any role is the system's."""
    body = front_matter(text)[1]
    marks = list(ROLE.finditer(text, body))
    starts = [("system", body), *((mark[1].lower(), mark.end()) for mark in marks)]
    messages = []
    for (role, start), end in zip(starts, [*(mark.start() for mark in marks), len(text)], strict=True):
        if written := (padded := text[start:end]).strip():
            first = start + padded.index(written)
            messages.append((role, Span(first, first + len(written))))
    return messages
