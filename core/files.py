"""Reading the user's files, and writing ours so that a crash leaves the old or the new, never half."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput, Unfinished

MEGABYTE = 1_000_000


def shown(path: Path) -> str:
    """A path as a message names it: relative when it is under the working folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{shown(path)}: {error.strerror}. Check the path, or create the file.") from None
    if len(data) > limit:
        raise BadInput(f"{shown(path)} is larger than the limit of {limit // MEGABYTE} MB. Split or shorten it.")
    return data


def read_text(path: Path, limit: int = MEGABYTE) -> str:
    """The text exactly as saved, with its line ends and byte-order mark."""
    try:
        text = read_bytes(path, limit).decode()
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    if "\r" in text and "\n" not in text:
        raise BadInput(f"{shown(path)}: its lines end in CR alone. Save it with LF or CRLF line ends.")
    return text


def read_json(path: Path, limit: int) -> Any:
    try:
        return json.loads(read_bytes(path, limit))
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{shown(path)}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "JSON takes straight double quotes, and no comments or trailing commas."
        ) from None
    except RecursionError, ValueError:
        raise BadInput(f"{shown(path)}: nested too deeply, or a number is too long. Simplify it.") from None


def not_utf8(path: Path, error: UnicodeDecodeError) -> BadInput:
    line = error.object.count(b"\n", 0, error.start) + 1
    return BadInput(f"{shown(path)}, line {line}: the text is not UTF-8. Save the file with the UTF-8 encoding.")


def damaged(path: Path, why: object) -> Unfinished:
    """The error for one of Nightforge's own files that cannot be read."""
    return Unfinished(
        f"{shown(path)} is damaged ({str(why).splitlines()[0][:200]}). Restore it from a backup, or move it away to go "
        "on without what it held. Your specs and their commits are in git, and are not affected."
    )


def write_atomically(path: Path, data: bytes, scratch: Path | None = None) -> None:
    """Replace a file in one step. The draft is written in `scratch`, so that a crash leaves none beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = (scratch or path.parent) / f".{path.name}.draft"
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def digest(*parts: object) -> str:
    """A key for content."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:32]
