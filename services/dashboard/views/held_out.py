"""The cases that are held out today. A stored run knows only whether its case was when it ran."""

import json
from functools import lru_cache
from hashlib import md5
from pathlib import Path

from nightforge.environment import scrub
from nightforge.errors import BadInput, Refused
from nightforge.results import STORED_CHARACTERS
from nightforge.suite import HELD_OUT_FILE, UNREADABLE_EVALS, Suite

NOT_HELD_OUT = "md5(coalesce(prompt, '')) NOT IN (SELECT unnest(from_json({}, '[\"VARCHAR\"]')))"


class HeldOutPrompts:
    """The prompts whose stored runs the dashboard must not show."""

    def __init__(self, prompts: list[str]) -> None:
        self._prompts = {scrub(prompt)[:STORED_CHARACTERS] for prompt in prompts}
        self.as_parameter = json.dumps(
            sorted(md5(p.encode(), usedforsecurity=False).hexdigest() for p in self._prompts)
        )
        """For `NOT_HELD_OUT`."""

    def __contains__(self, prompt: str | None) -> bool:
        return prompt in self._prompts


def held_out_prompts(agent_folder: Path) -> HeldOutPrompts:
    """Refuses while the suite cannot be read, and does not say why: the reason may quote a case."""
    path = agent_folder / "evals" / "evals.json"
    try:
        version = tuple(file.stat().st_mtime_ns for file in (path, path.with_name(HELD_OUT_FILE)) if file.exists())
        return _read(agent_folder, version) if path.exists() else HeldOutPrompts([])
    except BadInput:
        raise Refused("conflict", UNREADABLE_EVALS) from None


@lru_cache(64)
def _read(agent_folder: Path, _version: tuple[int, ...]) -> HeldOutPrompts:
    return HeldOutPrompts([case.prompt for case in Suite.load(agent_folder).held_out])
