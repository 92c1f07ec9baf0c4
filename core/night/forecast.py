"""What a night would probably cost, how long it would take and what it could prove, with no model call."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from pydantic import BaseModel

from nightforge.adapters.providers.target import Target
from nightforge.cases import Case
from nightforge.gate import proof
from nightforge.gate.audit import SHARE, audit_repeats
from nightforge.grading import judge
from nightforge.models import Usage
from nightforge.night.night import risk_after
from nightforge.proposer.room import Room
from nightforge.scoring.agent import LoadedAgent
from nightforge.search.pace import LARGEST_ROUND, MOST_AT_ONCE, RUNS_PER_EDIT, TELLING_RUNS
from nightforge.search.search import LARGEST_BASELINE
from nightforge.settings import NightSettings
from nightforge.stores.history import History
from nightforge.text import count, dollars

CHARACTERS_PER_TOKEN = 4
ANSWER_TOKENS, VERDICT_TOKENS, EDIT_TOKENS, THINKING_TOKENS, BRIEFING_TOKENS = 200, 50, 300, 800, 2500
SECONDS_PER_CALL, TOKENS_PER_SECOND, SECONDS_PER_ITERATION = 1.0, 60, 0.4
"""Guesses, which serve until the history has calls of that role and model."""
PLATEAUS = 3
"""A night that stops for want of gains is taken to last this many times the fruitless stretch that stops it."""


class Forecast(BaseModel):
    """What `run --dry-run` expects of a night."""

    agent_id: str
    cost_usd: float | None
    """The likely bill at full price, or None if a price is unknown."""
    budget: float
    calls: int
    iterations: int
    seconds: float
    stop_reason: str
    smallest_gain: float | None
    """Points that the night would prove more often than not. None if no gain can be proven."""
    proof_pairs: int
    """The pairs of runs that the proof can have, held-out cases included."""
    guessed: list[str]
    """The roles whose tokens and speed are guesses, since the history has no such call."""

    def lines(self) -> Iterator[str]:
        bill = "unknown, since a price is" if self.cost_usd is None else f"about {dollars(self.cost_usd)}"
        yield f"Likely bill: {bill}. The cap is {dollars(self.budget)}."
        minutes = max(1, round(self.seconds / 60))
        work = f"{count(self.iterations, 'edit')} and {count(self.calls, 'call')}"
        yield f"Likely duration: about {count(minutes, 'minute')}, for {work}, until stopped by {self.stop_reason}."
        pairs = count(self.proof_pairs, "pair")
        if self.smallest_gain is None:
            yield f"No gain could be proven with {pairs} of runs. Add cases, or raise the caps."
        else:
            yield f"Smallest gain that it would probably prove: {self.smallest_gain:.0f} points, with {pairs} of runs."
        if self.guessed:
            roles = " and ".join(self.guessed)
            yield f"Tokens and speed are guessed for the {roles}. A night in this clone would measure them."
        yield "A night that reaches a perfect score ends sooner. No model was called."


@dataclass(frozen=True)
class _Work:
    """Some calls, one after the other. An unknown price makes the cost NaN."""

    calls: float = 0.0
    cost: float = 0.0
    seconds: float = 0.0

    def __add__(self, other: _Work) -> _Work:
        return _Work(self.calls + other.calls, self.cost + other.cost, self.seconds + other.seconds)

    def __mul__(self, times: float) -> _Work:
        return _Work(self.calls * times, self.cost * times, self.seconds * times) if times else _Work()


class _Calls:
    """The usual call of each role: as the history has it, or else guessed from the length of its texts."""

    def __init__(self, agent: LoadedAgent, settings: NightSettings, history: History) -> None:
        self._agent, self._settings = agent, settings
        self._seen, self.guessed = history.usual_calls(agent.spec.agent_id), set[str]()

    def run(self, case: Case) -> _Work:
        agent, spec = self._agent, self._agent.spec
        own = self._call("agent", agent.agent_target(spec), len(spec.sent + case.transcript), ANSWER_TOKENS)
        judged = [one for one in case.assertions if one.judged]
        judges = {target for one in judged for target in agent.judges(one)}
        shown = judge.SYSTEM + case.transcript + case.expected_output + "".join(one.text for one in judged)
        size, times = len(shown) + ANSWER_TOKENS * CHARACTERS_PER_TOKEN, len(judged) if self._settings.judge_each else 1
        verdicts = (self._call("judge", one, size, VERDICT_TOKENS * len(judged) // times) * times for one in judges)
        return sum(verdicts, own * (agent.calls_per_run(case) - len(judges) * times))

    def proposal(self) -> _Work:
        agent, settings = self._agent, self._settings
        if not agent.proposes_by_model(settings):
            return self._call("proposer", None, 0, EDIT_TOKENS)
        target = agent.helper_target(settings.proposer)
        sees_runs = settings.feedback_for(agent.spec.config) != "blind"
        size = len(agent.spec.sent) + sees_runs * Room.of(target.tariff, None, settings.budget).runs
        return self._call("proposer", target, size + BRIEFING_TOKENS * CHARACTERS_PER_TOKEN, EDIT_TOKENS)

    def _call(self, role: str, target: Target | None, characters: int, output: int) -> _Work:
        """A program has no target. What it costs is its own affair, unless it has reported that before."""
        makes_own_calls = not target or (role == "agent" and self._agent.adapter)
        if seen := next(
            (r for r in self._seen if r["role"] == role and (makes_own_calls or r["model"] == str(target))), None
        ):
            return _Work(1, math.nan if seen["cost_usd"] is None else seen["cost_usd"], seen["seconds"])
        self.guessed.add(role)
        output += THINKING_TOKENS * bool(target and target.thinks)
        usage = Usage(characters // CHARACTERS_PER_TOKEN, output)
        cost = 0.0 if not target else target.tariff(usage) if target.tariff else math.nan
        return _Work(1, cost, SECONDS_PER_CALL + output / TOKENS_PER_SECOND)


def forecast(agent: LoadedAgent, settings: NightSettings, history: History) -> Forecast:
    """It shares out the caps as a night does: first the audit, then the proof, and the rest to the search."""
    agent.check_suite_for_night()
    training, held_out, calls = agent.suite.training, agent.suite.unseen, _Calls(agent, settings, history)
    run, proposal = sum(map(calls.run, training), _Work()) * (1 / len(training)), calls.proposal()
    now = time.time()
    caps = {
        "budget": (settings.budget, run.cost, proposal.cost),
        "max_calls": (settings.max_calls or math.inf, run.calls, proposal.calls),
        "until": ((settings.deadline(now) or math.inf) - now, run.seconds / settings.concurrency, proposal.seconds),
    }
    in_runs = {name: (cap / each, dear / each) for name, (cap, each, dear) in caps.items() if each > 0 and dear >= 0}
    cap = min(in_runs, key=lambda name: in_runs[name][0])
    runs, proposal_runs = min(in_runs[cap][0], 1e9), in_runs[cap][1]

    repeats = 1 if agent.is_deterministic else audit_repeats(len(held_out), (settings.max_calls or 1e9) / run.calls)
    audit = min(2 * len(held_out) * repeats, SHARE * runs)
    laps = 1 if agent.is_deterministic else proof.MOST_LAPS
    training_pairs = min(proof.MOST_PAIRS, laps * len(training), proof.SHARE * runs / 2)
    baseline = min(len(training), LARGEST_BASELINE, runs / 4)
    iterations, per_edit, reason = _search(settings, runs - audit - 2 * training_pairs - baseline, proposal_runs)

    total = run * (baseline + iterations * per_edit + audit + training_pairs) + proposal * iterations
    at_once = min(MOST_AT_ONCE, max(1.0, settings.concurrency / per_edit)) if run.seconds > 1 else 1
    rounds = math.ceil(per_edit * at_once / min(settings.concurrency, LARGEST_ROUND))
    iteration_seconds = (proposal.seconds + rounds * run.seconds) / at_once + SECONDS_PER_ITERATION
    rest_seconds = (baseline + audit + training_pairs) * run.seconds / settings.concurrency
    pairs = int(min(len(held_out), audit / 2)) + int(training_pairs)
    risk = risk_after(history.nights(agent.spec.agent_id), agent.suite.digest)
    return Forecast(
        agent_id=agent.spec.agent_id,
        cost_usd=None if math.isnan(total.cost) else min(total.cost, settings.budget),
        budget=settings.budget,
        calls=int(total.calls),
        iterations=iterations,
        seconds=min(iterations * iteration_seconds + rest_seconds, caps["until"][0]),
        stop_reason=reason or cap,
        smallest_gain=proof.smallest_gain(pairs, _checks_per_case(training), risk) if iterations else None,
        proof_pairs=pairs,
        guessed=sorted(calls.guessed),
    )


def _search(settings: NightSettings, runs: float, proposal_runs: float) -> tuple[int, float, str | None]:
    """The iterations of a search with so many runs, the runs of each, and what stops it before the caps do."""
    usual = RUNS_PER_EDIT * math.sqrt(max(1.0, proposal_runs))
    per_edit = max(usual, min(runs / settings.max_iterations - proposal_runs, LARGEST_ROUND))
    fruitless = 4 * settings.plateau / min(1.0, per_edit / TELLING_RUNS)
    limits = {
        None: max(0.0, runs) / (per_edit + proposal_runs),
        "max_iterations": settings.max_iterations,
        "plateau": PLATEAUS * fruitless or math.inf,
    }
    reason = min(limits, key=limits.__getitem__)
    return int(limits[reason]), per_edit, reason


def _checks_per_case(cases: Sequence[Case]) -> float:
    return fmean(len(case.assertions) for case in cases)
