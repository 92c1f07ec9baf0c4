"""The suite as it is today. A stored run knows only whether its case was held out when it ran, and no weights."""

import json
from collections.abc import Sequence
from functools import lru_cache
from hashlib import md5
from pathlib import Path

from nightforge.cases import Case
from nightforge.environment import scrub
from nightforge.errors import BadInput, Refused
from nightforge.results import STORED_CHARACTERS
from nightforge.suite import HELD_OUT_FILE, UNREADABLE_EVALS, Suite

NOT_HELD_OUT = "md5(coalesce(prompt, '')) NOT IN (SELECT unnest(from_json({}, '[\"VARCHAR\"]')))"


class HeldOutPrompts:
    """The prompts whose stored runs the dashboard must not show."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self.case_ids = {str(case.id) for case in cases}
        self._prompts = {scrub(case.prompt)[:STORED_CHARACTERS] for case in cases}
        self.as_parameter = json.dumps(
            sorted(md5(p.encode(), usedforsecurity=False).hexdigest() for p in self._prompts)
        )
        """For `NOT_HELD_OUT`."""

    def __contains__(self, prompt: str | None) -> bool:
        return prompt in self._prompts


def held_out_prompts(agent_folder: Path) -> HeldOutPrompts:
    return _current(agent_folder)[0]


def assertion_weights(agent_folder: Path) -> str:
    """The training cases' weights other than 1, as JSON rows of `case_id`, `statement` and `weight`."""
    return _current(agent_folder)[1]


def _current(agent_folder: Path) -> tuple[HeldOutPrompts, str]:
    """Refuses while the suite cannot be read, and does not say why: the reason may quote a case."""
    path = agent_folder / "evals" / "evals.json"
    try:
        version = tuple(file.stat().st_mtime_ns for file in (path, path.with_name(HELD_OUT_FILE)) if file.exists())
        return _read(agent_folder, version) if path.exists() else (HeldOutPrompts([]), "[]")
    except BadInput:
        raise Refused("conflict", UNREADABLE_EVALS) from None


@lru_cache(64)
def _read(agent_folder: Path, _version: tuple[int, ...]) -> tuple[HeldOutPrompts, str]:
    suite = Suite.load(agent_folder)
    weights = {(str(case.id), a.statement): a.weight for case in suite.training for a in case.assertions}
    rows = [{"case_id": id_, "statement": text, "weight": w} for (id_, text), w in weights.items() if w != 1]
    return HeldOutPrompts(suite.held_out), json.dumps(rows)
