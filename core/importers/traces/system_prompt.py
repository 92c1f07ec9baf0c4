"""The system prompt behind an export. It may have versions, or text that the app fills in for each request."""

import re
from collections import Counter
from collections.abc import Sequence

from nightforge.templates import PLACEHOLDER
from nightforge.text import words

_SENTENCE = re.compile(r".+?(?:[.!?:](?=\s)|$)\s*", re.MULTILINE)
_OPENING, _COMPARED = 12, 4000


class Likeness:
    """Tells whether another system prompt is this one in another version, or filled in otherwise."""

    def __init__(self, prompt: str) -> None:
        found = words(prompt[:_COMPARED])
        self._opening, self._words = found[:_OPENING], frozenset(found)

    def matches(self, other: Likeness) -> bool:
        shared = len(self._words & other._words)
        return self._opening == other._opening or 2 * shared > len(self._words | other._words)


def main_prompt(prompts: Sequence[str]) -> tuple[str, list[str]]:
    """The prompt behind most of these, which come newest first, and those that are alike to it."""
    times = Counter(filter(None, prompts))
    if not times:
        return "", []
    likeness = {prompt: Likeness(prompt) for prompt in times}
    families = ([other for other in times if likeness[one].matches(likeness[other])] for one in times)
    family = max(families, key=lambda members: sum(map(times.__getitem__, members)))
    common = max(2, sum(map(times.__getitem__, family)) / 10)
    newest = next((prompt for prompt in family if times[prompt] >= common), None)
    return newest or _template(family), family


def values_in(template: str, prompt: str) -> dict[str, str] | None:
    """What a prompt has in the template's placeholders. None if it was not made from that template."""
    template, values, at, name = template.strip(), {}, 0, None
    holes, start = list(PLACEHOLDER.finditer(template)), 0
    for hole in (*holes, None):
        fixed = template[start : hole.start() if hole else None].strip()
        found = prompt.find(fixed, at) if hole else prompt.rfind(fixed, at)
        if found < 0:
            return None
        if name:
            values[name] = prompt[at:found].strip()
        at = found + len(fixed)
        if hole:
            name, start = hole[1] or hole[2], hole.end()
    return values


def _template(family: list[str]) -> str:
    """The sentences that nearly all share, with a placeholder for each run of the others."""
    split = [_SENTENCE.findall(prompt) for prompt in family]
    times = Counter(sentence for sentences in split for sentence in {one.strip() for one in sentences})
    pieces, holes, in_hole = list[str](), 0, False
    for sentence in split[0]:
        if times[sentence.strip()] >= 0.9 * len(family):
            pieces.append(sentence)
            in_hole = False
            continue
        if in_hole:
            pieces.pop()
        else:
            holes, in_hole = holes + 1, True
        pieces.append(f"{{{{context_{holes}}}}}{sentence[len(sentence.rstrip()) :]}")
    return "".join(pieces) if len(pieces) > holes else family[0]
