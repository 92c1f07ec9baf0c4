"""A `source` file: the user's own prompt file, which their agent reads and the loop edits."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.models import Message
from nightforge.spec import layout, prompty
from nightforge.spec.data_strings import JSON_STRING, quoted
from nightforge.spec.layout import Span
from nightforge.validation import load_yaml

Change = Callable[[str], str]
Chat = list[dict[str, str]]
SYSTEM_ROLES = ("system", "developer")
_CODE = {
    f".{end}" for end in str.split("py pyw ipynb js mjs cjs jsx ts tsx go rs java kt cs c cpp rb php swift sh toml")
}
_JSON_START = re.compile(r'\ufeff?\s*\[\s*\{\s*"(role|content)"')
_YAML_START = re.compile(r"\ufeff?\s*- role: (system|developer|user)\s+content:")


def read_prompt(path: Path, text: str) -> str:
    """The system prompt in a source file's text: a chat list's first message, or all that follows the front matter."""
    if path.suffix.lower() in _CODE:
        named = f"Name one of its strings under `parts`, as {path.name}:NAME."
        remedy = named if path.suffix == ".py" else "Move its prompt to a text file that the code reads."
        raise BadInput(f"{shown(path)} is code, which an edit would break. {remedy}")
    chat = read_chat(path, text)
    return chat[0]["content"] if chat else text[layout.front_matter(text)[1] :]


def change_prompt(path: Path, text: str, change: Change) -> str:
    """The file's text with its system prompt changed, and every other byte kept."""
    if path.suffix.lower() == prompty.SUFFIX:
        return _in_prompty(text, change)
    if not (chat := read_chat(path, text)):
        body = Span(layout.front_matter(text)[1], len(text))
        return body.swap(text, change(body.of(text)))

    def change_message(old: str) -> str:
        new = change(old).replace("\r\n", "\n")
        return new if old.endswith("\n") else new.rstrip("\n")

    wanted = change_message(chat[0]["content"])
    for changed in _in_json(text, chat, wanted) if _JSON_START.match(text) else [_in_yaml(text, change_message)]:
        with suppress(BadInput):
            first, *rest = read_chat(path, changed)
            if rest == chat[1:] and first["content"].split() == wanted.split():
                return changed
    raise ValueError(f"the new text cannot stand in the system message of {shown(path)}")


def swap_turns(path: Path, text: str, old: Sequence[Message], new: Sequence[Message]) -> str:
    """A chat list with `new` right after its first message, in place of `old` if those stand there."""
    first, *rest = read_chat(path, text)
    had, wanted = ([{"role": turn.role, "content": turn.text} for turn in turns] for turns in (old, new))
    dropped = len(had) if rest[: len(had)] == had else 0
    starts, ends = zip(*_message_spans(text), strict=True)
    lead = text[text.rfind("\n", 0, starts[0]) + 1 : starts[0]].removeprefix("\ufeff")
    line_end, indent = layout.newline(text), " " * len(lead)
    if lead.strip() == "-":
        written = (f"{line_end}{lead}role: {m.role}{line_end}{indent}content: {quoted(m.text)}" for m in new)
    else:
        gap = " " if lead.strip() else line_end + lead
        written = (f',{gap}{{"role": "{m.role}", "content": {quoted(m.text)}}}' for m in new)
    changed = Span(ends[0], ends[dropped]).swap(text, "".join(written))
    if read_chat(path, changed)[1:] != [*wanted, *rest[dropped:]] or first["role"] not in SYSTEM_ROLES:
        raise ValueError(f"examples cannot follow the first message of {shown(path)}")
    return changed


def _message_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each message of a chat list starts and ends. In a YAML block, it ends with its last value's line."""
    if _JSON_START.match(text):
        end = 0
        while (start := text.find("{", end)) >= 0:
            end = json.JSONDecoder().raw_decode(text, start)[1]
            yield start, end
        return
    messages = YAML(typ="safe", pure=True).compose(text)
    for message in messages.value:
        end = len(text[: (message if message.flow_style else message.value[-1][1]).end_mark.index].rstrip())
        yield message.start_mark.index, end if messages.flow_style else end + len(re.split(r"[\r\n]", text[end:])[0])


def read_chat(path: Path, text: str) -> Chat:
    """The messages of a YAML or JSON chat list. Empty for a file that is plain text."""
    where = shown(path)
    if path.suffix.lower() == prompty.SUFFIX:
        messages = prompty.prompty_messages(text)
        loaded: Any = [{"role": role, "content": span.of(text).replace("\r\n", "\n")} for role, span in messages]
    elif _JSON_START.match(text):
        try:
            loaded = json.loads(text.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{where}: not valid JSON ({error}). Keep each placeholder inside quotes.") from None
    elif path.suffix.lower() in (".json", ".yaml", ".yml") or _YAML_START.match(text):
        loaded = load_yaml(text, where)
    else:
        return []
    if not isinstance(loaded, list) or not loaded:
        raise BadInput(
            f"{where}: a YAML or JSON prompt must be a list of messages with `role` and `content`. "
            "Give a promptfoo config to --evals, and save a plain prompt as .txt or .md."
        )
    for number, message in enumerate(loaded, 1):
        if not isinstance(message, dict) or not all(isinstance(message.get(key), str) for key in ("role", "content")):
            raise BadInput(f"{where}, message {number}: `role` and `content` must be text. Quote a lone placeholder.")
    chat = [{"role": message["role"].lower(), "content": message["content"]} for message in loaded]
    if len(chat) > 1 and chat[0]["role"] not in SYSTEM_ROLES:
        raise BadInput(f"{where}: the first message is not a system message, so there is none to improve. Add one.")
    return chat


def _in_prompty(text: str, change: Change) -> str:
    _, first = prompty.prompty_messages(text)[0]
    changed = first.swap(text, change(first.of(text)).strip())
    if prompty.ROLE.findall(changed) != prompty.ROLE.findall(text):
        raise ValueError("a line such as `user:` would start another message of the Prompty file")
    return changed


def _in_json(text: str, chat: Chat, wanted: str) -> Iterator[str]:
    """The text with each string that equals the system message replaced in turn."""
    for string in JSON_STRING.finditer(text):
        if json.loads(string[0]) == chat[0]["content"]:
            yield Span(*string.span()).swap(text, json.dumps(wanted, ensure_ascii="\\u" in string[0]))


def _in_yaml(text: str, change: Change) -> str:
    message = YAML(typ="safe", pure=True).compose(text).value[0]
    node = next((value for key, value in message.value if key.value == "content"), None)
    if node is None:
        return text
    span = Span(node.start_mark.index, node.end_mark.index)
    if node.style not in ("|", ">") or not node.value.strip():
        return span.swap(text, json.dumps(change(node.value), ensure_ascii=False))
    start = text.index("\n", span.start) + 1
    last = span.start + len(span.of(text).rstrip())
    block = Span(start, last + len(re.split(r"[\r\n]", text[last:], maxsplit=1)[0]))
    indent = _indent(block.of(text)) - _indent(node.value)
    return block.swap(text, _in_block(block.of(text), indent, node.style == ">", change, layout.newline(text)))


def _indent(text: str) -> int:
    first = next(line for line in text.split("\n") if line.strip())
    return len(first) - len(first.lstrip(" "))


def _in_block(block: str, indent: int, folded: bool, change: Change, line_end: str) -> str:
    """Changes the lines as written, so that those which the edit leaves alone keep their wrapping and spaces."""
    written = re.split(r"\r?\n", block)
    old = [line[indent:] for line in written]
    new = change("\n".join(old)).split("\n")
    lines: list[str] = []
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "equal":
            lines += written[old_start:old_end]
            continue
        for line in new[new_start:new_end]:
            if folded and tag == "insert" and line and lines:
                lines.append("")  # in a folded block, only an empty line starts a new one
            lines.append(line and " " * indent + line)
    return line_end.join(lines)
