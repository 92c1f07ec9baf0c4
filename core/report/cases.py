"""Cases before and after a change, in words and in Markdown, with losses shown as plainly as wins."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Literal

from nightforge.report.escaping import fenced, inline
from nightforge.results import CaseChange, CaseCounts, Sample
from nightforge.text import clipped, count

MOST_NAMED = 50


def ranked[Change: CaseChange](changes: Iterable[Change], kind: Literal["better", "worse"]) -> list[Change]:
    """Those of one kind, the largest change first."""

    def size(one: CaseChange) -> float:
        return abs(fmean(one.scores_after or [0]) - fmean(one.scores_before or [0]))

    return sorted((one for one in changes if one.change == kind), key=size, reverse=True)


def tally(counts: CaseCounts) -> str:
    """Such as "5 better, 11 worse (9 from right to wrong), 8 the same"."""
    mended = f" ({counts.wrong_to_right} from wrong to right)" * bool(counts.wrong_to_right)
    broken = f" ({counts.right_to_wrong} from right to wrong)" * bool(counts.right_to_wrong)
    return f"{counts.better} better{mended}, {counts.worse} worse{broken}, {counts.same} the same"


def chance(counts: CaseCounts) -> str:
    """A warning that these changes may be luck. It is empty if none can be."""
    if counts.deterministic or not (changed := counts.better + counts.worse):
        return ""
    single = f" Of the {count(changed, 'change')}, {counts.one_run_each} compared one run with one run."
    return "Answers may vary from run to run, so a case can change by chance." + single * bool(counts.one_run_each)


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

    Up to `most` of each kind are shown with their outputs, if they are `Sample`s. The rest are named by id.
    """
    for kind in ("worse", "better"):
        found = ranked(changes, kind)
        shown = [one for one in found if isinstance(one, Sample)][:most]
        yield from (before_and_after(sample, longest) for sample in shown)
        if rest := [one.case for one in found if one not in shown]:
            names = ", ".join(inline(name, 40) for name in rest[:MOST_NAMED])
            more = f", and {len(rest) - MOST_NAMED} more" * (len(rest) > MOST_NAMED)
            label = f"Also {kind}, outputs not shown" if shown else kind.capitalize()
            yield f"**{label}:** {'case' if len(rest) == 1 else 'cases'} {names}{more}."
