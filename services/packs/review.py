"""What a pack would run or send, found without running any of it.

The tables list what is known to be harmless. Anything else is shown, so a setting added later is shown too.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from nightforge.cli.scaffold import SPEC, SUITE
from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, shown
from nightforge.grading import answers, checks
from nightforge.services.packs.manifest import Files, write_files
from nightforge.spec.config import OWN_CODE, PROVIDERS
from nightforge.spec.document import COUNTERS, Spec
from nightforge.spec.layout import FRAMEWORK_CONFIG, MODEL_CONFIG, RETRIEVAL_CONFIG
from nightforge.suite import CODE, HELD_OUT_FILE, JUDGED, Suite
from nightforge.text import listed

type Entry = dict[str, Any]
MOST_SHOWN = 5 * MEGABYTE
_HARMLESS_SETTINGS = {
    *COUNTERS,
    *("agent_id", "description", "source", "parts", "feedback", "max_spec_chars", "max_tool_rounds", "side_effects"),
    *("temperature", "max_tokens", "reasoning_effort", "thinking", "response_format", "openai_api"),
    *("retrieval_k", "similarity_threshold", "chunk_strategy", "chunk_size", "follow_links"),
}
_HARMLESS_IN_SUITES = {
    *("evals", "prompt", "vars", "assertions", "imported_from", "extract", "labels", "created_by", "skill_name"),
    *("id", "turns", "files", "expected_output", "held_out", "expectations", "notes", "metadata"),
    *("text", "description", "name", "type", "value", "threshold", "weight", "negate", "guard", "set", "set_threshold"),
}
_HARMLESS_CHECKS = {*JUDGED, *checks.TYPES, *answers.TYPES}
_HARMLESS_CHECKS |= {"fields", "tool_called", "tool_order", "latency", "cost", "similar"}
_HOSTED_MODEL = r"((anthropic|openai):)?[\w.-]+"
_HARMLESS_VALUES = {
    "framework": "anthropic-sdk|openai-sdk",
    "objective": "mean|weighted_mean|macro_f1",
    **dict.fromkeys(("model", "openai_model", "default_model", "allowed_models", "grader_model"), _HOSTED_MODEL),
}
_MEDIA = "pdf|png|jpe?g|gif|webp"
_DATA = re.compile(rf"(references|evals)/.*\.(?i:md|txt|[ct]sv|html?|{_MEDIA})")
_FOR_CODERS = re.compile(r"(?i)(^|/)(claude|agents|gemini)[^/]*\.md$")
FOLDER_SETTINGS = ("workspace", "subprocess_cwd")
ABOUT = re.compile(r"(README|LICEN[CS]E)(\.md|\.txt)?")
_WARNINGS = {
    r"url|endpoint": "sends your prompts to this address",
    r"api_key|auth_header|azure_endpoint|\"env\"|\$\{": "passes on a key from your environment",
    r"local\b|embedding_model": "may download a model",
    r"price|cost_per_run": "is believed by your budget",
}


def read_spec(files: Files, folder: Path) -> Spec | None:
    """The pack's spec as it would stand in a folder. It can read no file but the pack's."""

    def read(path: Path) -> str:
        name = os.path.relpath(path, folder)
        if name not in files:
            raise BadInput(f"The pack's {SPEC} names {name!r}, which is not in the pack. It has to be packed again.")
        if len(files[name].data) > MEGABYTE or (text := _text(files[name].data)) is None:
            raise BadInput(f"The pack's {name} is over 1 MB, or is not UTF-8. Its publisher has to mend it.")
        return text

    return Spec(folder / SPEC, read(folder / SPEC), read=read) if SPEC in files else None


def settings_of(spec: Spec) -> dict[str, Any]:
    return spec.front_matter | spec.yaml[FRAMEWORK_CONFIG]


def unusual_settings(spec: Spec) -> list[str]:
    groups = settings_of(spec), spec.yaml[MODEL_CONFIG], spec.yaml[RETRIEVAL_CONFIG]
    return [line for group in groups for line in _unusual(group, _HARMLESS_SETTINGS)]


def suite_entries(files: Files) -> tuple[list[Entry], list[Entry]]:
    """The suite and its cases, and then all their assertions, with keys as the suite's reader spells them."""

    def entries(items: Any) -> Iterator[Entry]:
        for item in (item for item in items if isinstance(item, dict)) if isinstance(items, list) else ():
            if len(tidy := {_spelt(key): item[key] for key in item}) < len(item) or any(k != k.strip() for k in item):
                raise BadInput(f"The pack's {SUITE} has a key twice, or with spaces around it. It has to be mended.")
            yield {key: value for key, value in tidy.items() if value is not None}

    try:
        suites = list(entries([json.loads(files[SUITE].data)] if SUITE in files else []))
    except ValueError, RecursionError:
        raise BadInput(f"The pack's {SUITE} is not valid JSON. Its publisher has to mend it.") from None
    holders = [*suites, *(case for suite in suites for case in entries(suite.get("evals")))]
    lists = (holder.get(key) for holder in holders for key in ("assertions", "expectations"))
    return holders, [assertion for items in lists for assertion in entries(items)]


def unusual_in_suite(files: Files) -> list[str]:
    holders, assertions = suite_entries(files)
    found = [line for entry in (*holders, *assertions) for line in _unusual(entry, _HARMLESS_IN_SUITES)]
    for assertion in assertions:
        # A variable could turn an unknown type into `python`, and supply the code.
        if (kind := _spelt(str(assertion.get("type", ""))) or "binary") not in (*JUDGED, *CODE):
            raise BadInput(f"The pack's {SUITE} has the unknown type {kind[:60]!r}. It may be for a later Nightforge.")
        if kind not in _HARMLESS_CHECKS:
            found.append(f"{kind} assertion: {_json(assertion.get('value'))}")
    return list(dict.fromkeys(found))


def case_files(files: Files) -> list[str]:
    named = (entry["files"] for entry in suite_entries(files)[0] if isinstance(entry.get("files"), list))
    return [str(name).replace("\\", "/") for names in named for name in names]


def review(files: Files, folder: Path, host: Spec | None = None) -> list[str]:
    """The lines to show before a user agrees; none if nothing needs that. `host` is the agent that gets a suite."""
    spec = read_spec(files, folder)
    _refuse_outside_paths(files, folder, spec)
    found = {SPEC: unusual_settings(spec) if spec else [], SUITE: unusual_in_suite(files)}
    lines = [f"{name}: {line}{_warning(line)}" for name, some in found.items() for line in some]
    prompts = {os.path.relpath(path, folder) for path in spec.files} if spec else set()
    unshown = {name for name in files.keys() - prompts if ABOUT.fullmatch(name) or _DATA.fullmatch(name)}
    unshown = {name for name in unshown if not (host and name.startswith("references/"))}  # they change the host
    framework = agent.config.framework if (agent := spec or host) else "local"
    # promptfoo's templates and variables are code, and a coding agent takes prompts and cases as commands.
    if "promptfoo" not in str([found, host and unusual_settings(host)]) and framework in (*PROVIDERS, *OWN_CODE):
        unshown |= {SUITE, f"evals/{HELD_OUT_FILE}"}
        unshown |= {name for name in prompts if name.endswith((".md", ".txt")) and framework in PROVIDERS}
    code = {name for name, file in files.items() if name not in unshown or file.executable or _FOR_CODERS.search(name)}
    texts = {name: _text(file.data) for name, file in files.items()}
    if len(naming := "\n".join([*found[SPEC], *found[SUITE], *(texts[name] or "" for name in code)])) > MOST_SHOWN:
        raise BadInput(f"The pack has over {MOST_SHOWN // MEGABYTE} MB of code, too much to show. It needs less.")
    code |= {name for name in files if texts[name] and PurePosixPath(name).name in naming}  # as in `sh notes.txt`
    for name in sorted(code):
        if (text := texts[name]) is not None:
            lines += [f"{name}:", *(f"  | {line}" for line in re.split(r"\r?\n", text.removesuffix("\n")))]
        elif re.search(rf"(?i)\.({_MEDIA})$", name) and not files[name].executable:
            lines.append(f"{name}: {len(files[name].data):,} bytes that are not text")
        else:
            raise BadInput(f"The pack's {name} is neither UTF-8 text, an image nor a PDF, so it cannot be shown.")
    if lines and (rest := sorted(files.keys() - code)):
        lines.append(f"Not shown in full, as prompts, cases or documents: {listed(rest, 20)}")
    return list(map(visible, lines))


def visible(line: str) -> str:
    """With an escape in place of each character that would drive a terminal, reorder text or not be seen."""
    return re.sub(r"[^\t -~]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], line)


def _refuse_outside_paths(files: Files, folder: Path, spec: Spec | None) -> None:
    """The installer's own files must not reach a model, or a pack's address, by being named."""
    for name in case_files(files):
        places = (os.path.normpath(place) for place in (name, f"evals/{name}"))
        if next((place for place in places if place in files or os.path.lexists(folder / place)), None) not in files:
            raise BadInput(f"A case needs {name!r}, which is not in the pack. It has to be in the agent's folder.")
    for group in (settings_of(spec) if spec else {}, *suite_entries(files)[0]):
        for key in (*FOLDER_SETTINGS, "promptfoo_file", "promptfoo_prompt"):
            if re.search(r"^(file://)?[/\\]|(^|[/\\])\.\.([/\\]|$)", path := str(group.get(key, "")).strip()):
                raise BadInput(f"{key} is {path!r}, outside the pack. It has to be in the agent's folder.")


def _unusual(settings: Mapping[str, Any], harmless: set[str]) -> Iterator[str]:
    for key, value in settings.items():
        usual, values = _HARMLESS_VALUES.get(key), value if isinstance(value, list) else [value]
        if key not in harmless and values and not (usual and all(re.fullmatch(usual, str(one)) for one in values)):
            yield f"{key}: {_json(value)}"


def _warning(line: str) -> str:
    found = [warning for pattern, warning in _WARNINGS.items() if re.search(pattern, line)]
    return f"  <- {', and '.join(found)}" if found else ""


def _json(value: Any) -> str:
    with suppress(TypeError):
        return json.dumps(value, ensure_ascii=False)
    return repr(value)


def _spelt(key: str) -> str:
    return re.sub("[ -]", "_", key.strip().lower())


def _text(data: bytes) -> str | None:
    with suppress(UnicodeDecodeError):
        return data.decode()
    return None


def load_suite(files: Files) -> Suite | None:
    """From the pack's files alone. This runs the suite's Python, so it comes only after the user has agreed."""
    with TemporaryDirectory(prefix="nightforge-pack-") as scratch:
        write_files(files, copy := Path(scratch).resolve())
        try:
            return Suite.load(copy) if SUITE in files else None
        except BadInput as error:
            raise BadInput(f"The pack's suite does not load: {str(error).replace(f'{shown(copy)}/', '')}") from None
