"""A suite's `objective`: one figure from all of its results, in place of the weighted mean."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as short_repr
from statistics import fmean
from typing import Any, SupportsFloat

from nightforge.cases import Case
from nightforge.environment import scrub
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.grading.metrics import cannot_run, named_function
from nightforge.grading.records import Record
from nightforge.text import one_line

MACRO_F1 = "macro_f1"


class Undefined(BadInput):
    """An objective has no value on these results, though it may have one on others."""


@dataclass(frozen=True)
class Objective:
    """A function from a list of results to a value from 0 to 1."""

    name: str
    function: Callable[[list[Record]], Any]
    where: str

    @classmethod
    def load(cls, name: str | None, path: Path, cases: Sequence[Case]) -> Objective | None:
        """None stands for the weighted mean."""
        where = f"{shown(path)}: the objective `{one_line(name or '', 120)}`"
        if name is None or name in ("mean", "weighted_mean"):
            return None
        if name.lower().replace("-", "_") == MACRO_F1:
            if unlabelled := next((case for case in cases if not case.right_answer), None):
                raise BadInput(f"{where} needs a label in each case. Give case {unlabelled.id} an `expected_output`.")
            return cls(MACRO_F1, macro_f1, where)
        try:
            if function := named_function(name, path.parent):
                inspect.signature(function).bind([])
        except Exception as error:
            raise BadInput(scrub(f"{where} does not load as a function of `results`: {error!r}. Mend it.")) from None
        if not function:
            raise BadInput(f"{where} is unknown. Use mean, {MACRO_F1} or file.py:function.")
        return cls(name, function, where)

    def __call__(self, results: Sequence[Record]) -> float:
        try:
            value = self.function(list(results))
        except Exception as error:
            kind = BadInput if cannot_run(error, "no output") else Undefined
            raise kind(scrub(f"{self.where} raised {one_line(repr(error))}. Mend it.")) from None
        number = float(value) if isinstance(value, SupportsFloat) and not getattr(value, "shape", ()) else None
        if number is None or not -1e-9 <= number <= 1 + 1e-9:
            kind = Undefined if number is not None and math.isnan(number) else BadInput
            raise kind(scrub(f"{self.where} returned {short_repr(value)}. It must return a number from 0 to 1."))
        return min(1.0, max(0.0, number))


def result_of(case: Case, output: str, scores: Sequence[float], answer: str | None = None) -> Record:
    """One run, as an objective gets it. Without an `answer`, that is read from the output."""
    score = sum(a.weight * score for a, score in zip(case.assertions, scores, strict=True)) / case.weight
    return Record(
        case.example,
        output=output,
        answer=(case.answer(output) or "") if answer is None else answer,
        expected=case.right_answer,
        score=score,
        scores=list(scores),
        passed=min(scores) == 1,
        weight=case.weight,
    )


def macro_f1(results: Sequence[Record]) -> float:
    """The mean F1 of the labels that these results expect."""
    expected, answered = Counter(r["expected"] for r in results), Counter(r["answer"] for r in results)
    right = Counter(r["expected"] for r in results if r["answer"] == r["expected"])
    return fmean(2 * right[label] / (count + answered[label]) for label, count in expected.items())
