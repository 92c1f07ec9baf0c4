"""From a night that ended, or was cut short, to the result for a caller in Python."""

import re
from collections.abc import Iterator

from nightforge.environment import scrub
from nightforge.errors import Interrupted
from nightforge.night.night import Night
from nightforge.optimizer.prompts import Prompts
from nightforge.optimizer.publisher import MemoryPublisher
from nightforge.optimizer.result import OptimizeResult
from nightforge.results import NightResult, Outcome
from nightforge.text import count, dollars, one_line

_ONLY_FOR_COMMANDS = re.compile(r"\bbranch\b|\bnightforge [a-z]|no known price")
_REWORDINGS = {
    r"(?:^|(?<=\s))--([a-z]+(?:-[a-z]+)*)": lambda flag: flag[1].replace("-", "_"),
    r"Check its model, settings and tools in \S+, then try: nightforge test": lambda _: "Mend that, and call again.",
    r", so the night's edits stayed off your branch": lambda _: "",
    r"^The agent python": lambda _: "Your app",
    r"Finished work is kept: .*|The next night goes on .*": lambda _: "",
    r"In the front matter of \S+ give": lambda _: "Give",
    r"models: (?=\{)": lambda _: "models=",
    r"\{price: \{input: 1, output: 5\}\}": lambda _: '{"price": {"input": 1, "output": 5}}',
    r"\S*/nightforge-\w+/AGENT\.md(, front matter)?": lambda _: "optimize",
    r"examples, case (\d+), assertion \w+: the check": lambda place: f"examples[{place[1]}]: the metric",
}


def reworded(message: str) -> str:
    """A message of the command line, for a caller who has keywords for options, and no files."""
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    return message.strip()


def conclude[P: (str, dict[str, str])](
    night: Night, publisher: MemoryPublisher, ended: NightResult | Exception, prompts: Prompts[P], notes: list[str]
) -> OptimizeResult[P]:
    """A proven result holds just the proven edits, so that its outcome is true of its prompts."""
    audit, meter = night.state.audit, night.meter
    outcome: Outcome
    if isinstance(ended, NightResult):
        outcome, stop_reason = ended.outcome, ended.stop_reason
        best = publisher.landed if outcome == "improved" else publisher.unproven or publisher.landed
        notes = notes + [note for note in map(reworded, ended.notes) if not _ONLY_FOR_COMMANDS.search(note)]
    else:
        outcome, best, stop_reason = "inconclusive", night.spec, "interrupted"
        if not isinstance(ended, Interrupted):
            stop_reason, notes = "stopped by an error", [reworded(one_line(scrub(str(ended) or repr(ended)))), *notes]
    if audit and not audit.passed:
        outcome, best = "undone", night.first
    elif best.digest != night.first.digest and outcome != "improved":
        outcome = "unconfirmed"
        if audit and best.digest != night.spec.digest:
            notes = [*notes, "The prompts include cheaper edits that the held-out score does not cover."]
    return OptimizeResult(
        prompts=prompts.of(best),
        original=prompts.of(night.first),
        outcome=outcome,
        held_out=audit,
        stop_reason=stop_reason,
        edits=night.history.iterations(night.agent_id),
        calls=meter.calls,
        cost_usd=meter.cost_usd,
        known_cost_usd=round(meter.spent, 10),
        notes=[*notes, *_notes(night)],
    )


def _notes(night: Night) -> Iterator[str]:
    yield from map(reworded, night.agent.warnings)
    reasons = [verdict.reason for one in night.latest().values() for verdict in one.run.assertions]
    if raised := [reason for reason in reasons if reason.startswith(("the check raised", "the agent raised"))]:
        example = raised[0].replace("the check", "the metric", 1).replace("the agent", "run", 1)
        yield f"{count(len(raised), 'example')} scored 0 through an exception. In one, {example}"
    if night.meter.unpriced:
        spend = night.history.spend(night.state.night_id, by="role")
        unknown = " and ".join("the app's" if r == "agent" else f"the {r}'s" for r in spend if spend[r].unpriced)
        yield (
            f"The budget of {dollars(night.meter.budget)} did not cover {unknown} calls, whose cost is unknown. "
            f"They were limited by max_calls={night.meter.max_calls}. To count them, have run return "
            '{"output": ..., "cost_usd": ...}, or give a model\'s price in models.'
        )
