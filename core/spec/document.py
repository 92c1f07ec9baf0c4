"""AGENT.md as a value."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from datetime import date
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from nightforge.environment import scrub
from nightforge.errors import BadInput
from nightforge.files import digest, read_text, shown
from nightforge.models import Message
from nightforge.spec import layout
from nightforge.spec.config import OWN_CODE, Config, LinkConfig, ModelConfig, ModelOptions, RetrievalConfig
from nightforge.spec.examples import parse_examples
from nightforge.spec.layout import EXAMPLES, FRAMEWORK_CONFIG, MODEL_CONFIG, RETRIEVAL_CONFIG, SYSTEM_PROMPT
from nightforge.spec.parts import Location, Part, read_part
from nightforge.spec.placeholders import unescaped
from nightforge.spec.source import read_prompt
from nightforge.templates import fill
from nightforge.tokens import fits
from nightforge.validation import explain, load_mapping

Reader = Callable[[Path], str]
_SECRET_KEY = re.compile(r"(key|token|secret|password|credentials?|auth|authorization|headers?|env)$", re.IGNORECASE)
_GUARDS = ("side_effects", "approval_above_usd", "request_budget_usd")
COUNTERS = ("version", "current_score", "loop_iterations", "last_improved")
"""The keys of the front matter that each kept edit brings up to date."""
CODE_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)


class Spec:
    """An AGENT.md and the files of its `source` and `parts`, and what they mean. Never changed in place."""

    def __init__(
        self,
        path: Path,
        text: str,
        source_text: str | None = None,
        *others: str | None,
        read: Callable[[Path], str] = read_text,
    ) -> None:
        """A file whose text is not given is read with `read`."""
        self.path, self.text, self._where = path, text, shown(path)
        front, self._body = layout.front_matter(text)
        if front is None:
            raise BadInput(f"{self._where}, line 1: no front matter. Put agent_id and framework between two --- lines.")
        self._front = front
        self.front_matter = load_mapping(front.of(text), self._where, front.line(text))
        self.spans = layout.find_sections(text, self._where)
        self.sections = {name: _plain(layout.without_comments(span.of(text))) for name, span in self.spans.items()}
        self.locked = set[str]()
        """The sections and parts that no edit may touch."""
        self.locked_passages: dict[str, list[str]] = {}
        """By section or part: the passages, with their marks, that an edit has to leave as they are."""
        for name, span in self.spans.items():
            self._find_locks(name, span.of(text))
        self.yaml = {name: self._yaml(name) for name in layout.CONFIGS}
        self.config = self.settings(Config)
        self._refuse_misspelt_guards()
        self.model_config = self._valid(ModelConfig, self.yaml[MODEL_CONFIG], f"[{MODEL_CONFIG}]")
        try:
            self.examples = parse_examples(self.sections.get(EXAMPLES, ""))
        except ValueError as error:
            raise BadInput(f"{self._where}, [{EXAMPLES}]: {error}") from None
        self.source_path = (path.parent / self.config.source).resolve() if self.config.source else None
        self.source_text = source_text
        if self.source_path:
            self._take_source(self.source_path, read(self.source_path) if source_text is None else source_text)
        self.system = "\n\n".join(filter(None, map(self.sections.get, layout.PROSE)))
        self._prose = self.system
        self._take_parts(others, read)
        self.turns = tuple(m for e in self.examples for m in (Message("user", e.input), Message("assistant", e.output)))
        fixed = self.config.framework, self.config.base_url, self.model_config.max_tokens, self.model_config.temperature
        options = {name: self.yaml[MODEL_CONFIG].get(name) for name in ModelOptions.model_fields}
        chosen = [item for item in (options | {"openai_api": self.config.openai_api}).items() if item[1] is not None]
        chosen += [("promptfoo_prompt", named)] if (named := self.config.promptfoo_prompt) else []
        self.tuning = digest(self.model, fixed, sorted(self.yaml[RETRIEVAL_CONFIG].items()), *chosen)
        whole = [text for path, text in self.files.items() if named and path != self.path]
        self.digest = digest(self.tuning, self.system, [turn.text for turn in self.turns], *self.parts.items(), *whole)
        """Equal for specs that behave alike, whatever their comments and counters say."""

    @classmethod
    def load(cls, folder: Path) -> Spec:
        path = (folder / "AGENT.md").resolve()
        return cls(path, read_text(path))

    @classmethod
    def from_texts(cls, path: Path, texts: Sequence[str | None]) -> Spec:
        """The spec whose `texts` these are."""
        return cls(path, texts[0] or "", *texts[1:])

    @property
    def agent_id(self) -> str:
        return self.config.agent_id

    @property
    def pinned_model(self) -> str | None:
        """`openai_model`, which wins over every other setting for its framework."""
        return self.config.openai_model if self.config.framework == "openai-sdk" else None

    @property
    def model(self) -> str | None:
        return self.pinned_model or self.model_config.default_model or self.config.model

    @property
    def listed_models(self) -> list[str]:
        """The models that the owner named for this agent."""
        return list(
            dict.fromkeys(filter(None, [self.model, *self.config.allowed_models, *self.models_by_task.values()]))
        )

    @property
    def models_by_task(self) -> dict[str, str]:
        return {k: v for k, v in (self.model_config.model_extra or {}).items() if "model" in k and isinstance(v, str)}

    @cached_property
    def options(self) -> ModelOptions:
        """Checked only when they are used: an agent with its own code may keep other values under these names."""
        return self._valid(ModelOptions, self.yaml[MODEL_CONFIG], f"[{MODEL_CONFIG}]")

    @cached_property
    def retrieval(self) -> RetrievalConfig:
        """Checked only when it is used: an agent that retrieves by itself may keep other values there."""
        return self._valid(RetrievalConfig, self.yaml[RETRIEVAL_CONFIG], f"[{RETRIEVAL_CONFIG}]")

    @cached_property
    def follows_links(self) -> bool:
        """Checked by itself, for an agent that has episodes and no references."""
        return self._valid(LinkConfig, self.yaml[RETRIEVAL_CONFIG], f"[{RETRIEVAL_CONFIG}]").follow_links

    @property
    def ancestors(self) -> list[str]:
        """The ids of the agents that this one was forked from, the oldest first."""
        return [entry.partition("@")[0] for entry in self.config.lineage]

    @property
    def prose_sections(self) -> list[str]:
        """The sections of AGENT.md itself that hold prompt text."""
        return [name for name in self.spans if name in (*layout.PROSE, *self.parts) and self.sections[name]]

    @property
    def sent(self) -> str:
        return "\n".join([self._prose, *self.parts.values(), *(turn.text for turn in self.turns)])

    @property
    def size(self) -> int:
        """Characters sent with every prompt."""
        return len(self._prose) + sum(map(len, self.parts.values())) + sum(len(turn.text) for turn in self.turns)

    @property
    def files(self) -> dict[Path, str]:
        source = {self.source_path: self.source_text} if self.source_path and self.source_text is not None else {}
        return {self.path: self.text, **source, **self.part_files}

    @property
    def texts(self) -> tuple[str | None, ...]:
        """All that has to be stored to make this spec again."""
        return self.text, self.source_text, *self.part_files.values()

    def with_files(self, changed: Mapping[Path, str]) -> Spec:
        """This spec with other texts in some of its files."""
        files = {**self.files, **changed}
        return Spec(self.path, files[self.path], read=lambda path: files[path] if path in files else read_text(path))

    def named(self, section: str) -> str:
        """The name of the part that an edit means, even in another letter case. Any other name is returned as it is."""
        alike = (name for name in self.parts if layout.section_name(name) == layout.section_name(section))
        return section if section in self.sections else next(alike, section)

    @property
    def warnings(self) -> list[str]:
        found = []
        if not self.sections and self.text[self._body :].strip():
            found.append(f"{self._where}: text outside a section is not sent. Put it under `## [{SYSTEM_PROMPT}]`.")
        if self.prompt_parts and not self.main_part and self.config.framework not in OWN_CODE:
            found.append(
                f"{self._where}: no app is named, so {', '.join(self.prompt_parts)} go to the model in one system "
                "prompt. To run your app, set `framework: python` and `python_function: FILE.py:NAME`."
            )
        if self.placed and self.config.framework == "http":
            found.append(f"{self._where}: edits reach the service only if it takes its prompts from `spec.parts`.")
        for name in self._unsent:
            found.append(
                f"{self._where}: [{name}] is neither sent nor tuned. Further sections are for an agent with its own "
                f"code: {', '.join(OWN_CODE)}."
            )
        if self.sections.get(EXAMPLES) and not self.examples:
            found.append(f"{self._where}: [{EXAMPLES}] has no `Input:` and `Output:` lines, so none of it is sent.")
        if not fits(self.sent, budget := self.config.context_tokens.spec):
            found.append(f"{self._where} is over its budget of {budget} tokens. It is sent whole, and cannot grow.")
        return found

    def for_request(self, effort: str | None, max_tokens: int) -> Spec:
        """With the model that MODEL_CONFIG names for this effort or type of task, and this limit on its reply."""
        named = self.models_by_task
        model = named.get(f"{effort}_effort_model") or named.get(f"{effort}_model") or self.model_config.default_model
        spec, chosen = copy(self), {"default_model": model, "max_tokens": max_tokens}
        spec.model_config = self.model_config.model_copy(update=chosen)
        spec.yaml = self.yaml | {MODEL_CONFIG: self.yaml[MODEL_CONFIG] | {k: v for k, v in chosen.items() if v}}
        return spec

    def settings[M: BaseModel](self, model: type[M]) -> M:
        """The front matter, overlaid by FRAMEWORK_CONFIG, as a pydantic model reads it."""
        return self._valid(model, self.front_matter | self.yaml[FRAMEWORK_CONFIG], "front matter")

    def view(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """For the agent's own code: the front matter without secrets, and each section under its lower-case name."""
        sections: dict[str, Any] = {name: fill(self.sections.get(name, ""), variables) for name in layout.PROSE}
        sections[EXAMPLES] = [{"input": example.input, "output": example.output} for example in self.examples]
        sections |= {name: _public(self.yaml[name]) for name in layout.CONFIGS}
        parts = {name: fill(text, variables) for name, text in self.parts.items()}
        further = {name.lower(): text for name, text in parts.items() if name in self.spans}
        sections |= {SYSTEM_PROMPT: parts[self.main_part]} if self.main_part else {}
        view = further | _public(self.front_matter) | {name.lower(): section for name, section in sections.items()}
        return dict(view | ({"parts": parts} if parts else {}))

    def stamped(self, score: float, iteration: int, day: date) -> Spec:
        """This spec with the counters that the loop maintains brought up to date."""
        texts = _next_version(self._front.of(self.text)), f"{score:.1f}", str(iteration), day.isoformat()
        values = dict(zip(COUNTERS, texts, strict=True))
        return Spec(self.path, self.with_front_matter(values), *self.texts[1:])

    def with_front_matter(self, values: Mapping[str, str]) -> str:
        """The text with these keys set to these pieces of YAML."""
        front = self._front.of(self.text)
        for key, value in values.items():
            front = layout.set_key(front, key, value, layout.newline(self.text))
        return self._front.swap(self.text, front)

    def _refuse_misspelt_guards(self) -> None:
        """Other unknown keys are ignored. Ignoring one of these would let through what its owner meant to stop."""
        for key in self.front_matter | self.yaml[FRAMEWORK_CONFIG]:
            if key not in _GUARDS and (meant := get_close_matches(key, _GUARDS, 1, 0.85)):
                raise BadInput(f"{self._where}: {key} is not a setting. Write {meant[0]}.")

    def _take_source(self, path: Path, text: str) -> None:
        if self.sections.get(SYSTEM_PROMPT):
            raise BadInput(f"{self._where}: `source` and [{SYSTEM_PROMPT}] both give the prompt. Remove one.")
        self.source_text = text
        self.sections[SYSTEM_PROMPT] = _plain(read_prompt(path, text))
        self._find_locks(SYSTEM_PROMPT, text)

    def _take_parts(self, texts: tuple[str | None, ...], read: Reader) -> None:
        locations = {name: Location.parse(written, self.path.parent) for name, written in self.config.parts.items()}
        paths = list(dict.fromkeys(location.path for location in locations.values()))
        if len({*locations.values()}) < len(locations) or {self.path, self.source_path} & {*paths}:
            raise BadInput(f"{self._where}, parts: a text is named twice, as a part or as `source`. Remove one.")
        given = dict(zip(paths, texts, strict=False))
        self.part_files = {path: read(path) if (text := given.get(path)) is None else text for path in paths}
        self.placed: dict[str, Part] = {n: read_part(at, self.part_files[at.path]) for n, at in locations.items()}
        """The parts that live in the user's own files."""
        self.parts = {name: part.text for name, part in self.placed.items()}
        """Each part's text by its name: those of `parts`, then the further sections of AGENT.md."""
        try:
            further = layout.further_sections(self.text, self.spans)
        except ValueError as error:
            if self.config.framework in OWN_CODE:
                raise BadInput(f"{self._where}, {error}. Merge the two sections.") from None
            further = {}
        for name, text in self.parts.items():
            if (usual := layout.section_name(name)) in (*self.sections, EXAMPLES, *layout.CONFIGS) or name in further:
                raise BadInput(f"{self._where}, parts: {name} is also the section [{usual}]. Rename the part.")
            self._find_locks(name, text)
        self._unsent = [] if self.config.framework in OWN_CODE else list(further)
        for name in (name for name in further if name not in self._unsent):
            self.spans[name], written = further[name], further[name].of(self.text)
            self.parts[name] = _plain(layout.without_comments(written))
            self._find_locks(name, written)
        self.sections |= self.parts
        self._route_parts()

    def _route_parts(self) -> None:
        """With no code of the owner's to place them, parts describe their tools or join the system prompt."""
        own_code, settings = self.config.framework in OWN_CODE, self.front_matter | self.yaml[FRAMEWORK_CONFIG]
        listed = settings.get("python_tools")
        tools = {str(tool).rpartition(":")[2] for tool in listed} if isinstance(listed, list) else set()
        described = {name: part.location.name for name, part in self.placed.items() if part.is_docstring}
        self.tool_descriptions = {tool: self.parts[name] for name, tool in described.items() if tool in tools}
        """By function: the docstrings of `python_tools` that are parts."""
        self.prompt_parts = [n for n in self.placed if n not in described or not (own_code or described[n] in tools)]
        self.main_part = self.prompt_parts[0] if len(self.prompt_parts) == 1 and not self._prose else None
        """The only prompt, if that is a part. It is then the system prompt."""
        prompts = [self.placed[name] for name in self.prompt_parts]
        if own_code:
            self.system = prompts[0].text if self.main_part else self._prose
            return
        texts = (part.text if part.fields else unescaped(part.text, part.is_formatted) for part in prompts)
        self.system = "\n\n".join(filter(None, [self._prose, *texts]))
        stray = next((part.location for part in prompts if part.is_docstring), None)
        if stray and settings.keys() & {"python_tools", "mcp_servers", "autogen_tools"}:
            raise BadInput(
                f"{self._where}: the docstring {stray} is not one of python_tools, so no edit of it would reach the "
                "model. List it there, or run your app with `framework: python`."
            )

    def _find_locks(self, name: str, text: str) -> None:
        if layout.LOCKED.search(layout.LOCKED_PASSAGE.sub("", text)):
            self.locked.add(name)
        elif passages := [_plain(found[0]) for found in layout.LOCKED_PASSAGE.finditer(text)]:
            self.locked_passages[name] = passages

    def _yaml(self, name: str) -> dict[str, Any]:
        if name not in self.spans:
            return {}
        text = layout.blank_comments(self.spans[name].of(self.text))
        text = re.sub(r"^---\s*$", "", CODE_FENCE.sub("", text), flags=re.MULTILINE)
        return load_mapping(text, self._where, self.spans[name].line(self.text))

    def _valid[M: BaseModel](self, model: type[M], values: Mapping[str, Any], place: str) -> M:
        try:
            return model.model_validate(values)
        except ValidationError as error:
            if set(error.errors()[0]["loc"][:1]) & self.yaml[FRAMEWORK_CONFIG].keys() and place == "front matter":
                place = f"[{FRAMEWORK_CONFIG}]"
            raise BadInput(f"{self._where}, {place}: {explain(error)}") from None


def _public(value: Any) -> Any:
    """Plain JSON values, without whatever is named like a secret or holds one."""
    if isinstance(value, dict):
        return {str(key): _public(item) for key, item in value.items() if not _SECRET_KEY.search(str(key))}
    if isinstance(value, list):
        return [_public(item) for item in value]
    return value if isinstance(value, bool | int | float | None) else scrub(str(value))


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n").strip()


def _next_version(front: str) -> str:
    """The version as written, with its last number raised: 1.9 becomes 1.10."""
    written = re.search(
        r"^version[ \t]*:[ \t]*[\"']?([^\s\"'#]*?)(\d+)([^\s\"'#\d]*)(?![^\s\"'#])", front, re.MULTILINE
    )
    return f"{written[1]}{int(written[2]) + 1}{written[3]}" if written else "1"
