"""Making an edit in a spec's text. Every byte that the edit does not concern stays as it was."""

from __future__ import annotations

import re

from nightforge.errors import BadEdit, BadInput
from nightforge.spec import layout
from nightforge.spec.document import CODE_FENCE, Spec
from nightforge.spec.edit import Edit
from nightforge.spec.examples import HEADING, parse_examples, render_examples
from nightforge.spec.layout import EXAMPLES, SYSTEM_PROMPT, Span
from nightforge.spec.source import change_prompt


def apply_edit(spec: Spec, edit: Edit) -> Spec:
    """The edited spec. Raises BadEdit when the edit does not fit, or leaves a spec that cannot be read."""
    if edit.op != "delete" and not edit.text.strip():
        raise BadEdit(f"{edit.op} needs text")
    text, source = spec.text, spec.source_text
    try:
        if spec.source_path and source is not None and edit.section == SYSTEM_PROMPT:
            line_end = layout.newline(source)
            source = change_prompt(spec.source_path, source, lambda body: _edited(body, edit, line_end, spec))
        else:
            line_end = layout.newline(text)
            text = text if edit.section in spec.spans else _with_section(text, edit.section, line_end)
            span = layout.find_sections(text, "the spec")[edit.section]
            text = span.swap(text, _edited(span.of(text), edit, line_end, spec))
        return Spec(spec.path, text, source)
    except (BadInput, ValueError) as error:
        raise BadEdit(f"it would break the spec: {error}") from None


def _with_section(text: str, name: str, line_end: str) -> str:
    gap = line_end * (1 if text.endswith("\n") else 2)
    return f"{text}{gap}## [{name}]{line_end}<!-- END_{name} -->{line_end}"


def _edited(body: str, edit: Edit, line_end: str, spec: Spec) -> str:
    new = edit.text.replace("\r\n", "\n").strip()
    if edit.op == "delete":
        found = _locate(body, edit.find or edit.text)
        return (_whole_example(body, found) if edit.section == EXAMPLES else _whole_lines(body, found)).swap(body, "")
    if edit.op == "replace" and edit.find.strip():
        return _locate(body, edit.find).swap(body, new.replace("\n", line_end))
    if edit.section in layout.CONFIGS:
        return _with_settings(body, new, line_end)
    if edit.op == "replace":
        body = "".join(note.of(body).rstrip("\r\n") + line_end for note in layout.comments(body)) + _margin(body)
    if edit.section == EXAMPLES:
        if not (examples := parse_examples(new)):
            raise BadEdit("an example needs a line that starts with 'Input:' and one that starts with 'Output:'")
        kept = len(spec.examples) if edit.op == "add" else 0
        new = "\n" * bool(kept) + render_examples(examples, first=kept + 1)
    return _appended(body, new.replace("\n", line_end), line_end)


def _margin(body: str) -> str:
    """The blank lines that end a section."""
    return body[len(body.rstrip()) :].partition("\n")[2]


def _appended(body: str, new: str, line_end: str) -> str:
    margin = _margin(body) if body.strip() else body
    head = body.removesuffix(margin)
    return head + (line_end if head and not head.endswith("\n") else "") + new + line_end + margin


def _with_settings(body: str, new: str, line_end: str) -> str:
    fences = list(CODE_FENCE.finditer(body))
    end = fences[-1].start() if len(fences) > 1 else len(body)
    settings = body[:end]
    for line in filter(str.strip, CODE_FENCE.sub("", new).splitlines()):
        key, colon, value = line.partition(":")
        if not colon or not value.strip():
            raise BadEdit(f"a setting must read `key: value`, got {line!r}")
        settings = layout.set_key(settings, key.strip(), value.strip(), line_end)
    return settings + body[end:]


def _locate(body: str, find: str) -> Span:
    """The one place outside the comments that holds `find`, however its white space is written."""
    if not find.strip():
        raise BadEdit("find is empty")
    notes = list(layout.comments(body))
    places = [
        Span(*match.span())
        for match in re.finditer(r"\s+".join(map(re.escape, find.split())), body)
        if not any(note.start < match.end() and match.start() < note.end for note in notes)
    ]
    if len(places) != 1:
        raise BadEdit(f"find must match one place in the section, and matches {len(places)}")
    return places[0]


def _whole_lines(body: str, found: Span) -> Span:
    """The span widened to its lines, when nothing but a bullet would be left of them."""
    start = body.rfind("\n", 0, found.start) + 1
    end = body.find("\n", found.end) + 1 or len(body)
    left = body[start : found.start] + body[found.end : end]
    return Span(start, end) if re.fullmatch(r"([-*+]|\d+[.)])?", left.strip()) else found


def _whole_example(body: str, found: Span) -> Span:
    starts = [heading.start() for heading in HEADING.finditer(body)]
    if not any(start <= found.start for start in starts):
        return _whole_lines(body, found)
    end = next((start for start in starts if start >= found.end), len(body) - len(_margin(body)))
    return Span(max(start for start in starts if start <= found.start), end)
