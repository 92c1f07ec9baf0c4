"""A remote A2A agent, to be evaluated."""

import asyncio

from pydantic import Field

from nightforge.adapters.base import Adapter, Host
from nightforge.agent import Output, Task
from nightforge.errors import BadInput, CallFailed, Refused, require_extra
from nightforge.files import digest, shown
from nightforge.services.serving.messages import Question
from nightforge.services.serving.storage.peers import Peers
from nightforge.spec.config import Strict
from nightforge.stores.project import Project


class _Settings(Strict):
    a2a_peer: str | None = None
    a2a_url: str | None = None
    a2a_token_env: str | None = None
    a2a_timeout_seconds: float = Field(120, gt=0)


class A2AAgent(Adapter):
    """Sends each run to a remote agent over A2A."""

    model_settings = ()

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        require_extra("The framework a2a", "serve", "a2a")
        from nightforge.services.serving.remote.client import RemoteAgent

        settings, where = host.spec.settings(_Settings), shown(host.spec.path)
        self._seconds = settings.a2a_timeout_seconds
        if settings.a2a_peer and not settings.a2a_url:
            peer = Peers(Project(host.root)).trusted(settings.a2a_peer)
            self._remote = RemoteAgent(peer.url, peer.token, peer.key, self._seconds)
        elif settings.a2a_url and not settings.a2a_peer:
            token = settings.a2a_token_env and host.variable(settings.a2a_token_env, "a2a_token_env")
            self._remote = RemoteAgent(settings.a2a_url, token, timeout=self._seconds)
        else:
            raise BadInput(f"{where}: give either a2a_url or a2a_peer.")

    async def run(self, task: Task) -> Output:
        """A2A cannot be given a scripted past, so earlier turns go before the prompt as text."""
        text = "\n\n".join([*(f"{turn.role}: {turn.text}" for turn in task.conversation[:-1]), task.prompt])
        key = digest(str(task.folder), text)  # the folder is this run's own, in each of its attempts
        try:
            question = Question.of(task.spec.agent_id, [("user", text)], key=key, evaluation=task.evaluation)
            async with asyncio.timeout(self._seconds):
                answer = await self._remote.attempt(question)
        except TimeoutError:
            raise CallFailed(f"{self._remote.url} took longer than a2a_timeout_seconds") from None
        except Refused as error:
            raise CallFailed(str(error)) if error.code in ("invalid", "too_large") else error from None
        if fault := answer.fault:
            raise fault if isinstance(fault, Refused) else CallFailed(f"{self._remote.url}: {fault}")
        return Output(answer.text, cost_usd=answer.cost_usd, metadata=answer.model_dump(include={"commit"}))

    async def close(self) -> None:
        await self._remote.__aexit__()
