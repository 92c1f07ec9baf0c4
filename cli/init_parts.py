"""What `init --from` makes of several prompts, or of strings inside files. It never runs the user's code."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nightforge.errors import BadInput
from nightforge.files import read_text, shown
from nightforge.importers.draft import Draft, Prompt
from nightforge.spec import layout
from nightforge.spec.data_strings import values_in
from nightforge.spec.parts import DATA, PYTHON, Location, read_part

_PROMPT_NAME = re.compile(r"prompt|system|instruction|template", re.IGNORECASE)
_PROMPT_WORDS = 3


@dataclass(frozen=True)
class Origins:
    """The user's own prompts as `--from` gives them, and the function or command that runs their app."""

    locations: tuple[Location, ...] = ()
    function: Location | None = None
    command: str | None = None

    @classmethod
    def read(cls, given: Sequence[str], function: str | None = None, command: str | None = None) -> Origins:
        if (function and command) or ((function or command) and not given):
            raise BadInput("Give --function or --command, not both, and with --from for each prompt of that app.")
        entry = Location.parse(function, Path.cwd()) if function else None
        if entry and not (entry.name and entry.path.suffix in PYTHON and entry.name in read_text(entry.path)):
            raise BadInput(f"--function {function}: there is no such function. Give it as FILE.py:NAME.")
        locations = (_with_name(Location.parse(written, Path.cwd())) for written in given)
        return cls(tuple(dict.fromkeys(locations)), entry, command)

    @property
    def are_parts(self) -> bool:
        """Else there is at most one plain file, which becomes the `source`."""
        return bool(self.function or self.command or self.locations[1:] or any(one.name for one in self.locations))

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(one.path for one in (*self.locations, self.function) if one))

    def prompt(self, starter: str) -> Prompt:
        """What the cases are fitted to. An app fills its own placeholders."""
        prompts = [] if self.function or self.command else self._prompts
        if len(prompts) == 1 and not prompts[0].name:
            return Prompt(prompts[0].path, read_text(prompts[0].path))
        return Prompt(None, "\n\n".join(map(_text, prompts)) or starter)

    @property
    def has_prompt(self) -> bool:
        return bool(self.function or self.command or self._prompts)

    def front_matter(self, folder: Path, root: Path, draft: Draft) -> dict[str, str]:
        names = _names(self.locations)
        parts = (f"\n  {_yaml(name)}: {_yaml(one.written(folder))}" for name, one in names.items())
        front = {"parts": "".join(parts)}

        def reference(one: Location) -> str:
            return one.written(folder if one.path.is_relative_to(folder) else root)

        if self.function:
            return front | {"framework": "python", "python_function": _yaml(reference(self.function))}
        if self.command:
            draft.note("A night needs the command's cost: have it report cost_usd, or set cost_per_run in AGENT.md.")
            command = {
                "subprocess_command": _yaml(self.command),
                "subprocess_cwd": _yaml(Location(Path.cwd()).written(folder)),
            }
            return front | {"framework": "subprocess", **command}
        if len(self._prompts) > 1:
            draft.note(
                "Your app is not run, since no --function FILE.py:NAME or --command names it: the prompts go to the "
                "model as one system prompt. To run it, set `framework: python` and `python_function` in AGENT.md."
            )
        if tools := [one for one in self.locations if one not in self._prompts]:
            front["python_tools"] = json.dumps(list(map(reference, tools)), ensure_ascii=False)
            draft.note("The model may call the tools for real. List any that must not run under `side_effects`.")
        return front

    @property
    def _prompts(self) -> list[Location]:
        """All but the docstrings of functions, which describe tools."""
        return [
            one
            for one in self.locations
            if not re.search(rf"(?m)^(async )?def {re.escape(one.name)}\b\s*\(", read_text(one.path))
        ]


def _text(location: Location) -> str:
    return read_part(location, read_text(location.path)).text


def _yaml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _with_name(location: Location) -> Location:
    """A file of code or settings stands for its one prompt, if it has just one."""
    suffix, text = location.path.suffix.lower(), read_text(location.path)
    if not location.name and suffix in (*PYTHON, *DATA) and (found := _candidates(location.path, text)) is not None:
        if len(found) != 1:
            listed = ", ".join(str(Location(location.path, name)) for name in found[:30]) or f"{location}:NAME"
            how_many = "several texts that could be" if found else "no text that looks like"
            raise BadInput(f"{location} has {how_many} the prompt. Give --from for each one to tune: {listed}")
        location = Location(location.path, found[0])
    if not _text(location):
        raise BadInput(f"{location}: the prompt is empty. Write one in it.")
    return location


def _candidates(path: Path, text: str) -> list[str] | None:
    """The names of the strings that read like prompts, or else of the docstrings. None for a list of messages."""
    try:
        if path.suffix.lower() in DATA:
            names: Iterable[str] = values_in(text, path.suffix.lower() == ".json")
            if not names or any(name.startswith("0.") or name in ("", "prompts.0") for name in names):
                return None
        else:
            from nightforge.spec.python_strings import strings_in

            names = [name for name, found in strings_in(text).items() if len(found) == 1]
    except ValueError as error:
        raise BadInput(f"{shown(path)}: {error}.") from None
    parts = {name: read_part(Location(path, name), text) for name in names}
    plain = [
        name
        for name, part in parts.items()
        if not part.is_docstring and len(part.text.split()) >= (2 if _PROMPT_NAME.search(name) else _PROMPT_WORDS)
    ]
    return plain or [name for name, part in parts.items() if part.is_docstring]


def _names(locations: Sequence[Location]) -> dict[str, Location]:
    """Each part goes by its own name or its file's, and by more of its path where that is taken."""
    taken = {layout.EXAMPLES, *layout.CONFIGS}
    named: dict[str, Location] = {}
    for number, one in enumerate(locations, 1):
        own = one.name or one.path.stem
        options = own, f"{one.path.stem if one.name else one.path.parent.name}.{own}", f"{own}_{number}"
        name = next(name for name in options if layout.section_name(name) not in taken)
        taken.add(layout.section_name(name))
        named[name] = one
    return named
