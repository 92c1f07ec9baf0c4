"""Drive the real gate against a world, without the command line, git or Prefect."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from world import BASE_PROMPT, Case, Failure, World

from nightforge.gate.audit import SHARE, audit_repeats
from nightforge.gate.evidence import Check, Evidence, Observation
from nightforge.gate.gate import Gate

SHOWN = 60  # groups of failing assertions in a briefing
ITERATIONS, PLATEAU = 50, 20  # the defaults of `nightforge run`


@dataclass
class Night:
    """One night on a world. With `judged`, the gate is not told which assertions make the same check."""

    world: World
    judged: bool = False
    spec: str = BASE_PROMPT
    decisions: list[Evidence] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.cases = {str(case.id): case for case in self.world.cases if not case.held_out}
        self.assertions = {a.id: a for case in self.cases.values() for a in case.assertions}
        checks = {
            id_: [Check(a.id, a.text, "" if self.judged else a.token, a.weight) for a in case.assertions]
            for id_, case in self.cases.items()
        }
        self.gate = Gate(checks, self.world.seed)

    def run(self, calls: int, iterations: int = 10_000, plateau: int = 10_000) -> str:
        """Improve the spec until the calls, the iterations or the patience run out."""
        world, gate, rejections = self.world, self.gate, 0

        def left() -> int:
            return calls - world.agent_calls - world.proposer_calls

        while len(self.decisions) < iterations and rejections < plateau:
            while cases := gate.refresh(left()):
                gate.observe(self._observe(self.spec, cases))
            if left() < 2 or gate.perfect():
                break
            line, targets = world.propose(self._failures())
            candidate, trial = f"{self.spec}\n{line}", gate.trial(targets)
            while runs := trial.next_round(left()):
                trial.observe(self._observe(self.spec, runs.current), self._observe(candidate, runs.candidate))
            self.decisions.append(gate.conclude(trial))
            self.spec, rejections = (candidate, 0) if self.decisions[-1].accepted else (self.spec, rejections + 1)
        return self.spec

    def _observe(self, spec: str, ids: Sequence[str]) -> list[Observation]:
        outputs = [(id_, self.world.answer(spec, self.cases[id_].prompt)) for id_ in ids]
        return [
            Observation(id_, tuple(a.token in out for a in self.cases[id_].assertions), out) for id_, out in outputs
        ]

    def _failures(self) -> list[Failure]:
        rates, groups = self.gate.pass_rates(), defaultdict[str, dict[str, float]](dict)
        for id_, assertion in self.assertions.items():
            groups[assertion.text][id_] = assertion.weight * (1 - rates.get(id_, 1.0))
        failures = [Failure(list(masses), text, sum(masses.values())) for text, masses in groups.items()]
        failures = [failure for failure in failures if failure.mass > 0]
        return sorted(failures, key=lambda failure: -failure.mass)[:SHOWN]


def gate(world: World, calls: int, judged: bool = False) -> str:
    return Night(world, judged).run(calls)


def gate_defaults(world: World, calls: int) -> str:
    """With the audit's calls set aside, 50 iterations at most, and an end after 20 rejections in a row."""
    held_out, repeats = audit_plan(world, calls)
    return Night(world).run(calls - 2 * len(held_out) * repeats, ITERATIONS, PLATEAU)


def audit_plan(world: World, calls: int) -> tuple[list[Case], int]:
    """The held-out cases that the audit can afford to run with both specs, and how often."""
    held_out = [case for case in world.cases if case.held_out]
    return held_out[: int(SHARE * calls) // 2], audit_repeats(len(held_out), calls)
