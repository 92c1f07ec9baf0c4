"""A prune that a person asks for: the nights' text and, on request, the episodes."""

from nightforge.services.memory.episode_index import discard_indexes, erase_from_indexes
from nightforge.services.memory.episodes import Episodes
from nightforge.stores import retention
from nightforge.stores.history import History
from nightforge.text import count


def prune_project(history: History, days: float, agent_id: str | None, episodes: bool) -> retention.Pruned:
    """Episodes are what an agent remembers, so they go only if `episodes` says so. Otherwise they are counted."""
    query = """SELECT agent_id, list(id) AS ids, bool_or(state = 'retired') AS retired FROM episodes
               WHERE state != 'forgotten' AND agent_id = coalesce(?, agent_id) AND made_at < ?::TIMESTAMP GROUP BY 1"""
    project, old = history.project, history.select(query, agent_id, retention.cutoff(days).isoformat())
    ids = [id_ for row in old for id_ in row["ids"]]
    if episodes and ids:
        for row in old:
            Episodes(project).withdraw(row["agent_id"], row["ids"], "forgotten")
        erase_from_indexes(project, ids)
        if any(row["retired"] for row in old):  # an index has dropped those, but its files still hold them
            for index in project.state("memory", "episodes").iterdir():
                discard_indexes(project, index.name)
    pruned = retention.prune(history, days, agent_id)
    if episodes:
        pruned.episodes = len(ids)
    elif ids:
        pruned.left.append(f"The memory keeps {count(len(ids), 'old episode')}, which --episodes erases too.")
    return pruned
