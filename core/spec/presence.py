"""Which of some edits a spec still holds, judged by its text alone."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from nightforge.spec import layout
from nightforge.spec.apply import examples_home, has_examples_as_text
from nightforge.spec.document import CODE_FENCE, Spec
from nightforge.spec.edit import Edit
from nightforge.spec.examples import parse_examples


def held_edits(spec: Spec, edits: Iterable[tuple[int, Edit, str]]) -> set[int]:
    """The numbers of those edits that are in the spec, or that a later one in the spec has rewritten.

    Each edit comes with its number and its unified diff, newest first. Wrapping and indentation do not matter.
    """
    texts = defaultdict(str, {name: _plain(layout.without_comments(text)) for name, text in spec.sections.items()})
    examples = examples_home(spec) if has_examples_as_text(spec) else None
    held, seen = set[int](), set[str]()
    for number, edit, diff in edits:
        name = examples if examples and edit.section == layout.EXAMPLES else spec.named(edit.section)
        replaced = [_plain(line[1:]) for line in diff.split("\n") if line[:1] == "-" and not line.startswith("--- a/")]
        added, find = _added(edit), _plain(edit.removed) if edit.op != "add" else ""
        removed = [old for old in ([find] if find else replaced) if old and old not in " ".join(added)]
        is_made = all(_holds(texts[name], new) for new in added)
        is_undone = bool(removed) and all(_holds(texts[name], old) for old in removed)
        if is_made and not is_undone and edit.fingerprint not in seen:
            held.add(number)
            seen.add(edit.fingerprint)
            texts[name] = " ".join([texts[name], find, *replaced])  # older edits are sought in what this one replaced
    return held


def _added(edit: Edit) -> list[str]:
    """The lines that an edit puts in. Examples are laid out anew, so only their inputs and outputs count."""
    text = layout.without_comments(edit.added)
    if edit.section == layout.EXAMPLES:
        with suppress(ValueError):
            text = "\n".join(f"{one.input}\n{one.output}" for one in parse_examples(text)) or text
    elif edit.section in layout.CONFIGS:
        text = CODE_FENCE.sub("", text)
    return list(filter(None, map(_plain, text.split("\n"))))


def _plain(text: str) -> str:
    """Without what a formatter or a template's escaping changes: spacing, bullets and doubled signs."""
    return " ".join(re.sub(r"(?m)^[ \t]*[-*+] |([{}%$])(?=\1)", "", text).replace(":", ": ").split())


def _holds(text: str, piece: str) -> bool:
    """A piece that begins or ends in a Latin letter or a digit is not found inside a longer word."""
    at = text.find(piece)
    while at >= 0:
        joints = text[at - 1 : at + 1] if at else "", text[at + len(piece) - 1 : at + len(piece) + 1]
        if not any(len(pair) == 2 and pair.isascii() and pair.isalnum() for pair in joints):
            return True
        at = text.find(piece, at + 1)
    return False
