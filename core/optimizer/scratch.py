"""A night in a scratch folder, whose suite, adapter and proposer may be Python objects."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.client import MeteredClient
from nightforge.money.meter import Meter
from nightforge.night.night import Night
from nightforge.optimizer.publisher import MemoryPublisher
from nightforge.proposer.briefing import Proposer
from nightforge.scoring.agent import LoadedAgent
from nightforge.settings import NightSettings
from nightforge.stores.history import History
from nightforge.stores.project import Project
from nightforge.suite import Suite

NewAdapter = Callable[[Host], Adapter]
NewProposer = Callable[[MeteredClient], Proposer]


class ScratchAgent(LoadedAgent):
    """An agent that is a project by itself, whatever repository its folder lies in."""

    def __init__(
        self,
        folder: Path,
        settings: NightSettings,
        suite: Suite,
        adapter: NewAdapter | None,
        proposer: NewProposer | None,
    ) -> None:
        self.project, self.suite, self.own_proposer, self._new_adapter = Project(folder), suite, proposer, adapter
        super().__init__(folder, settings)

    def new_adapter(self, framework: str) -> Adapter | None:
        if self._new_adapter and framework == self.spec.config.framework:
            return self._new_adapter(self._host(framework))
        return super().new_adapter(framework)


@contextmanager
def scratch_night(
    files: Mapping[str, str],
    suite: Suite,
    settings: NightSettings,
    adapter: NewAdapter | None = None,
    proposer: NewProposer | None = None,
) -> Iterator[tuple[Night, MemoryPublisher]]:
    """A night for `run_night`, and the publisher that will hold its specs. `files` has AGENT.md and those it names."""
    with TemporaryDirectory(prefix="nightforge-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        for name, text in files.items():
            (folder / name).write_bytes(text.encode())
        agent = ScratchAgent(folder, settings, suite, adapter, proposer)
        agent.check_night(settings)
        publisher = MemoryPublisher(History(agent.project), agent.spec)
        yield Night(folder, settings, Meter(settings.budget, settings.max_calls), (agent, publisher)), publisher
