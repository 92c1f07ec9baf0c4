"""Cases before and after a change, in words and in Markdown, with losses shown as plainly as wins."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Literal

from nightforge.report.escaping import fenced, inline
from nightforge.results import CaseChange, CaseCounts, Sample
from nightforge.text import clipped, count, listed

MOST_NAMED, MOST_WINS = 50, 3


def size(change: CaseChange) -> float:
    """How far a case's mean score moved, either way."""
    return abs(fmean(change.scores_after or [0]) - fmean(change.scores_before or [0]))


def ranked[Change: CaseChange](changes: Iterable[Change], kind: Literal["better", "worse"]) -> list[Change]:
    """Those of one kind, the largest change first."""
    return sorted((one for one in changes if one.change == kind), key=size, reverse=True)


def shown(changes: Sequence[CaseChange], most: int) -> list[Sample]:
    """Of those that have outputs: up to `most` worse ones, then as many better ones, or at most three."""
    samples = [one for one in changes if isinstance(one, Sample)]
    return [*ranked(samples, "worse")[:most], *ranked(samples, "better")[: min(most, MOST_WINS)]]


def tally(counts: CaseCounts) -> str:
    """Such as "5 better, 11 worse (9 from right to wrong), 8 the same"."""
    mended = f" ({counts.wrong_to_right} from wrong to right)" * bool(counts.wrong_to_right)
    broken = f" ({counts.right_to_wrong} from right to wrong)" * bool(counts.right_to_wrong)
    return f"{counts.better} better{mended}, {counts.worse} worse{broken}, {counts.same} the same"


def chance(*counts: CaseCounts) -> str:
    """A warning that these changes may be luck. It is empty if none can be."""
    noisy = [one for one in counts if not one.deterministic]
    if not (changed := sum(one.better + one.worse for one in noisy)):
        return ""
    single = sum(one.one_run_each for one in noisy)
    which = "each" if single == changed else f"{single} of the {changed}"
    weakest = f" For {which}, it was just one run against one run." * bool(single)
    return f"The agent's answers may vary from run to run, so any changed case may be chance.{weakest}"


def movement(change: CaseChange) -> str:
    """Such as "right to wrong, one run each", or "score 50 to 75, from 2 runs before and 3 after"."""
    before, after = change.scores_before, change.scores_after
    if not before or not after:
        return ""
    means = fmean(before), fmean(after)
    scores = {(1.0, 0.0): "right to wrong", (0.0, 1.0): "wrong to right"}.get(means)
    runs = f"from {count(len(before), 'run')} before and {len(after)} after"
    return ", ".join(
        [
            scores or f"score {100 * means[0]:.3g} to {100 * means[1]:.3g}",
            "one run each" if len(before) == len(after) == 1 else runs,
        ]
    )


def before_and_after(sample: Sample, longest: int = 1000) -> str:
    """One case with its prompt and both outputs, each of at most `longest` characters."""
    name = f"**{sample.change.capitalize()}{f': case {inline(sample.case, 80)}' * bool(sample.case)}**"
    texts = {"Prompt": sample.prompt, "Before": sample.before, "After": sample.after}
    blocks = (f"{label}:\n\n{fenced(clipped(text, longest) or '(empty)')}" for label, text in texts.items())
    return "\n\n".join([f"{name} ({how})" if (how := movement(sample)) else name, *blocks])


def listing(changes: Sequence[CaseChange], most: int, longest: int = 1000) -> Iterator[str]:
    """Markdown blocks that account for every changed case, the worse ones first.

    Those that `shown` picks have their outputs. The rest are named by id.
    """
    for kind in ("worse", "better"):
        found = ranked(changes, kind)
        samples = shown(found, most)
        yield from (before_and_after(sample, longest) for sample in samples)
        if rest := [one.case or "without an id" for one in found if one not in samples]:
            names = listed([inline(name, 40) for name in rest], MOST_NAMED)
            label = f"Also {kind}, outputs not shown" if samples else kind.capitalize()
            yield f"**{label}:** {'case' if len(rest) == 1 else 'cases'} {names}."
