"""What an adapter implements: one run of an agent that is more than a call to a model."""

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from nightforge.adapters.providers.quirks import QuirkStore
from nightforge.adapters.providers.target import Target, resolve
from nightforge.agent import Output, Task
from nightforge.environment import Environment, keep_secret, scrub
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.spec.document import Spec
from nightforge.stores.project import Project
from nightforge.user_code import import_root, import_user_module


@dataclass(frozen=True)
class Host:
    """What an adapter is given when it is made: the spec, the project's root and the keys."""

    spec: Spec
    """As it was read. Its settings never change during a night; the text under test is in each task."""
    root: Path
    environment: Environment
    timeout: float
    framework: str
    """The spec's, or the one that `--proposer` names."""

    @property
    def folder(self) -> Path:
        return self.spec.path.parent

    @property
    def places(self) -> tuple[Path, Path]:
        """Where the files that the spec's settings name are looked for."""
        return self.folder, self.root

    @property
    def copied(self) -> Path:
        """What each run's folder is a copy of, for an app that reads its parts from its own files."""
        return (self.folder / named).resolve() if (named := self.spec.config.workspace) else self.root

    def in_copy(self, path: Path, task: Task) -> Path:
        """A path of the project as the run's folder has it. One that was not copied stays as it is."""
        path = Path(os.path.normpath(path))
        copy = task.folder / path.relative_to(self.copied) if path.is_relative_to(self.copied) else path
        return copy if copy.exists() else path

    def import_path(self, task: Task, *first: Path) -> list[str]:
        """Where Python finds the run's copy of the project's modules, even if the project is installed."""
        homes = (import_root(path) for path in self.spec.part_files if path.suffix == ".py")
        places = (*first, *self.places, self.root / "src", *homes, *(Path(one).resolve() for one in sys.path if one))
        copies = dict.fromkeys(self.in_copy(place, task) for place in places)
        return [str(copy) for copy in copies if copy.is_relative_to(task.folder)]

    @property
    def quirks(self) -> QuirkStore:
        return QuirkStore(Project(self.root))

    def target(self, spec: Spec) -> Target:
        """The model that a spec names, with its address and the name of its key."""
        return resolve(self.spec, self.environment, spec.model)

    def key(self, target: Target) -> str | None:
        return self.environment.get(target.key_name) if target.key_name else None

    def variable(self, name: str, setting: str) -> str:
        """The secret in an environment variable that a setting names."""
        if not (value := self.environment.get(name)):
            raise BadInput(f"{shown(self.spec.path)}: {setting} needs {name}. Set it in the environment or in .env.")
        keep_secret(value)
        return value

    def expand(self, text: str, setting: str) -> str:
        """A setting's text, with each `${NAME}` filled in."""
        return re.sub(r"\$\{(\w+)\}", lambda found: self.variable(found[1], setting), text)

    def find(self, name: str | Path, is_there: Callable[[Path], bool] = Path.is_file) -> Path | None:
        """A path beside the agent, or else under the project's root."""
        return next(filter(is_there, (self.folder / name, self.root / name)), None)

    def load(self, reference: str, name: str | None = None) -> Any:
        """A function from `module:name` or `file.py:name`, beside the agent or under the project's root."""
        os.environ.update(self.environment.everything())  # the owner's code looks for its keys there
        module, _, attribute = reference.partition(":")
        try:
            return getattr(import_user_module(module, [self.folder], self.root), attribute or name or "")
        except Exception as error:
            raise BadInput(f"{shown(self.spec.path)}: cannot load {reference}: {scrub(repr(error))}") from None


class Adapter(ABC):
    """The constructor checks the settings and raises BadInput, without importing the framework.

    `run` makes one attempt, and is called concurrently. It raises `Transient` when another may help, `CallFailed` when
    this run failed, and `BadInput` or `Unfinished` when none can succeed. Any other exception fails the run.
    """

    calls_the_model: ClassVar[bool] = False
    """Whether it calls the spec's model with the provider's key, which must then be set."""
    works_in_folder: ClassVar[bool] = False
    """Whether it needs `task.folder`, and finds the case's files there rather than in the prompt."""
    finds_references: ClassVar[bool] = False
    """Whether it opens the files in references/ by itself, so that none is retrieved for it."""
    can_propose: ClassVar[bool] = False
    """Whether `--proposer FRAMEWORK` may use it. It then gets an empty folder and no system prompt."""

    model_settings: ClassVar[tuple[str, ...] | None] = None
    """The keys of MODEL_CONFIG that it sends to the model. None when the agent's own code is given them all."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.takes_attachments = False
        """Whether it passes on the images and PDFs of `task.messages`. If not, a case that has any is refused."""
        self.default_workspace: Path | None = None
        """What each run's folder is a copy of, when the spec names no `workspace`."""

        self.reads_parts_from_files = False
        """Whether the parts under test reach the agent only as files of the run's folder."""
        self.warnings: list[str] = []

    @abstractmethod
    async def run(self, task: Task) -> Output: ...

    def worst_case(self, task: Task) -> float | None:
        """The most that a run can cost, if that can be known. Else each run reserves twice the dearest so far."""
        return None

    async def close(self) -> None:  # noqa: B027
        """Free what the runs shared."""
