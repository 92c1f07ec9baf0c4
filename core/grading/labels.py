"""evals/labels.json: the owner's own verdicts, which the judge is checked against."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, digest, read_json, shown, write_atomically
from nightforge.spec.config import Strict
from nightforge.validation import explain

MAX_BYTES = 100 * MEGABYTE


class Label(BaseModel):
    """The owner's verdict on one assertion for one output."""

    model_config = Strict.model_config | {"str_strip_whitespace": False, "extra": "allow"}

    case: str
    assertion: str
    statement: str = ""
    output: str
    passed: bool | None = None
    """The owner's verdict. None is a draft that waits for one."""

    @property
    def item(self) -> tuple[str, str, str]:
        return self.case, self.output, self.assertion

    @property
    def id(self) -> str:
        return digest(*self.item)[:16]


def labels_path(agent_folder: Path) -> Path:
    return agent_folder / "evals" / "labels.json"


def read_labels(path: Path) -> list[Label]:
    try:
        return TypeAdapter(list[Label]).validate_python(read_json(path, MAX_BYTES) if path.exists() else [])
    except ValidationError as error:
        raise BadInput(f"{shown(path)}, label {explain(error)}") from None


def add_labels(path: Path, new: Sequence[Label]) -> None:
    """Each replaces any earlier label of the same output and assertion."""
    items = {label.item for label in new}
    write_labels(path, [*(label for label in read_labels(path) if label.item not in items), *new])


def write_labels(path: Path, labels: Sequence[Label]) -> None:
    write_atomically(path, json.dumps([label.model_dump() for label in labels], indent=1, ensure_ascii=False).encode())
