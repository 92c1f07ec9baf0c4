"""The spec and suite that an edit was tested on, and whether they have since changed in a way that matters to it."""

from collections.abc import Iterable
from dataclasses import dataclass

from nightforge.files import digest
from nightforge.similarity import stems
from nightforge.spec.document import Spec
from nightforge.text import words


@dataclass(frozen=True)
class TestConditions:
    """A fingerprint of the settings, suite and prompt lines under which an edit was tested."""

    settings: str
    """Stands for the model, its settings, the references and the suite."""
    lines: dict[str, str]
    """Each line that the agent is sent, by a digest of its words."""

    @classmethod
    def of(cls, spec: Spec, surroundings: object) -> TestConditions:
        lines = [*"\n".join([spec.system, *spec.parts.values()]).splitlines(), *(turn.text for turn in spec.turns)]
        return cls(digest(spec.tuning, surroundings), {digest(words(line))[:8]: line for line in lines if words(line)})

    @property
    def key(self) -> str:
        return digest(self.settings, sorted(self.lines))

    def matters_since(self, settings: str, lines: Iterable[str], subject: str) -> bool:
        """A changed setting or a lost line may change any result. A new line does if it touches the subject."""
        before, topic = set(lines), stems(subject)
        new = (line for key, line in self.lines.items() if key not in before)
        return settings != self.settings or bool(before - self.lines.keys()) or any(topic & stems(line) for line in new)
