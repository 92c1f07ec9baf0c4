"""An agent with its suite and models, read and checked before anything is paid for."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from nightforge.adapters.target import Target, resolve
from nightforge.environment import Environment
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.models import Usage
from nightforge.settings import CallSettings, NightSettings
from nightforge.spec.document import Spec
from nightforge.stores.project import Project, find_agent
from nightforge.suite import Assertion, Case, Suite


class Setup:
    def __init__(self, agent: str | Path | None, settings: CallSettings) -> None:
        self.folder, self.settings = find_agent(agent), settings
        self.project = Project.around(self.folder)
        self.environment = Environment.load(self.project.root)
        self.spec = Spec.load(self.folder)
        if settings.dask and not find_spec("prefect_dask"):
            raise BadInput('--dask needs the extra `dask`. In a clone of Nightforge, run: pip install ".[dask]"')
        self._suite: Suite | None = None
        self._targets: dict[str | None, Target] = {}

    @property
    def suite(self) -> Suite:
        self._suite = self._suite or Suite.load(self.folder)
        return self._suite

    def target(self, name: str | None = None) -> Target:
        """A model beside the spec as it was read, so that an edit moves neither judge nor proposer."""
        if name not in self._targets:
            self._targets[name] = resolve(self.spec, self.environment, name)
        return self._targets[name]

    def agent(self, spec: Spec) -> Target:
        return self.target(spec.model)

    def judge(self, assertion: Assertion) -> Target:
        return self.target(self.settings.judge or assertion.grader_model or self.suite.grader_model)

    def judge_calls(self, case: Case) -> int:
        judges = [self.judge(assertion) for assertion in case.assertions if not assertion.test]
        return len(judges if self.settings.judge_each else set(judges))

    def models_for(self, cases: Iterable[Case]) -> set[Target]:
        """The agent's model and the judges of these cases. Refuses any that cannot be called."""
        targets = {self.target()} | {self.judge(a) for case in cases for a in case.assertions if not a.test}
        for target in targets:
            target.check(self.environment)
        return targets

    def listed_models(self) -> list[str]:
        """The models that the agent may move to, cheapest first."""
        names = [] if self.spec.pinned_model else self.spec.listed_models
        return sorted(names, key=self.price_of) if len(names) > 1 else []

    def price_of(self, name: str | None) -> float:
        tariff = self.target(name).tariff
        return tariff(Usage(1000, 250)) if tariff else float("inf")

    def check_night(self, settings: NightSettings) -> None:
        if not self.suite.training:
            raise BadInput(f"{shown(self.suite.path)}: every case is held out. Leave some to train on.")
        others = [*self.listed_models(), *([] if settings.proposer_command else [settings.proposer])]
        targets = self.models_for((*self.suite.training, *self.suite.held_out)) | set(map(self.target, others))
        for target in targets:
            target.check(self.environment)
        if settings.max_calls is None:
            self.require_prices(targets, "or cap the night with --max-calls")

    def require_prices(self, targets: Iterable[Target], otherwise: str) -> None:
        if unpriced := next((target for target in targets if not target.tariff), None):
            raise BadInput(
                f"The price of {unpriced} is not known, so --budget cannot hold. In the front matter of "
                f'{shown(self.spec.path)}, give dollars per million tokens (0 if it is free): models: {{"{unpriced}": '
                f"{{price: {{input: 1, output: 5}}}}}}, {otherwise}."
            )

    @property
    def warnings(self) -> list[str]:
        ignored = self.target().provider == "anthropic" and self.spec.model_config.temperature is not None
        temperature = f"{shown(self.spec.path)}: Anthropic's API takes no temperature, so that setting is ignored."
        return [*self.spec.warnings, *([temperature] if ignored else [])]
