"""What a night with `--half-price` says at its start: how each model is called, and why any stays at full price."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nightforge.adapters.half_price.tiers import cheaper_tiers, why_full_price
from nightforge.adapters.providers.target import Target
from nightforge.settings import NightSettings

if TYPE_CHECKING:
    from nightforge.scoring.agent import LoadedAgent

_HOW = {"flex": "by flex processing", "batch": "in batches, which the provider stores until they are read"}


def half_price_notes(agent: LoadedAgent, settings: NightSettings) -> Iterator[str]:
    cases, targets = (*agent.suite.training, *agent.suite.held_out), list[Target]()
    if agent.adapter:
        yield f"Full price for the agent: a {agent.spec.config.framework} agent makes its own calls."
    elif settings.dask:
        yield "Full price for the agent: --dask sends its calls from the cluster."
    else:
        targets += [agent.target(), *map(agent.target, agent.listed_models())]
        if any(case.is_timed for case in cases):
            yield "Full price for the runs of cases with a latency assertion: they cannot wait."
    targets += (judge for case in cases for a in case.assertions if a.judged for judge in agent.judges(a))
    if agent.proposes_by_model(settings):
        targets.append(agent.helper_target(settings.proposer))
    elif not agent.own_proposer:
        yield "Full price for the proposer: it is a program that makes its own calls."
    for name, target in {str(target): target for target in targets}.items():
        if tiers := cheaper_tiers(target):
            yield f"Half price for {name}: its calls go {_HOW[tiers[0]]}."
        else:
            yield f"Full price for {name}: {why_full_price(target)}."
