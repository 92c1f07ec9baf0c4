"""Finding the failing assertions that another agent's edit might mend."""

from collections.abc import Sequence
from itertools import compress

from nightforge.proposer.briefing import Failing
from nightforge.search.search import SURE, Evidence
from nightforge.similarity import Embedder, likeness
from nightforge.spec.edit import Edit
from nightforge.spec.layout import CONFIGS

HINT_GAIN = 5.0
"""An edit is offered to others when it may have gained more points than this: a short trial's estimate runs low."""
ALIKE, NEARLY_AS_ALIKE, ADAPTED = 0.55, 0.12, 0.6


def is_worth_sharing(edit: Edit, evidence: Evidence) -> bool:
    """Whether a kept edit is offered to other agents. A short trial underrates a gain, so its doubt counts for it."""
    return evidence.chance > SURE and evidence.gain + evidence.spread > HINT_GAIN and edit.section not in CONFIGS


def aim(aims: Sequence[str], failing: Sequence[Failing], embedder: Embedder | None) -> list[Failing]:
    """The groups that make a code check that the edit mended or, if none does, those worded most like its aims."""
    if same := [group for group in failing if group.check in aims]:
        return same
    alike = likeness(aims, [group.text for group in failing], embedder).max(axis=0)
    near = list(compress(failing, alike >= max(ALIKE, alike.max() - NEARLY_AS_ALIKE)))
    checks = {group.check for group in near} - {""}
    return [group for group in failing if group in near or group.check in checks]


def adapts(edit: Edit, hints: Sequence[Edit]) -> bool:
    """Whether a proposer's edit has most of the words of one of the hints that it was shown."""
    return bool(hints) and bool(likeness([edit.text], [hint.text for hint in hints], None).max() >= ADAPTED)
