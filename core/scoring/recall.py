"""The context that goes with each request, for an agent that has neither references nor episodes."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from nightforge.adapters.providers.embeddings import embedder_for
from nightforge.adapters.tools import Function
from nightforge.agent import Task
from nightforge.context import Context, Passage, fit_conversation
from nightforge.errors import BadInput
from nightforge.files import digest, shown
from nightforge.models import Tool
from nightforge.similarity import Embedder
from nightforge.spec.document import Spec
from nightforge.stores.project import Project


class Recall:
    """Fits a long conversation to its token budget. The memory service's subclass adds references and episodes."""

    def __init__(self, spec: Spec, project: Project, has_tools: bool) -> None:
        self._spec, self._project = spec, project
        self._way = way if (way := spec.config.recall_way) != "auto" else "tool" if has_tools else "context"
        if self._way == "tool" and not has_tools:
            raise BadInput(f"{shown(spec.path)}: this framework cannot be given tools. Write `recall: context`.")

    @cached_property
    def embedder(self) -> Embedder | None:
        return embedder_for(self._spec.config.embedding_model, self._spec.path.parent)

    def tools(self, spec: Spec) -> list[tuple[Tool, Function]]:
        return []

    @property
    def has_episodes(self) -> bool:
        """Whether the agent recalls any."""
        return bool(self._sources()[1])

    @property
    def digest(self) -> str:
        """Equal while the same request would be given the same context."""
        references, episodes = self._sources()
        model = (references or episodes) and self.embedder and self.embedder.name
        return digest(references, episodes, self._way, model, self._spec.config.context_tokens)

    def freeze(self, night_id: str) -> None:
        """Note that the night began without episodes, so that it sees none if it is resumed."""
        self._project.state("memory", "frozen", self._spec.agent_id, night_id)

    def thaw(self) -> None:
        shutil.rmtree(self._project.state("memory", "frozen", self._spec.agent_id))

    def check(self, spec: Spec) -> None:
        """Refuse retrieval settings that cannot be followed. Without references, none apply."""

    def warnings(self) -> Iterator[str]:
        return iter(())

    async def fill(self, task: Task) -> Task:
        """The task with its context, and with its conversation within the budget."""
        return self._with_context(task) if len(task.conversation) > 1 else task

    def _sources(self) -> tuple[object, object]:
        """The versions of the references and of the episodes, each false if there are none."""
        return False, self._way != "off" and 0

    def _with_context(
        self, task: Task, knowledge: tuple[Passage, ...] = (), episodes: tuple[Passage, ...] = ()
    ) -> Task:
        conversation, earlier = fit_conversation(task.conversation, self._spec.config.context_tokens.conversation)
        return replace(task, conversation=conversation, recalled=Context(knowledge, episodes, earlier))
