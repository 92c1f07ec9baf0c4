"""`nightforge.Memory`: record an agent's production tasks, and search them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from nightforge.environment import Environment
from nightforge.errors import BadInput
from nightforge.files import digest, shown
from nightforge.services.memory.episode import Episode
from nightforge.services.memory.episode_index import discard_indexes, erase_from_indexes
from nightforge.services.memory.episodes import Episodes
from nightforge.services.memory.recall import MemoryRecall
from nightforge.spec.document import Spec
from nightforge.stores.project import locate
from nightforge.suite import Suite
from nightforge.validation import invalid_as

USUAL_RESULTS, MOST_RESULTS = 5, 100


class SearchResult(BaseModel):
    """An episode or a reference passage that a search found."""

    text: str
    source: str
    """An episode's id, or a document's name."""
    similarity: float | None
    """The cosine with the query, or None when the search was by full text only."""
    episode: Episode | None = None


class Memory:
    """Any number of threads and processes may use one agent's memory at once."""

    def __init__(self, agent: str | Path | None = None) -> None:
        folder, self._project, self.agent_id = locate(agent)
        Environment.load(self._project.root)
        self._spec, self._episodes = Spec.load(folder), Episodes(self._project)
        self.recall = MemoryRecall(
            self._spec, self._project, partial(Suite.load, folder), has_tools=True, for_owner=True
        )

    def add(
        self,
        task: str,
        *,
        decisions: Sequence[str] = (),
        outcome: str = "",
        rating: int | None = None,
        comment: str = "",
        shared: bool = False,
        key: str | None = None,
    ) -> Episode:
        """Record a task. With a `key` of your own, recording it again replaces it."""
        fields = {"decisions": decisions, "outcome": outcome, "rating": rating, "comment": comment, "shared": shared}
        return self.add_many([{"task": task, "key": key, **fields}])[0]

    def add_many(self, records: Iterable[Mapping[str, Any]]) -> list[Episode]:
        """Each record has the arguments of `add`. All are stored, or none."""
        episodes = list(map(self._episode, records))
        self._episodes.put(episodes)
        return episodes

    def rate(self, id: str, rating: int, comment: str | None = None) -> Episode:
        """`id` may be the episode's key. Without a comment, the one that it has stays."""
        (episode,) = self._own([id])
        rated = _valid(
            episode.model_dump() | {"rating": rating, "comment": episode.comment if comment is None else comment}
        )
        self._episodes.put([rated])
        return rated

    def search(self, text: str, k: int | None = None, *, references: bool = False) -> list[SearchResult]:
        """The agent's episodes and those shared with it or, with `references`, the passages that it would be given."""
        if not text.strip() or not (k is None or 1 <= k <= MOST_RESULTS):
            raise BadInput(f"A search needs some text, and a k from 1 to {MOST_RESULTS}.")
        if references:
            self.recall.check(self._spec)
            config = self._spec.retrieval.model_copy(update={"retrieval_k": k} if k else {})
            passages = self.recall.passages(config, text) if self.recall.retrieves else []
            return [SearchResult(text=p.text, source=p.source, similarity=cosine) for p, cosine in passages]
        episodes = self.recall.similar(text, k or USUAL_RESULTS, self._spec.follows_links)
        return [SearchResult(text=e.task, source=e.id, similarity=cosine, episode=e) for e, cosine in episodes]

    def forget(self, *ids: str) -> int:
        """Erase episodes from the history and from every index. Each goes by its id or its key."""
        if not (ids := tuple(episode.id for episode in self._own(ids))):
            return 0
        self._episodes.withdraw(self.agent_id, ids, "forgotten")
        erase_from_indexes(self._project, ids)
        self._episodes.compact()
        return len(set(ids))

    def episodes(self) -> list[Episode]:
        """The agent's own, oldest first."""
        return self._episodes.own(self.agent_id)

    def export(self, folder: str | Path) -> list[Path]:
        """Write one Markdown note for each episode into a new or empty folder."""
        place = Path(folder)
        if place.is_file() or (place.exists() and any(place.iterdir())):
            raise BadInput(f"{shown(place)} is not empty. Export to a new folder.")
        place.mkdir(parents=True, exist_ok=True, mode=0o700)
        notes = {place / f"{episode.made_at:%Y-%m-%d}-{episode.id}.md": episode for episode in self.episodes()}
        for path, episode in notes.items():
            path.write_text(episode.note, "utf-8")
        return list(notes)

    def rebuild(self) -> tuple[int, int]:
        """Make the indexes anew from the history and references/. Returns how many episodes and passages they hold."""
        recall = self.recall
        discard_indexes(self._project, self.agent_id)
        recall.knowledge.discard()
        return recall.episodes.size(), len(recall.knowledge.index(self._spec.retrieval)) if recall.retrieves else 0

    def _episode(self, record: Mapping[str, Any]) -> Episode:
        fields = {name: value for name, value in record.items() if name != "key"} | {"agent_id": self.agent_id}
        key = record.get("key")
        episode = _valid(fields if key is None else fields | {"id": self._id_for(key)})
        if not episode.task.strip():
            raise BadInput("An episode needs a task: say what the agent was asked to do.")
        if episode in self.recall.eval_prompts:
            raise BadInput("That task is an eval case, and memory never holds one: the agent would recall its test.")
        return episode

    def _own(self, names: Sequence[str]) -> list[Episode]:
        """By their ids or keys."""
        found = {e.id: e for e in self._episodes.own(self.agent_id, [*names, *map(self._id_for, names)])}
        if unknown := [name for name in names if name not in found and self._id_for(name) not in found]:
            raise BadInput(f"{self.agent_id} has no episode {unknown[0]}. Find its id: nightforge memory list")
        return [found.get(name) or found[self._id_for(name)] for name in names]

    def _id_for(self, key: str) -> str:
        return digest(self.agent_id, key)[:16]


def _valid(fields: Mapping[str, Any]) -> Episode:
    with invalid_as(BadInput, "The episode's"):
        return Episode.model_validate(fields)
