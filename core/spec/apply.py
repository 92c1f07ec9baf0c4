"""Making an edit in a spec's text. Every byte that the edit does not concern stays as it was."""

import re
from pathlib import Path

from nightforge.errors import BadEdit, BadInput
from nightforge.spec import layout, prompty
from nightforge.spec.document import CODE_FENCE, Spec
from nightforge.spec.edit import Edit
from nightforge.spec.examples import HEADING, Example, parse_examples, render_examples
from nightforge.spec.layout import EXAMPLES, SYSTEM_PROMPT, Span
from nightforge.spec.placeholders import escaped
from nightforge.spec.source import change_prompt, read_chat, swap_turns


def apply_edit(spec: Spec, edit: Edit) -> Spec:
    """The edited spec. Raises BadEdit when the edit does not fit, or leaves a spec that cannot be read."""
    if edit.op != "delete" and not edit.text.strip():
        raise BadEdit(f"{edit.op} needs text")
    name = spec.named(edit.section)
    try:
        if name == EXAMPLES and (home := examples_home(spec)):
            return _with_examples(spec, edit, home)
        return spec.with_files(_changed_file(spec, name, edit))
    except (BadInput, ValueError) as error:
        raise BadEdit(f"it would break the spec: {error}") from None


def examples_home(spec: Spec) -> str | None:
    """The imported prompt that takes new examples, since the user's app would never read them in AGENT.md."""
    home = SYSTEM_PROMPT if spec.source_path else spec.main_part
    return home if home and home not in spec.locked and (EXAMPLES not in spec.spans or _chat_file(spec)) else None


def has_examples_as_text(spec: Spec) -> bool:
    """Whether new examples join the prompt's text, rather than being sent as chat turns."""
    return bool(examples_home(spec) and not _chat_file(spec))


def _chat_file(spec: Spec) -> Path | None:
    whole = spec.placed[spec.main_part].location if spec.main_part else None
    path = spec.source_path or (whole.path if whole and not whole.name else None)
    return path if path and path.suffix.lower() != prompty.SUFFIX and read_chat(path, spec.files[path]) else None


def _with_examples(spec: Spec, edit: Edit, home: str) -> Spec:
    """Text at the end of the prompt, or turns of a chat list, which AGENT.md then lists as the loop's own."""
    if path := _chat_file(spec):
        listed = spec.with_files(_changed_file(spec, EXAMPLES, edit))
        return listed.with_files({path: swap_turns(path, spec.files[path], spec.turns, listed.turns)})
    if edit.op == "delete" or edit.find.strip():
        return spec.with_files(_changed_file(spec, home, edit.model_copy(update={"section": home})))
    said = "\n\n".join(f"Example\nInput: {one.input}\nOutput: {one.output}" for one in _examples_in(edit.text))
    return spec.with_files(_changed_file(spec, home, Edit(section=home, op="add", text=said), gap=True))


def _changed_file(spec: Spec, name: str, edit: Edit, gap: bool = False) -> dict[Path, str]:
    if part := spec.placed.get(name):
        text = edit.text if part.fields else escaped(edit.text, part.text, part.is_formatted)
        new = _edited(part.text, edit.model_copy(update={"text": text}), "\n", spec, gap)
        return {part.location.path: part.write(new.strip())}
    if name == SYSTEM_PROMPT and (path := spec.source_path):
        line_end = layout.newline(source := spec.files[path])
        if gap:
            edit = edit.model_copy(update={"text": escaped(edit.text, spec.sections[name], False)})
        return {path: change_prompt(path, source, lambda body: _edited(body, edit, line_end, spec, gap))}
    if name not in (*spec.spans, *layout.SECTIONS):
        raise BadEdit(f"there is no section or part {name}")
    line_end = layout.newline(spec.text)
    text = spec.text if name in spec.spans else _with_section(spec.text, name, line_end)
    span = spec.spans.get(name) or layout.find_sections(text, "the spec")[name]
    return {spec.path: span.swap(text, _edited(span.of(text), edit, line_end, spec))}


def _examples_in(text: str) -> list[Example]:
    if not (examples := parse_examples(text)):
        raise BadEdit("an example needs a line that starts with 'Input:' and one that starts with 'Output:'")
    return examples


def _with_passages(body: str, new: str) -> str:
    """A whole new text with the old one's locked passages: where it repeats them, or else at its start."""
    for passage in reversed(list(layout.LOCKED_PASSAGE.finditer(body.replace("\r\n", "\n")))):
        if passage[0] not in new:
            said = passage[1].strip()
            new = new.replace(said, passage[0], 1) if said and said in new else f"{passage[0]}\n{new}"
    return new


def _with_section(text: str, name: str, line_end: str) -> str:
    gap = line_end * (1 if text.endswith("\n") else 2)
    return f"{text}{gap}## [{name}]{line_end}<!-- END_{name} -->{line_end}"


def _edited(body: str, edit: Edit, line_end: str, spec: Spec, gap: bool = False) -> str:
    new = "\n" * gap + edit.text.replace("\r\n", "\n").strip()
    if edit.op == "delete":
        found = _locate(body, edit.find or edit.text)
        return (_whole_example(body, found) if edit.section == EXAMPLES else _whole_lines(body, found)).swap(body, "")
    if edit.op == "replace" and edit.find.strip():
        return _locate(body, edit.find).swap(body, new.replace("\n", line_end))
    if edit.section in layout.CONFIGS:
        return _with_settings(body, new, line_end)
    if edit.op == "replace":
        new, rest = _with_passages(body, new), layout.LOCKED_PASSAGE.sub("", body)
        notes = (note.of(rest).rstrip("\r\n") for note in layout.comments(rest))
        body = "".join(note + line_end for note in notes if note not in new) + _margin(body)
    if edit.section == EXAMPLES:
        kept = len(spec.examples) if edit.op == "add" else 0
        new = "\n" * bool(kept) + render_examples(_examples_in(new), first=kept + 1)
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
