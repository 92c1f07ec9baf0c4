"""What an agent is reminded of for one request: its references, its episodes, and the conversation so far."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from statistics import median
from typing import TYPE_CHECKING, Any

from nightforge.adapters.providers.embeddings import INSTALL, VARIABLE
from nightforge.adapters.tools import Function
from nightforge.agent import Task
from nightforge.cases import Case
from nightforge.context import Passage, fit_passages, tagged
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.models import Tool
from nightforge.proposer.briefing import Retrieval
from nightforge.replies import object_schema
from nightforge.scoring.recall import Recall
from nightforge.services.linking.follow import follow_links
from nightforge.services.memory.episode import Episode, EvalPrompts
from nightforge.services.memory.episode_index import EpisodeIndex
from nightforge.services.memory.knowledge import Knowledge
from nightforge.services.memory.references import References
from nightforge.similarity import Vectors
from nightforge.spec.config import RetrievalConfig
from nightforge.spec.document import Spec
from nightforge.spec.layout import RETRIEVAL_CONFIG
from nightforge.stores.project import Project
from nightforge.suite import Suite

if TYPE_CHECKING:
    from nightforge.services.memory.index import Hit

EPISODES, DEEPEST, SURVEYED = 3, 1000, 16
TOOL = Tool(
    "memory_recall",
    "Search your memory of earlier tasks, with what was decided, how it turned out and how it was rated.",
    object_schema(query={"type": "string", "description": "The task or topic, in plain words."}),
)


class MemoryRecall(Recall):
    """Adds passages from the agent's references and its past episodes to each request."""

    def __init__(
        self,
        spec: Spec,
        project: Project,
        suite: Callable[[], Suite],
        has_tools: bool = False,
        has_files: bool = False,
        for_owner: bool = False,
    ) -> None:
        """An agent that `has_files` reads its references by itself. Nothing is loaded before it is needed."""
        super().__init__(spec, project, has_tools)
        self._suite, self._has_files, self._served = suite, has_files, for_owner or spec.config.recall_served

    @cached_property
    def references(self) -> References:
        return References(self._spec.path.parent)

    @cached_property
    def knowledge(self) -> Knowledge:
        return Knowledge(self._project, self._spec.agent_id, self.references, self.embedder)

    @cached_property
    def episodes(self) -> EpisodeIndex:
        return EpisodeIndex(self._project, self._spec.agent_id, self.embedder, self._served)

    @cached_property
    def eval_prompts(self) -> EvalPrompts:
        suite = self._suite() if (self._spec.path.parent / "evals" / "evals.json").exists() else None
        return EvalPrompts(case.prompt for case in (*suite.training, *suite.held_out)) if suite else EvalPrompts(())

    @cached_property
    def retrieves(self) -> bool:
        return not self._has_files and bool(self.references.documents)

    def tools(self, spec: Spec) -> list[tuple[Tool, Function]]:
        return [(TOOL, partial(self._call_tool, spec))] if self._way == "tool" and self.remembered else []

    def _sources(self) -> tuple[object, object]:
        return self.retrieves and self.references.digest, self.remembered

    @cached_property
    def remembered(self) -> object:
        """Which episodes there are to recall. False for none."""
        self.refresh()
        return self.remembered

    def freeze(self, night_id: str) -> None:
        if self._way != "off":
            self.episodes.freeze(night_id)
            self.refresh()

    def thaw(self) -> None:
        self.episodes.thaw()

    def refresh(self) -> None:
        """Look again whether there are episodes."""
        self.remembered = self._way != "off" and self.episodes.state()

    def check(self, spec: Spec) -> None:
        """Refuse retrieval settings that cannot be followed."""
        if self.remembered:
            _ = spec.follows_links
        if self.retrieves and spec.retrieval.similarity_threshold and not self.embedder:
            raise BadInput(
                f"{shown(spec.path)}: similarity_threshold needs an embedding model. "
                f"Remove it, or have one. {self._remedy}"
            )

    def warnings(self) -> Iterator[str]:
        if not self._has_files and (skipped := self.references.skipped):
            names = ", ".join(skipped[:3]) + ", ..." * (len(skipped) > 3)
            yield f"{shown(self.references.folder)}: only Markdown, text, HTML and PDF are read, so not {names}"
        if self.retrieves and (
            unknown := self._spec.yaml[RETRIEVAL_CONFIG].keys() - RetrievalConfig.model_fields.keys()
        ):
            known = ", ".join(RetrievalConfig.model_fields)
            ignored = ", ".join(sorted(unknown))
            yield f"{shown(self._spec.path)}: [{RETRIEVAL_CONFIG}] ignores {ignored}. Its keys are {known}."
        if (self.retrieves or self.remembered) and self.notice:
            yield self.notice

    @property
    def notice(self) -> str | None:
        return (
            None
            if self.embedder or self._spec.config.embedding_model
            else f"Memory is searched by full text only, not by meaning. {self._remedy}"
        )

    @property
    def _remedy(self) -> str:
        setting = "embedding_model" if self._spec.config.embedding_model else os.environ.get(VARIABLE) and VARIABLE
        return f"{setting} is none." if setting else INSTALL

    async def fill(self, task: Task) -> Task:
        """The task with its context, and with its conversation within the budget."""
        if self.retrieves or (self._way == "context" and self.remembered):
            return await asyncio.to_thread(self._filled, task)
        return await super().fill(task)

    async def _call_tool(self, spec: Spec, arguments: Mapping[str, Any]) -> str:
        if not (query := str(arguments.get("query") or "").strip()):
            raise ValueError("give a query")
        passages = await asyncio.to_thread(self._episode_passages, spec, query)
        return "\n\n".join(tagged("episode", passage) for passage in passages) or "Nothing like that is remembered."

    def passages(self, config: RetrievalConfig, query: str) -> list[tuple[Passage, float | None]]:
        index, vector = self.knowledge.index(config), self._vector(query)
        k, threshold = config.retrieval_k, config.similarity_threshold
        hits = index.search(query, vector, k, threshold)
        if config.follow_links:
            hits = follow_links(query, hits, k, partial(index.mentioning, vector=vector, threshold=threshold))
        return [(Passage(hit.body, hit.text), hit.similarity) for hit in hits]

    def survey(self, spec: Spec, cases: Sequence[Case]) -> Retrieval:
        """Counts alone, so that even a blind proposer may see them."""
        config, prompts = spec.retrieval, [case.prompt for case in cases[:: -(-len(cases) // SURVEYED)]]
        found = [self.passages(config, prompt) for prompt in prompts]
        unfiltered = config.model_copy(update={"retrieval_k": 1, "similarity_threshold": 0.0})
        best = [c for prompt in prompts for _, c in self.passages(unfiltered, prompt) if c is not None]
        sizes = [len(passage.text) for passages in found for passage, _ in passages]
        return Retrieval(
            settings=config,
            found_nothing=round(found.count([]) / len(found), 2),
            passages_per_prompt=round(len(sizes) / len(found), 1),
            passage_characters=sum(sizes) // max(1, len(sizes)),
            best_similarity=round(median(best), 2) if best else None,
        )

    def similar(self, query: str, k: int, linked: bool) -> list[tuple[Episode, float | None]]:
        """Episodes that have since become eval cases are passed over, and no link leads to or from one."""
        vector, depth = self._vector(query), k
        with self.episodes.reading() as index:
            while True:
                hits = index.search(query, vector, depth)
                found = self._recallable(hits)
                if len(found) >= k or len(hits) < depth or depth >= DEEPEST:
                    break
                depth *= 4
            if linked:
                mentioning = partial(index.mentioning, vector=vector)
                found = follow_links(query, found, k, lambda names, most: self._recallable(mentioning(names, most)))
        return [(Episode.model_validate_json(hit.body), hit.similarity) for hit in found[:k]]

    def _recallable(self, hits: Sequence[Hit]) -> list[Hit]:
        return [hit for hit in hits if Episode.model_validate_json(hit.body) not in self.eval_prompts]

    def _filled(self, task: Task) -> Task:
        budgets, request = self._spec.config.context_tokens, task.conversation[-1].text
        found = [passage for passage, _ in self.passages(task.spec.retrieval, request)] if self.retrieves else []
        episodes = self._episode_passages(task.spec, request) if self._way == "context" and self.remembered else ()
        return self._with_context(task, fit_passages(found, budgets.knowledge, request), episodes)

    def _episode_passages(self, spec: Spec, query: str) -> tuple[Passage, ...]:
        episodes = self.similar(query, EPISODES, spec.follows_links)
        found = [Passage(f"{e.agent_id} {e.made_at:%Y-%m-%d}", e.recalled) for e, _ in episodes]
        return fit_passages(found, self._spec.config.context_tokens.episodes, query)

    def _vector(self, query: str) -> Vectors | None:
        return self.embedder([query])[0] if self.embedder else None
