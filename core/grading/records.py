"""Values for the owner's functions, whose fields can be read by key or as attributes, as each library is used to."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_USUAL_NAMES = {
    **dict.fromkeys(("input", "inputs", "question", "text", "query"), "prompt"),
    **dict.fromkeys(("expected", "answer", "label", "target", "gold", "reference", "ideal"), "expected_output"),
}


class MissingField(KeyError, AttributeError):
    """A function asked for a field that its case does not have."""


class Record(dict[str, Any]):
    """A dict whose keys are also attributes. The prompt and the expected output answer to their usual names too."""

    def __missing__(self, name: str) -> Any:
        if (meant := _USUAL_NAMES.get(name, "")) in self:
            return self[meant]
        raise MissingField(f"there is no field {name!r}, only {', '.join(self)}")

    def __getattr__(self, name: str) -> Any:
        return self[name]

    def get(self, name: str, default: Any = None, /) -> Any:
        with suppress(MissingField):
            return self[name]
        return default


class FieldedText(str):
    """A text that stands in for an object with fields. Where it has none, each field is the whole text."""

    def __new__(cls, text: str, fields: Mapping[str, Any] | None = None) -> FieldedText:
        """Without `fields`, they are those of the JSON object that the text holds."""
        self = super().__new__(cls, text)
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(text) if fields is None else fields, Mapping):
                vars(self).update(found)
        return self

    def __getattr__(self, name: str) -> Any:
        if vars(self) or name.startswith("_"):
            raise AttributeError(f"there is no field {name!r}")
        return str(self)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        return vars(self)[key] if vars(self) else str(self)
