"""An iteration as the history and the receipts record it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from nightforge.environment import scrub
from nightforge.night.decision import Attempt
from nightforge.night.hints import is_worth_sharing
from nightforge.proposer.briefer import Briefer
from nightforge.results import STORED_CHARACTERS, Sample
from nightforge.scoring.harness import CaseRun
from nightforge.search.search import Evidence
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.text import unified_diff

MOST_SAMPLES = 2


def attempt_fields(attempt: Attempt, spec: Spec, latest: Mapping[str, CaseRun], root: Path) -> dict[str, Any]:
    """The fields of an `Iteration` that show its test. `latest` has runs of `spec`, by case."""
    if not attempt.candidate:
        return {}
    files = attempt.candidate.spec.files
    diffs = (unified_diff(path.relative_to(root).as_posix(), spec.files[path], text) for path, text in files.items())
    before = {**latest, **{one.case.key: one for one in attempt.controls}}
    return {
        "candidate": attempt.candidate.spec.digest,
        "samples": list(islice(_samples(attempt.runs, before), MOST_SAMPLES)),
        "diff": scrub("".join(diffs)),
    }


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


def _samples(runs: Sequence[CaseRun], latest: Mapping[str, CaseRun]) -> Iterator[Sample]:
    """Cases on which the candidate scored more than the current spec did."""
    for new in {one.case.key: one for one in runs}.values():
        if (old := latest.get(new.case.key)) and sum(new.run.scores or ()) > sum(old.run.scores or ()):
            texts = (new.case.prompt, old.run.output or old.run.error, new.run.output)
            prompt, before, after = (scrub(text or "")[:STORED_CHARACTERS] for text in texts)
            yield Sample(prompt=prompt, before=before, after=after)
