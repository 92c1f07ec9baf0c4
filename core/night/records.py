"""An iteration as the history and the receipts record it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nightforge.environment import scrub
from nightforge.night.decision import Attempt
from nightforge.night.hints import is_worth_sharing
from nightforge.proposer.briefer import Briefer
from nightforge.scoring.harness import CaseRun
from nightforge.search.search import Evidence
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.text import unified_diff


def attempt_fields(attempt: Attempt, spec: Spec, root: Path) -> dict[str, Any]:
    """The fields of an `Iteration` that show what was tested."""
    if not attempt.candidate:
        return {}
    files = attempt.candidate.spec.files
    diffs = (unified_diff(path.relative_to(root).as_posix(), spec.files[path], text) for path, text in files.items())
    return {"candidate": attempt.candidate.spec.digest, "diff": scrub("".join(diffs))}


def evidence_fields(edit: Edit, evidence: Evidence, briefer: Briefer, shares_edits: bool) -> dict[str, Any]:
    """The fields of an `Iteration` that later runs may change."""
    aims = briefer.wording(evidence.mended or edit.targets)
    return {
        "gain": evidence.gain,
        "runs": evidence.runs,
        "aims": aims,
        "mended": briefer.wording(evidence.mended),
        "broke": briefer.wording(evidence.broke),
        "offered": shares_edits and evidence.kept and bool(aims) and is_worth_sharing(edit, evidence),
    }


def verdict_marks(runs: Sequence[CaseRun]) -> list[str]:
    """Each run as its case and verdicts, such as `7:110-`. Partial credit stands in brackets: `7:1(0.25)0`."""
    return [f"{one.case.id}:{''.join(_mark(v.score) for v in one.run.assertions)}" for one in runs if not one.stopped]


def _mark(score: float | None) -> str:
    return "-" if score is None else f"{score:.0f}" if score in (0, 1) else f"({score:.6g})"
