"""The options of an evaluation, a night and a fleet. The command line, flows and deployments all read them here."""

import inspect
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, fields
from datetime import datetime, timedelta
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints
from zoneinfo import ZoneInfo

from nightforge.errors import BadInput
from nightforge.spec.config import EFFORTS, Config, Feedback

DEFAULT_BUDGET = 15.0
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)")


def option(default: Any, help: str, least: float | None = None, most: float = math.inf) -> Any:
    return field(default=default, metadata={"help": help, "least": least, "most": most})


@dataclass(frozen=True, kw_only=True)
class CallSettings:
    """Options for calling models, shared by every command that does."""

    concurrency: int = option(16, "Most model calls in flight at once.", 1, 1000)
    timeout: float = option(300.0, "Seconds to wait for one call to a server or a proposer command.", 0.01)
    patience: float = option(30.0, "Seconds of back-off before a failing call is given up.", 0)
    judge: str | None = option(
        None, "The judge's model, or a panel separated by commas. Default: the suite's, else the agent's."
    )
    judge_effort: str | None = option(None, "The judge's reasoning effort, such as none, low or high.")
    dask: str | None = option(None, "Send the agent's calls from the Dask cluster at this scheduler address.")
    judge_each: bool = option(False, "Make one judge call per assertion instead of one per output.")

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for setting in fields(self):
            value, least, most = getattr(self, setting.name), setting.metadata["least"], setting.metadata["most"]
            flag = "--" + setting.name.replace("_", "-")
            if least is not None and value is not None and not (least <= value <= most and math.isfinite(value)):
                bounds = f"{least} or more" if most == math.inf else f"from {least} to {most}"
                raise BadInput(f"{flag} must be {bounds}, got {value}")
            hint = hints[setting.name]
            kinds = get_args(hint) if NoneType in get_args(hint) and value is not None else (hint,)
            choices = tuple(choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind))
            choices = EFFORTS if value is not None and setting.name.endswith("_effort") else choices
            if choices and value not in choices:
                raise BadInput(f"{flag} must be one of {', '.join(choices)}, got {value!r}")


@dataclass(frozen=True, kw_only=True)
class EvalSettings(CallSettings):
    """The options of `eval` and `compare`."""

    held_out: bool = option(False, "Score the held-out cases instead of the training cases.")
    repeats: int = option(1, "Runs of each case.", 1, 1000)
    no_cache: bool = option(False, "Run and judge everything afresh.")
    budget: float | None = option(None, "Hard cap in US dollars. Default: 15, over the calls whose cost is known.", 0)


@dataclass(frozen=True, kw_only=True)
class JudgeSettings(CallSettings):
    """The options for checking the judge."""

    repeats: int = option(3, "Times that each output is judged.", 1, 100)
    cases: int = option(10, "Cases to run for outputs beyond the labelled ones.", 0)
    draft: bool = option(False, "Add those outputs to evals/labels.json, for you to label.")
    budget: float = option(DEFAULT_BUDGET, "Hard cap in US dollars.", 0)


@dataclass(frozen=True, kw_only=True)
class SuggestSettings(CallSettings):
    """The options for drafting eval cases."""

    rating: int = option(2, "Episodes with this rating or a lower one count as bad.", 1, 5)
    clusters: int = option(8, "Most clusters to draft cases for, the largest first.", 1, 100)
    cases: int = option(100, "Most cases to draft from traces or from the prompt.", 1, 1000)
    hold_out: float | None = option(
        None,
        "The share of drafts to hold out. Default: a third or more; none of those that episodes add to a suite.",
        0,
        0.9,
    )
    seed: int = option(0, "Seed for drawing the held-out cases.")
    proposer: str | None = option(None, "The model that writes the drafts. Default: the agent's.")
    proposer_effort: str | None = option(None, "The proposer's reasoning effort, such as low or high.")
    budget: float = option(DEFAULT_BUDGET, "Hard cap in US dollars.", 0)


@dataclass(frozen=True, kw_only=True)
class NightSettings(CallSettings):
    """The options of one agent's night."""

    max_iterations: int = option(300, "Most edits to try.", 1)
    budget: float = option(DEFAULT_BUDGET, "Hard cap in US dollars.", 0)
    plateau: int = option(
        10, "Explore after this many iterations without a gain, stop after four times as many; 0 is off.", 0
    )
    max_calls: int | None = option(None, "Hard cap on agent, judge and proposer calls together.", 1)
    until: str | None = option(None, "Finish by this time of day, such as 06:00.")
    half_price: bool = option(
        False,
        "Use flex processing or batches while there is time to wait. Providers store batches until they are read.",
    )
    batch_wait: float = option(3600.0, "With --half-price, seconds after which a batch is cancelled.", 1, 86_400)
    timezone: str | None = option(None, "Time zone of --until and of a schedule, such as Europe/Paris. Default: local.")
    proposer: str | None = option(
        None, "The proposer's model, or a coding agent such as claude-code. Default: the agent's model."
    )
    proposer_effort: str | None = option(None, "The proposer's reasoning effort, such as low or high.")
    proposer_style: Literal["auto", "whole", "steps"] = option(
        "auto", "Ask for a whole edit at once, or in small steps. auto takes steps for local models."
    )
    proposer_command: str | None = option(None, "A command that reads a briefing and prints one edit.")
    feedback: Literal["blind", "outputs", "traces"] | None = option(
        None, "What the proposer sees of training runs: blind, outputs or traces. Default: the spec's, else blind."
    )
    no_hints: bool = option(False, "Take no hints from the edits that helped the project's other agents.")
    review: bool = option(False, "Commit to the branch nightforge/<agent_id>, for approve or reject.")
    fresh: bool = option(False, "Start a new night, with caps of its own, instead of resuming an unfinished one.")
    seed: int | None = option(None, "Seed for the choice of cases. Default: a new one each night.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.proposer and self.proposer_command:
            raise BadInput("Give --proposer or --proposer-command, not both.")
        self.deadline(datetime.now().timestamp())

    def feedback_for(self, config: Config) -> Feedback:
        """The command's choice, else the front matter's, else blind."""
        return self.feedback or config.feedback or "blind"

    def proposes_in_steps(self, provider: str) -> bool:
        """Whether a proposer from this provider is asked in small steps, rather than for a whole edit."""
        return self.proposer_style == "steps" or (self.proposer_style == "auto" and provider == "local")

    def deadline(self, start: float) -> float | None:
        """The first moment after `start` at which the clock shows `until`."""
        try:
            now = datetime.fromtimestamp(start, ZoneInfo(self.timezone) if self.timezone else None)
        except KeyError, ValueError, OSError:
            raise BadInput(f"--timezone must be a name such as Europe/Paris, got {self.timezone!r}") from None
        if self.until is None:
            return None
        if not (clock := _CLOCK.fullmatch(self.until.strip())):
            raise BadInput(f"--until must be a time of day such as 06:00, got {self.until!r}")
        then = now.replace(hour=int(clock[1]), minute=int(clock[2]), second=0, microsecond=0)
        return (then if then > now else then + timedelta(days=1)).timestamp()


@dataclass(frozen=True, kw_only=True)
class FleetSettings(NightSettings):
    """The options of a night for several agents."""

    budget: float = option(DEFAULT_BUDGET, "Hard cap in US dollars, for the whole fleet.", 0)
    budget_per_agent: float | None = option(None, "Hard cap for each agent. Default: an equal share of --budget.", 0)
    hourly_budget: float | None = option(None, "Pause all nights while the last hour cost three times this.", 1e-6)
    parallel: int = option(32, "Most nights at once.", 1)
    only: str | None = option(None, "Improve just these agents: their ids, separated by commas.")

    def for_one_of(self, agents: int) -> dict[str, Any]:
        """The options of one agent's night."""
        share = self.budget / agents if self.budget_per_agent is None else self.budget_per_agent
        return {setting.name: getattr(self, setting.name) for setting in fields(NightSettings)} | {"budget": share}


def expand_signature[F: Callable[..., Any]](
    settings: type[CallSettings],
    annotate: Callable[[Any, Field[Any]], Any] = lambda hint, _: hint,
    without: Iterable[str] = (),
) -> Callable[[F], F]:
    """Show a function's `**options` as the fields of a settings class, to whoever reads its signature."""

    def decorate(function: F) -> F:
        hints, signature = get_type_hints(settings), inspect.signature(function, eval_str=True)
        parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters += [
            inspect.Parameter(
                f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=annotate(hints[f.name], f)
            )
            for f in sorted(fields(settings), key=lambda f: f.name in CallSettings.__dataclass_fields__)
            if f.name not in without
        ]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": signature.return_annotation}
        return function

    return decorate
