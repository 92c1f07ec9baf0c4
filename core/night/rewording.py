"""Telling whether an edit is an earlier one again.

A miss costs one short test, and a false match costs a gain, so every doubt counts as "different". Letter case, word
order and a single syllable can each be the whole point of a rule.
"""

import re
from collections.abc import Sequence

from nightforge.spec.edit import Edit
from nightforge.spec.layout import PROSE

_FILLER = re.compile(r"\b(?:(?:make|be) sure (?:that you|you|to)|always|please|the|their|remember to)\b", re.IGNORECASE)


def find_rewording(edit: Edit, earlier: Sequence[Edit]) -> Edit | None:
    """The earlier edit that this one repeats: the same words in the same order, apart from filler such as "please"."""
    ours = _essence(edit)
    return next((other for other in earlier if _essence(other) == ours), None)


def _essence(edit: Edit) -> object:
    if edit.section not in PROSE or '"' in edit.text or "`" in edit.text:
        return edit.fingerprint
    text = _FILLER.sub("", edit.text).strip("-* \n").rstrip(".!")
    return edit.op, edit.find.split(), re.findall(r"\w+|[^\w\s]", text[:1].lower() + text[1:])
