"""What stands in for git when a night's specs are handed back to a caller."""

from collections.abc import Iterable
from pathlib import Path

from nightforge.files import digest
from nightforge.results import Iteration
from nightforge.spec.document import Spec
from nightforge.stores.history import History
from nightforge.stores.night_state import Landing, NightState, NightStore
from nightforge.stores.publisher import Publisher, unproven_ref


class _StoreWithoutGit(NightStore):
    def settle(self, state: NightState) -> None:
        if state.landing:
            self.history.rename_commits(state.landing.commits, state.landing.fate)

    def has_landed(self, state: NightState) -> bool:
        return bool(state.landing)

    def clear(self) -> None:
        """The state goes with the scratch folder."""


class MemoryPublisher(Publisher):
    """Keeps the specs that a publisher would put on branches."""

    def __init__(self, history: History, spec: Spec) -> None:
        self.store, self._spec, self.branch = _StoreWithoutGit(history, spec.agent_id), spec, "memory"
        self.landed = spec
        """What the user's branch would hold."""
        self.unproven: Spec | None = None
        """What the branch of unproven edits would hold."""

    def starting_point(self) -> tuple[Spec, str]:
        return self._spec, self._spec.digest

    def last_logged(self, commit: str) -> int:
        return 0

    def _name(self, path: Path) -> str:
        return path.name

    def build(self, state: NightState, spec: Spec, step: Iteration, message: str) -> str:
        return digest(state.tip, spec.digest)

    def land(self, state: NightState, fate: str | None, log_message: str | None) -> NightState:
        if aside := bool(fate and state.commits):
            self.unproven = self.spec(state.current)
        else:
            self.landed = self.spec(state.current)
        landing = Landing(
            ref=unproven_ref(state.agent_id) if aside else "memory",
            tip=state.tip,
            commits={commit: commit for commit in state.commits},
            fate=fate if aside else None,
        )
        self.store.save(state := state.model_copy(update={"landing": landing}))
        self.store.settle(state)
        return state

    def offer(self, parent: str, changes: Iterable[tuple[Spec, str]]) -> str:
        *_, (self.unproven, _) = changes
        return unproven_ref(self._spec.agent_id)
