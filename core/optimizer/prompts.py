"""The caller's prompts as the files of a spec, and back."""

import json
import re
from collections.abc import Mapping
from typing import Any, cast

from nightforge.errors import BadInput
from nightforge.spec.document import Spec
from nightforge.spec.layout import CONFIGS, EXAMPLES, SYSTEM_PROMPT, section_name

_HEAD = "---\nkind: prompt\n---\n"
"""Begins each file, so that a prompt which starts like front matter or a chat list is still read as plain text."""


class Prompts[P: (str, dict[str, str])]:
    """One string, which is the spec's system prompt, or a dict, each of whose strings is a part."""

    def __init__(self, given: P) -> None:
        texts = {SYSTEM_PROMPT: given} if isinstance(given, str) else given
        if not isinstance(texts, Mapping) or not texts:
            raise BadInput(f"prompts must be a string, or a dict of strings by name, got {given!r:.80}")
        self._single, self.texts = isinstance(given, str), dict(texts)
        self.parts: dict[str, str] = {}
        """For each of the caller's names, the name that the proposer sees."""
        for name, text in self.texts.items():
            if not isinstance(text, str):
                raise BadInput(f"prompts[{name!r}] must be a string, got {type(text).__name__}")
            part = re.sub(r"[^\w.-]+", "_", str(name)).strip("_") or "part"
            while section_name(part) in (EXAMPLES, *CONFIGS, *map(section_name, self.parts.values())):
                part += "_part"
            self.parts[name] = part
        self._files = {name: f"prompt-{number}.txt" for number, name in enumerate(self.texts, 1)}

    def files(self, front_matter: Mapping[str, Any]) -> dict[str, str]:
        parts = {self.parts[name]: file for name, file in self._files.items()}
        place = {"source": self._files[SYSTEM_PROMPT]} if self._single else {"parts": parts}
        front = "".join(
            f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in {**front_matter, **place}.items()
        )
        return {"AGENT.md": f"---\n{front}---\n"} | {self._files[name]: _HEAD + self.texts[name] for name in self.texts}

    def of(self, spec: Spec) -> P:
        """A spec's prompts in the form that was given. Each keeps the white space that stood around it."""
        files, texts = {path.name: text for path, text in spec.files.items()}, {}
        for name, old in self.texts.items():
            start = old.index(old.strip())
            new = files[self._files[name]].removeprefix(_HEAD).strip()
            texts[name] = old[:start] + new + old[start + len(old.strip()) :]
        return cast(P, texts[SYSTEM_PROMPT] if self._single else texts)
