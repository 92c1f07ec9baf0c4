"""From badly rated episodes to draft eval cases."""

from collections.abc import Sequence
from pathlib import Path

from nightforge.drafting.drafter import DraftResult, draft, editing
from nightforge.drafting.new_cases import draft_from_prompt, like_failures
from nightforge.drafting.review import Decided, decide
from nightforge.drafting.suggestions import Suggestions
from nightforge.scoring.agent import LoadedAgent
from nightforge.services.memory.episodes import Episodes
from nightforge.settings import SuggestSettings
from nightforge.similarity import clusters
from nightforge.stores.project import locate

MOST_EPISODES = 2000


async def draft_cases(agent: LoadedAgent, settings: SuggestSettings) -> DraftResult:
    """One call for each of the largest clusters. With no suite and no such episodes, the prompt is drafted from."""
    agent_id, recall = agent.spec.agent_id, agent.memory
    with editing(agent.project, agent_id):
        store = Suggestions(agent.folder)
        seen = {id_ for case in store.all for id_ in case.episodes}
        rated = Episodes(agent.project).badly_rated(agent_id, settings.rating, MOST_EPISODES + len(seen))
        bad = [e for e in rated if e.id not in seen and e not in recall.eval_prompts][:MOST_EPISODES]
        if bad or store.has_suite or store.all:
            groups = clusters([f"{e.task}\n{e.comment}" for e in bad], recall.embedder) if bad else []
            jobs = [
                like_failures({bad[n].id: bad[n].model_dump(include={"task", "outcome", "comment"}) for n in group})
                for group in groups[: settings.clusters]
            ]
            holds_out = not store.has_suite or settings.hold_out is not None
            return (await draft(agent, settings, jobs, holds_out)).model_copy(update={"episodes": len(bad)})
    return await draft_from_prompt(agent, settings)


def decide_cases(agent: str | Path | None, accept: Sequence[str], reject: Sequence[str], by: str) -> Decided:
    """The episodes behind an accepted case are recalled no more: they would tell the agent the answer."""
    decided = decide(agent, accept, reject, by)
    if decided.episodes:
        _, project, agent_id = locate(agent)
        Episodes(project).withdraw(agent_id, decided.episodes, "retired")
    return decided
