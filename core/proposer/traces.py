"""The training runs that a proposer is shown when the owner allows it: varied ones, within a budget."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from nightforge.cases import Case
from nightforge.proposer.briefer import clip
from nightforge.proposer.briefing import ShownRun
from nightforge.proposer.mistakes import Mistakes, failed_assertions
from nightforge.results import Run, Verdict

LEAST_WIDTH, MOST_WIDTH = 300, 3000
"""Of each text of a run, in characters."""
MOST_FAILED, MOST_STEPS, MOST_RUNS = 8, 12, 80
SOLVED_SHARE = 0.2
Pair = tuple[Case, Run]


class RunSampler:
    """Chooses runs so that each kind of failure is shown before a second of any, and cases take turns."""

    def __init__(self, mistakes: Mistakes, traces: bool, seed: int) -> None:
        self._mistakes, self._traces, self._random = mistakes, traces, random.Random(seed)
        self._shown: Counter[str] = Counter()

    def sample(
        self, runs: Sequence[Pair], room: int, is_example: Callable[[Case], bool]
    ) -> tuple[list[ShownRun], list[ShownRun]]:
        """Failing runs and, with traces, solved ones, in `room` characters."""
        failing = [pair for pair in runs if failed_assertions(*pair)]
        solved = [pair for pair in runs if self._traces and not failed_assertions(*pair)]
        shown = self._fill(solved, int(SOLVED_SHARE * room), is_example)
        return self._fill(failing, room - sum(map(_size, shown)), is_example), shown

    def _fill(self, runs: list[Pair], room: int, is_example: Callable[[Case], bool]) -> list[ShownRun]:
        self._random.shuffle(runs)
        runs.sort(key=lambda pair: self._shown[pair[0].key])
        kinds = [self._kinds(*pair) for pair in runs]
        varied = min(len(runs), len({kind for some in kinds for kind in some}))
        width = max(LEAST_WIDTH, min(MOST_WIDTH, room // (3 * max(varied, 4))))
        shown = []
        for index, _ in zip(_varied(kinds), range(MOST_RUNS), strict=False):
            case, run = runs[index]
            entry = self._view(case, run, width, is_example(case))
            if (size := _size(entry)) <= room:
                room -= size
                self._shown[case.key] += 1
                shown.append(entry)
        return shown

    def _kinds(self, case: Case, run: Run) -> list[Hashable]:
        """A failing run's assertions and confusions; a solved run's assertions and answer."""
        failed = failed_assertions(case, run)
        more = self._mistakes.confused(case, run) if failed else [("", case.right_answer, "")]
        return [*(assertion.wording for assertion in failed or case.assertions), *more]

    def _view(self, case: Case, run: Run, width: int, is_example: bool) -> ShownRun:
        failed = [
            clip(assertion.statement, width) + (_reason(verdict, width) if self._traces else "")
            for assertion, verdict in zip(case.assertions, run.assertions, strict=True)
            if verdict.passed is False
        ]
        shown = ShownRun(
            case=str(case.id),
            prompt=clip(case.transcript, width),
            output=clip(run.output or "", width),
            failed=failed[:MOST_FAILED],
        )
        if self._traces:
            trace = run.metadata.get("trace")
            steps = [step for step in trace if isinstance(step, dict)] if isinstance(trace, list) else []
            calls = [vars(call) for call in run.tool_calls]
            each = max(LEAST_WIDTH // 2, width // max(1, len(steps) + len(calls)))
            unseen = {name: value for name, value in case.variables.items() if str(value) not in case.transcript}
            shown.expected, shown.can_be_example = clip(case.expected_output or case.right_answer, width), is_example
            shown.vars = _texts(unseen, list(unseen)[:MOST_STEPS], max(LEAST_WIDTH // 2, width // max(1, len(unseen))))
            shown.trace = [_texts(step, ("part", "input", "output"), each) for step in _ends(steps)]
            shown.tool_calls = [_texts(call, ("name", "arguments", "result"), each) for call in _ends(calls)]
        return shown


def _varied(kinds: Sequence[Sequence[Hashable]]) -> Iterator[int]:
    """Every index, in rounds that show each kind once more. Assertions go before confusions, common ones first."""
    members: dict[Hashable, list[int]] = defaultdict(list)
    for index, some in enumerate(kinds):
        for kind in some:
            members[kind].append(index)
    order = sorted(members, key=lambda kind: (not isinstance(kind, str), -len(members[kind])))
    queues = {kind: iter(members[kind]) for kind in order}
    seen, taken = Counter[Hashable](), set[int]()
    for times in range(1, len(kinds) + 1):
        for kind in order:
            if seen[kind] < times and (index := next((i for i in queues[kind] if i not in taken), -1)) >= 0:
                taken.add(index)
                seen.update(set(kinds[index]))
                yield index


def _size(shown: ShownRun) -> int:
    return len(shown.model_dump_json(exclude_defaults=True))


def _reason(verdict: Verdict, width: int) -> str:
    partial = f"score {verdict.score:.2f}: " if verdict.score else ""
    return f" ({partial}{clip(verdict.reason, width)})"


def _ends(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return steps if len(steps) <= MOST_STEPS else steps[: MOST_STEPS // 2] + steps[-MOST_STEPS // 2 :]


def _texts(values: dict[str, Any], names: Sequence[str], width: int) -> dict[str, str]:
    given = {name: values.get(name, "") for name in names}
    return {n: clip(v if isinstance(v, str) else to_json(v, fallback=str).decode(), width) for n, v in given.items()}
