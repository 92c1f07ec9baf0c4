"""promptfooconfig.yaml: its tests, its first prompt and its first provider."""

import re
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import read_text, shown
from nightforge.importers.draft import Choices, Draft, Entry, Prompt, keyed, listed
from nightforge.importers.promptfoo_tests import FILE, Tests, is_code, named_file
from nightforge.text import one_line

_READ = {"prompts", "providers", "targets", "tests", "defaulttest", "description", "assertiontemplates"}
_ABOUT_RUNNING = {"$schema", "outputpath", "sharing", "tags", "writelatestresults", "commandlineoptions"}
_PROVIDER = re.compile(r"(openai|anthropic):(?:(?:chat|responses|messages|completion):)?((?:ft:.+)|[^:]+)")
_SETTINGS = {"temperature": "temperature"} | dict.fromkeys(
    ("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_tokens"
)
_PROMPT_FILE = re.compile(r"[\w./\\*-]+\.(txt|md|j2|json|ya?ml|py|[cm]?[jt]s)(:\w+)?")


def read_config(document: Entry, path: Path, choices: Choices, draft: Draft, wants_prompt: bool) -> None:
    config = keyed(document)
    tests = Tests(draft, choices, path.parent, document)
    for name in sorted(config.keys() - _READ - _ABOUT_RUNNING):
        draft.leave_out(f"the config's `{name}`")
    if wants_prompt:
        _take_prompt(config.get("prompts"), path.parent, draft)
    _take_provider(listed(tests.loaded(config.get("providers") or config.get("targets"))), tests, draft)
    tests.set_defaults(config.get("defaulttest"))
    tests.add(config.get("tests"))


def _take_prompt(written: Any, folder: Path, draft: Draft) -> None:
    """An agent has one prompt, where promptfoo compares several."""
    entries = list(written) if isinstance(written, dict) else listed(written)
    prompts = [str(entry.get("raw") or entry.get("id") if isinstance(entry, dict) else entry) for entry in entries]
    if not prompts:
        return
    first, *others = prompts
    for other in others:
        draft.leave_out(f"the prompt `{one_line(other, 60)}`: the first is taken, and --from picks another")
    if not first.startswith(FILE) and not _PROMPT_FILE.fullmatch(first):
        draft.prompt = Prompt(None, first)
        draft.note(
            f"The prompt stands inside {draft.where}, which the loop never edits, so it is copied into AGENT.md. "
            "To share edits with promptfoo, move it to a file of its own first."
        )
        return
    if is_code(first) or "*" in first:
        raise BadInput(f"{draft.where}: the prompt {first} is code or a pattern. Give one prompt file with --from.")
    path = named_file(first, folder)
    draft.prompt = Prompt(path, read_text(path))
    if path.suffix == ".txt" and re.search(r"^---\s*$", draft.prompt.text, re.MULTILINE):
        raise BadInput(f"{shown(path)} holds several prompts between --- lines. Save one alone, and give it to --from.")


def _take_provider(providers: list[Any], tests: Tests, draft: Draft) -> None:
    for entry in map(tests.loaded, providers):
        if isinstance(entry, dict) and len(entry) == 1 and isinstance(inner := next(iter(entry.values())), dict):
            entry = inner | {"id": next(iter(entry))}
        provider = keyed(entry) if isinstance(entry, dict) else {"id": entry}
        settings = keyed(provider["config"]) if isinstance(provider.get("config"), dict) else {}
        name = str(provider.get("id")).partition("?")[0]
        known = _PROVIDER.fullmatch(name)
        if draft.model:
            draft.leave_out(f"the provider {name}: an agent has one model")
        elif not known or settings.keys() & {"apibaseurl", "apihost"}:
            draft.leave_out(f"the provider {name}: set `model` and `base_url` in AGENT.md to reach it")
        else:
            draft.model = known[1], known[2]
            draft.model_config = {ours: settings[its] for its, ours in _SETTINGS.items() if its in settings}
            for setting in sorted((settings.keys() - _SETTINGS.keys()) | (provider.keys() - {"id", "label", "config"})):
                draft.leave_out(f"`{setting}` of the provider {name}")
