"""An iteration as the history and the receipts record it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from nightforge.environment import scrub
from nightforge.night.decision import Attempt
from nightforge.results import STORED_CHARACTERS, Sample
from nightforge.scoring.harness import CaseRun
from nightforge.spec.document import Spec
from nightforge.text import unified_diff

MOST_SAMPLES = 2


def evidence_fields(attempt: Attempt, spec: Spec, latest: Mapping[str, CaseRun], root: Path) -> dict[str, Any]:
    """The fields of an `Iteration` that show its test. `latest` has the current spec's runs, by case."""
    if not (evidence := attempt.evidence) or not attempt.candidate:
        return {}
    files = attempt.candidate.spec.files
    diffs = (unified_diff(path.relative_to(root).as_posix(), spec.files[path], text) for path, text in files.items())
    return {
        "candidate": attempt.candidate.spec.digest,
        "gain": evidence.gain,
        "odds": evidence.odds,
        "odds_needed": evidence.needed,
        "runs": evidence.runs,
        "samples": list(islice(_samples(attempt.runs, latest), MOST_SAMPLES)),
        "diff": scrub("".join(diffs)),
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
