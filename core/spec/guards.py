"""What an edit may not do. All of it is checked before the edit costs a single run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from nightforge.environment import MASK, scrub
from nightforge.errors import BadEdit
from nightforge.spec import layout
from nightforge.spec.apply import apply_edit
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.layout import CONSTRAINTS, EXAMPLES, MODEL_CONFIG, SYSTEM_PROMPT, TOOL_ROUTING

COPIED_WORDS = 8
"""This many words in a row from an eval prompt are a copy."""
SHORTEST_PROMPT = 4
"""A whole prompt of fewer words is a copy only as an example's input: "thank you" may stand in a rule."""
_PLACEHOLDER = re.compile(r"\{\{\s*[\w.]+\s*\}\}|\$?\{[A-Za-z_][\w.]*\}")
_THINKING = re.compile(r"</?think(ing)?>", re.IGNORECASE)
Words = tuple[str, ...]


def editable_sections(spec: Spec) -> list[str]:
    """With `source`, the user's agent reads that file alone, so no new section is started beside it."""
    can_start = [SYSTEM_PROMPT] if spec.source_path else [SYSTEM_PROMPT, CONSTRAINTS, EXAMPLES, MODEL_CONFIG]
    offered = (SYSTEM_PROMPT, CONSTRAINTS, EXAMPLES, TOOL_ROUTING, MODEL_CONFIG)
    return [name for name in offered if (name in can_start or name in spec.spans) and name not in spec.locked]


class Guards:
    def __init__(self, prompts: Iterable[str], assertions: Iterable[str], models: Sequence[str], max_size: int) -> None:
        """`assertions` are texts that the proposer is shown, and so may repeat."""
        self._models, self.max_size = models, max_size
        self._prompts = {_words(prompt) for prompt in prompts}
        self._copies = {hash(run) for words in self._prompts for run in _runs(words, COPIED_WORDS)}
        self._copies |= {hash(words) for words in self._prompts if SHORTEST_PROMPT <= len(words) < COPIED_WORDS}
        self._copies -= {phrase for text in set(assertions) for phrase in _phrases(text)}

    def candidate(self, spec: Spec, edit: Edit) -> Spec:
        """The edited spec. Raises BadEdit, with the reason, when the edit is not allowed."""
        if edit.section not in editable_sections(spec):
            why = "locked" if edit.section in spec.locked else "not a section that the loop may edit"
            raise BadEdit(f"{edit.section} is {why}")
        if len(edit.text) > max(self.max_size, spec.size):
            raise self._too_large()
        _check_text(edit.text, spec)
        candidate = apply_edit(spec, edit)
        if candidate.front_matter != spec.front_matter or _others(candidate, edit) != _others(spec, edit):
            raise BadEdit("it reaches beyond its section")
        if candidate.digest == spec.digest:
            raise BadEdit("it changes nothing that the agent is sent")
        if (
            edit.op == "add"
            and edit.section in layout.PROSE
            and _words(edit.text) in map(_words, spec.system.split("\n"))
        ):
            raise BadEdit("the spec already says that")
        if candidate.size > max(self.max_size, spec.size):
            raise self._too_large()
        if changed := _placeholders(spec) ^ _placeholders(candidate):
            raise BadEdit(f"it drops or invents the placeholder {min(changed)}")
        self._check_settings(spec, candidate)
        self._check_copies(spec, candidate)
        return candidate

    def _too_large(self) -> BadEdit:
        return BadEdit(f"the spec would pass its cap of {self.max_size} characters (max_spec_chars)")

    def _check_settings(self, spec: Spec, candidate: Spec) -> None:
        old, new = spec.yaml[MODEL_CONFIG], candidate.yaml[MODEL_CONFIG]
        changed = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        if fixed := changed - {"default_model", "temperature", "max_tokens"}:
            raise BadEdit(f"the loop may not change the setting {min(fixed)}")
        if candidate.model != spec.model and candidate.model not in self._models:
            raise BadEdit(f"{candidate.model} is not among the models that the owner listed")

    def _check_copies(self, spec: Spec, candidate: Spec) -> None:
        inputs = {_words(e.input) for e in candidate.examples if e not in spec.examples}
        if inputs & self._prompts or (_phrases(_sent(candidate)) - _phrases(_sent(spec))) & self._copies:
            raise BadEdit("it copies text from an eval prompt")


def _check_text(text: str, spec: Spec) -> None:
    headers = (layout.section_name(header[1]) for header in layout.HEADER.finditer(text))
    if layout.END.search(text) or layout.LOCKED.search(text) or any(name in layout.SECTIONS for name in headers):
        raise BadEdit("it holds a section marker")
    if "<!--" in text and not spec.source_path:
        raise BadEdit("it holds a comment marker")
    if _THINKING.search(text) and not _THINKING.search(spec.system):
        raise BadEdit("it holds the proposer's own thinking")
    if MASK in scrub(text):
        raise BadEdit("it holds a key")
    if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text):
        raise BadEdit("it holds a control character")


def _others(spec: Spec, edit: Edit) -> dict[str, str]:
    return {name: text for name, text in spec.sections.items() if name != edit.section}


def _sent(spec: Spec) -> str:
    return "\n".join([spec.system, *(f"{example.input}\n{example.output}" for example in spec.examples)])


def _placeholders(spec: Spec) -> set[str]:
    return set(_PLACEHOLDER.findall(_sent(spec)))


def _words(text: str) -> Words:
    """Scripts written without spaces count a character as a word."""
    return tuple(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold()))


def _runs(words: Words, length: int) -> list[Words]:
    return [words[start : start + length] for start in range(len(words) - length + 1)]


def _phrases(text: str) -> set[int]:
    words = _words(text)
    return {hash(run) for length in range(SHORTEST_PROMPT, COPIED_WORDS + 1) for run in _runs(words, length)}
