"""JSON, JSONL and YAML files as plain values."""

import io
import json
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, not_utf8, read_bytes, shown
from nightforge.validation import MAX_NESTING, load_yaml

MAX_BYTES, MAX_YAML_BYTES = 50 * MEGABYTE, 2 * MEGABYTE
LINES, YAML = (".jsonl", ".ndjson"), (".yaml", ".yml")
DOCUMENTS = (".json", *LINES, *YAML)


def read_plain(path: Path, limit: int = MAX_BYTES) -> str:
    """The text without a byte-order mark, and with Unix line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None


def read_document(path: Path) -> Any:
    where, suffix = shown(path), path.suffix.lower()
    if suffix in YAML:
        return parse_yaml(read_plain(path, MAX_YAML_BYTES), where)
    if suffix in LINES:
        return [_json(line, where, n) for n, line in enumerate(read_plain(path).split("\n"), 1) if line.strip()]
    return _json(read_plain(path), where, 1)


def parse_yaml(text: str, where: str) -> Any:
    """Only values that JSON has: a date becomes text."""
    pieces, size = [], 0
    for piece in json.JSONEncoder(default=str, skipkeys=True).iterencode(load_yaml(text, where)):
        pieces.append(piece)
        if (size := size + len(piece)) > MAX_BYTES:
            raise BadInput(f"{where} passes {MAX_BYTES // MEGABYTE} MB once its aliases are followed. Use fewer.")
    return json.loads("".join(pieces))


def _json(text: str, where: str, first_line: int) -> Any:
    too_deep = BadInput(f"{where}, line {first_line}: nested deeper than the limit of {MAX_NESTING}. Flatten it.")
    try:
        loaded = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise BadInput(
            f"{where}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). "
            "Use straight double quotes and no comments or trailing commas; with one record a line, name it .jsonl."
        ) from None
    level = [loaded]
    for _ in range(MAX_NESTING + 1):
        nested = [node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list)]
        if not (level := [child for children in nested for child in children]):
            return loaded
    raise too_deep
