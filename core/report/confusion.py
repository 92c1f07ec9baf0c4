"""A confusion table with one row for each label, which stays readable with many labels."""

from collections import Counter

from nightforge.results import Confusion
from nightforge.text import listed, one_line

HEAD = ("Label", "Runs", "Right", "Precision", "Recall", "F1", "Answered instead")
MOST_LABELS, MOST_MISTAKES = 40, 4


def rows(confusion: Confusion) -> list[tuple[str, ...]]:
    """The labels with the lowest F1 first."""
    answered = Counter[str]()
    for answers in confusion.values():
        answered.update(answers)
    ranked = sorted(_row(label, Counter(answers), answered[label]) for label, answers in confusion.items())
    more = [(f"{len(ranked) - MOST_LABELS} more", *[""] * (len(HEAD) - 1))] * (len(ranked) > MOST_LABELS)
    return [row for _, row in ranked[:MOST_LABELS]] + more


def lines(confusion: Confusion) -> list[str]:
    """The table for a terminal."""
    table = [HEAD, *rows(confusion)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["Confusion table:", *("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table)]


def _row(label: str, answers: Counter[str], answered: int) -> tuple[float, tuple[str, ...]]:
    runs, right = answers.total(), answers.pop(label, 0)
    f1 = 2 * right / (runs + answered)
    mistakes = [f"{one_line(answer, 40) or '(no label)'} ({n})" for answer, n in answers.most_common()]
    instead = listed(mistakes, MOST_MISTAKES)
    shares = f"{right / answered:.2f}" if answered else "-", f"{right / runs:.2f}", f"{f1:.2f}"
    return f1, (one_line(label, 60), str(runs), str(right), *shares, instead)
