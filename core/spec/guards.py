"""What an edit may not do. All of it is checked before the edit costs a single run."""

import re
from collections.abc import Collection, Sequence

from nightforge.environment import MASK, without_keys
from nightforge.errors import BadEdit, BadInput
from nightforge.spec import layout
from nightforge.spec.apply import apply_edit, examples_home
from nightforge.spec.config import LinkConfig, RetrievalConfig
from nightforge.spec.copies import CopyRule
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.layout import CONSTRAINTS, EXAMPLES, MODEL_CONFIG, RETRIEVAL_CONFIG, SYSTEM_PROMPT, TOOL_ROUTING
from nightforge.spec.placeholders import PLACEHOLDER, broken_placeholder
from nightforge.spec.promptfoo_templates import broken_template
from nightforge.tokens import count_tokens, fits

_THINKING = re.compile(r"</?think(ing)?>", re.IGNORECASE)
_CHAT_TOKEN = re.compile(r"<[|\uff5c][^\s<>]{1,40}[|\uff5c]>|\[/?INST\]|<(?:start|end)_of_turn>")
_MODEL_SETTINGS = {"default_model", "temperature", "max_tokens"}


def editable_sections(spec: Spec, retrieves: bool = False) -> list[str]:
    """With `source` or parts, the user's agent reads those alone, so no new section is started beside them."""
    can_start = [] if spec.source_path or spec.parts else [SYSTEM_PROMPT, CONSTRAINTS, EXAMPLES, MODEL_CONFIG]
    can_start += [SYSTEM_PROMPT] * bool(spec.source_path) + [EXAMPLES] * bool(examples_home(spec))
    offered = (SYSTEM_PROMPT, CONSTRAINTS, EXAMPLES, TOOL_ROUTING, MODEL_CONFIG)
    names = [name for name in offered if name in can_start or name in spec.spans] + [RETRIEVAL_CONFIG] * retrieves
    return [name for name in (*spec.parts, *names) if name not in spec.locked]


class EditRules:
    """Applies an edit to a spec, and refuses one that breaks a rule."""

    def __init__(
        self,
        copies: CopyRule,
        models: Sequence[str],
        max_size: int,
        retrieves: bool = False,
        recalls: bool = False,
    ) -> None:
        """The agent `retrieves` from references, and `recalls` episodes."""
        self._models, self.max_size, self._retrieves, self._recalls = models, max_size, retrieves, recalls
        self._copies = copies

    def candidate(self, spec: Spec, edit: Edit) -> Spec:
        """The edited spec. Raises BadEdit, with the reason, when the edit is not allowed."""
        edit = edit.model_copy(update={"section": spec.named(edit.section)})
        if edit.section not in editable_sections(spec, self._retrieves or self._recalls):
            why = "locked" if edit.section in spec.locked else "not a section that the loop may edit"
            raise BadEdit(f"{edit.section} is {why}")
        if len(edit.text) > max(self.max_size, spec.size):
            raise self._too_large()
        _check_text(edit, spec)
        candidate = apply_edit(spec, edit)
        touched = {edit.section, examples_home(spec) if edit.section == EXAMPLES else None}
        if candidate.front_matter != spec.front_matter or _others(candidate, touched) != _others(spec, touched):
            raise BadEdit("it reaches beyond its section")
        if (candidate.locked, candidate.locked_passages) != (spec.locked, spec.locked_passages):
            raise BadEdit("it changes a locked passage")
        if candidate.digest == spec.digest:
            raise BadEdit("it changes nothing that the agent is sent")
        lines = (line.strip("-*.! ") for line in spec.parts.get(edit.section, spec.system).split("\n"))
        if edit.op == "add" and edit.section in (*layout.PROSE, *spec.parts) and edit.text.strip("-*.! \n") in lines:
            raise BadEdit("the spec already says that")
        if candidate.size > max(self.max_size, spec.size):
            raise self._too_large()
        budget = spec.config.context_tokens.spec
        if not fits(candidate.sent, budget) and count_tokens(candidate.sent) > count_tokens(spec.sent):
            raise BadEdit(f"the spec would pass its budget of {budget} tokens (context_tokens)")
        if changed := _placeholders(spec) ^ _placeholders(candidate):
            raise BadEdit(f"it drops or invents the placeholder {min(changed)}")
        _check_parts(spec, candidate)
        if spec.config.promptfoo_prompt:
            _check_template(spec, candidate)
        self._check_settings(spec, candidate)
        self._copies.check(spec, candidate)
        return candidate

    def _too_large(self) -> BadEdit:
        return BadEdit(f"the spec would pass its cap of {self.max_size} characters (max_spec_chars)")

    def _check_settings(self, spec: Spec, candidate: Spec) -> None:
        retrieval = RetrievalConfig if self._retrieves else LinkConfig
        for section, tunable in {MODEL_CONFIG: _MODEL_SETTINGS, RETRIEVAL_CONFIG: {*retrieval.model_fields}}.items():
            old, new = spec.yaml[section], candidate.yaml[section]
            if fixed := {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)} - tunable:
                raise BadEdit(f"the loop may not change the setting {min(fixed)}")
        try:
            if self._retrieves:
                same = candidate.retrieval == spec.retrieval
            else:
                same = self._recalls and candidate.follows_links == spec.follows_links
        except BadInput as error:
            raise BadEdit(f"it would break the spec: {error}") from None
        if same and candidate.yaml[RETRIEVAL_CONFIG] != spec.yaml[RETRIEVAL_CONFIG]:
            raise BadEdit("it changes nothing that the agent is sent")
        if candidate.model != spec.model and candidate.model not in self._models:
            raise BadEdit(f"{candidate.model} is not among the models that the owner listed")


def _check_text(edit: Edit, spec: Spec) -> None:
    text = edit.text
    for passage in spec.locked_passages.get(edit.section, ()):
        text = text.replace(passage, "")
    headers = (layout.section_name(header[1]) for header in layout.HEADER.finditer(text))
    if layout.END.search(text) or layout.LOCKED.search(text) or any(name in layout.SECTIONS for name in headers):
        raise BadEdit("it holds a section marker")
    if "<!--" in text and not spec.source_path and edit.section not in spec.placed:
        raise BadEdit("it holds a comment marker")
    if _THINKING.search(text) and not _THINKING.search(spec.sent):
        raise BadEdit("it holds the proposer's own thinking")
    if token := next((token for token in _CHAT_TOKEN.findall(text) if token not in spec.sent), None):
        raise BadEdit(f"it holds {token}, which some servers read as the start or end of a turn. Write plain text")
    if MASK in without_keys(text):
        raise BadEdit("it holds a key")
    if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text):
        raise BadEdit("it holds a control character")


def _check_parts(spec: Spec, candidate: Spec) -> None:
    """An f-string's fields are kept when it is written."""
    for name, old in spec.parts.items():
        part, new = spec.placed.get(name), candidate.parts[name]
        if old and not new:
            raise BadEdit(f"it leaves {name} empty")
        if not (part and part.fields) and (why := broken_placeholder(old, new, bool(part and part.is_formatted))):
            raise BadEdit(why)


def _check_template(spec: Spec, candidate: Spec) -> None:
    homes = {name: part.location.path for name, part in spec.placed.items()}
    for name, path in (homes | ({SYSTEM_PROMPT: spec.source_path} if spec.source_path else {})).items():
        if why := broken_template(path, spec.sections[name], candidate.sections[name]):
            raise BadEdit(why)


def _others(spec: Spec, touched: Collection[str | None]) -> dict[str, str]:
    return {name: text for name, text in spec.sections.items() if name not in touched}


def _placeholders(spec: Spec) -> set[str]:
    return set(PLACEHOLDER.findall(spec.sent))
