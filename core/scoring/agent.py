"""An agent with its suite and models, read and checked before anything is paid for."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.promptfoo.engine import CodeRunner
from nightforge.adapters.promptfoo.prompts import reads_other_files
from nightforge.adapters.providers.embeddings import require_embeddings
from nightforge.adapters.providers.quirks import QuirkStore
from nightforge.adapters.providers.target import DEFAULT_MODELS, Target, keyed_provider, model_entry, resolve
from nightforge.adapters.registry import BUILT_IN, adapter_class, takes_edits
from nightforge.adapters.skill_files import SkillFiles
from nightforge.adapters.tools import Toolbox
from nightforge.adapters.workspace import Workspace
from nightforge.attachments import require_within_limits
from nightforge.cases import Assertion, Case
from nightforge.environment import Environment
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.models import Usage
from nightforge.scoring.callees import Callees
from nightforge.scoring.half_price import half_price_notes
from nightforge.scoring.model_checks import model_warnings, refuse_unsent_settings
from nightforge.scoring.recall import Recall
from nightforge.settings import CallSettings, NightSettings
from nightforge.spec.config import SENT_SETTINGS, ModelOptions
from nightforge.spec.document import Spec
from nightforge.stores.database import Database
from nightforge.stores.project import Project, find_agent
from nightforge.suite import Suite

if TYPE_CHECKING:
    from nightforge.adapters.client import MeteredClient
    from nightforge.proposer.briefing import Proposer
    from nightforge.services.memory.recall import MemoryRecall


class LoadedAgent:
    """An agent's spec, suite, adapter and models, read from its folder and checked."""

    own_proposer: Callable[[MeteredClient], Proposer] | None = None
    """Makes a proposer that is given in Python, in place of the one that the settings name."""

    def __init__(self, agent: str | Path | None, settings: CallSettings, spec: Spec | None = None) -> None:
        """A spec that is served stands in for the one in the working tree."""
        self.folder, self.settings = find_agent(agent), settings
        self.environment = Environment.load(self.project.root)
        self.spec = spec or Spec.load(self.folder)
        if settings.dask and not find_spec("prefect_dask"):
            raise BadInput('--dask needs the extra `dask`. In a clone of Nightforge, run: pip install ".[dask]"')
        self.served = spec is not None
        self.dearest_run: float | None = None
        """Of an agent that makes its own calls, as far as is known from before."""
        self.needs_costs = False
        """Whether only a budget caps the work, so that a run of unknown cost has to end it."""
        self._targets: dict[str | None, Target] = {}
        self._engines: dict[Path, CodeRunner] = {}
        self.adapter = self.new_adapter(self.spec.config.framework)
        self.quirks = QuirkStore(self.project)
        self.sent_settings = self.adapter.model_settings if self.adapter else (*SENT_SETTINGS, "extra_body")
        """The keys of MODEL_CONFIG that reach the model. None when the agent's own code is given them all."""
        refuse_unsent_settings(self.spec, self.sent_settings)
        self.toolbox = Toolbox(self._host(self.spec.config.framework))
        self.takes_tools = not self.adapter and self.target().provider != "local"
        if (self.toolbox or self.toolbox.side_effects) and not self.takes_tools:
            frameworks = "anthropic-sdk, openai-sdk or azure-openai"
            keys = "python_tools, mcp_servers and side_effects"
            raise BadInput(f"{shown(self.spec.path)}: {keys} need the framework {frameworks}.")

    @cached_property
    def project(self) -> Project:
        return Project.around(self.folder)

    @cached_property
    def suite(self) -> Suite:
        return Suite.load(self.folder)

    @cached_property
    def recall(self) -> Recall:
        """A served agent may gain episodes at any time. Any other loads the memory service only if it has a use."""
        remembers = self.served or (self.folder / "references").is_dir() or self._has_episodes()
        return self.memory if remembers else Recall(self.spec, self.project, self.takes_tools)

    @cached_property
    def memory(self) -> MemoryRecall:
        from nightforge.services.memory.recall import MemoryRecall

        has_files = bool(self.adapter and self.adapter.finds_references)
        return MemoryRecall(self.spec, self.project, lambda: self.suite, self.takes_tools, has_files)

    @property
    def retrieves(self) -> bool:
        """Whether requests are given passages from references/."""
        return (self.folder / "references").is_dir() and self.memory.retrieves

    def _has_episodes(self) -> bool:
        query = "SELECT 1 FROM episodes WHERE agent_id = ? OR shared LIMIT 1"
        return self.spec.config.recall_way != "off" and bool(Database(self.project).select(query, self.spec.agent_id))

    @cached_property
    def callees(self) -> Callees:
        return Callees(self.project, self.spec, self.takes_tools)

    @cached_property
    def workspace(self) -> Workspace:
        named = self.spec.config.workspace
        folder = self.folder / named if named else self.adapter.default_workspace if self.adapter else None
        scored = folder and not self.served and (self.folder / "evals" / "evals.json").exists()
        workspace = Workspace(folder, self.suite if scored else None)
        if self.adapter and self.adapter.reads_parts_from_files:
            workspace.require(self.spec)
        return workspace

    @cached_property
    def skill_files(self) -> SkillFiles | None:
        """For a skill that Nightforge itself sends to a model. An agent with a folder finds them there."""
        if self.adapter or not self.spec.source_path or self.spec.source_path.name != "SKILL.md":
            return None
        files = SkillFiles(self.spec, self.suite if (self.folder / "evals" / "evals.json").exists() else None)
        return files if files.paths else None

    def is_repeatable(self, case: Case) -> bool:
        """Whether a run depends on nothing but what its key holds. The owner's own code may have changed."""
        if self.spec.config.promptfoo_file and reads_other_files(self.spec, case.variables):
            return False
        return not (self.adapter or self.toolbox or case.commands or self.callees.known or self.skill_files)

    def engine(self, file: Path) -> CodeRunner:
        """Where the code of this promptfoo file runs."""
        if (file := file.resolve()) not in self._engines:
            self._engines[file] = CodeRunner(file, self.environment, self.settings.timeout)
        return self._engines[file]

    async def close_engines(self) -> None:
        for engine in self._engines.values():
            await engine.close()

    def new_adapter(self, framework: str) -> Adapter | None:
        kind = adapter_class(framework, shown(self.spec.path))
        return kind(self._host(framework)) if kind else None

    def _host(self, framework: str) -> Host:
        return Host(self.spec, self.project.root, self.environment, self.settings.timeout, framework)

    def target(self, name: str | None = None) -> Target:
        """A model beside the spec as it was read, so that an edit moves neither judge nor proposer."""
        if name not in self._targets:
            self._targets[name] = resolve(self.spec, self.environment, name)
        return self._targets[name]

    def agent_target(self, spec: Spec, name: str | None = None) -> Target:
        """The spec's model, or another in its place, with the options of MODEL_CONFIG."""
        target = self.target(name or spec.model)
        return replace(target, options=spec.options) if self.sent_settings and spec.options.given else target

    def helper_target(self, name: str | None, role: str = "proposer") -> Target:
        """A judge or proposer: by default the agent's model, unless that name is one only the agent's code knows.

        Its effort and limit are those of its entry in `models` and of the command, and never the agent's.
        """
        if not name and self.adapter and not self.adapter.calls_the_model and not self.target().tariff:
            provider = keyed_provider(self.environment) or "anthropic"
            name = f"{provider}:{DEFAULT_MODELS[provider]}"
        target = self.target(name)
        entry = model_entry(self.spec, target.provider, target.name)
        effort = getattr(self.settings, f"{role}_effort", None) or entry.reasoning_effort
        if not (effort or entry.thinking or entry.max_tokens):
            return target
        options = ModelOptions(reasoning_effort=effort, thinking=entry.thinking)
        return replace(target, options=options, max_tokens=entry.max_tokens)

    def tunable_settings(self, spec: Spec) -> list[str]:
        """The keys of MODEL_CONFIG that an edit may set. A model that thinks seldom takes a temperature."""
        target, sent = self.agent_target(spec), SENT_SETTINGS if self.sent_settings is None else self.sent_settings
        takes = target.sdk == "openai" and self.quirks.takes_temperature(target) and not target.thinks
        return [*(name for name in ("temperature", "max_tokens")[not takes :] if name in sent), "default_model"]

    def judges(self, assertion: Assertion) -> list[Target]:
        names = (self.settings.judge or assertion.grader_model or self.suite.grader_model or "").split(",")
        return list(dict.fromkeys(self.helper_target(name.strip() or None, "judge") for name in names))

    def calls_per_run(self, case: Case) -> int:
        judges = [judge for assertion in case.assertions if assertion.judged for judge in self.judges(assertion)]
        return (
            1
            + len(case.turns)
            + len(case.variables.get("_earlier", ()))
            + len(judges if self.settings.judge_each else set(judges))
        )

    def models_for(self, cases: Iterable[Case]) -> set[Target]:
        """The models that these cases make Nightforge call. Refuses any that cannot be called."""
        self.recall.check(self.spec)
        targets = {self.agent_target(self.spec)} if not self.adapter or self.adapter.calls_the_model else set()
        for case in cases:
            judges = [judge for assertion in case.assertions if assertion.judged for judge in self.judges(assertion)]
            targets.update(judges)
            if case.files:
                self._check_files(case, judges)
            if any(assertion.probe and assertion.probe.like for assertion in case.assertions):
                require_embeddings("similar")
        for target in targets:
            target.check(self.environment)
        return targets

    def _check_files(self, case: Case, judges: list[Target]) -> None:
        """Refuse a case whose files would not reach the agent or its judges."""
        where, adapter = f"{shown(self.suite.path)}, case {case.id}", self.adapter
        in_folder = bool(adapter and adapter.works_in_folder)
        if (in_folder and not judges) or not (case if in_folder else case.message_with_files()).attachments:
            return
        require_within_limits(case.attachments, where)
        refusal = f"cannot take images or PDFs, such as {case.attachments[0].name}"
        if adapter and not in_folder and not adapter.takes_attachments:
            remedy = (
                "Use anthropic-sdk, openai-sdk, langchain, http, subprocess, or a python function that takes `files`"
            )
            raise BadInput(f"{where}: this {self.spec.config.framework} agent {refusal}. {remedy}.")
        own = [self.agent_target(self.spec)] if not adapter or (adapter.calls_the_model and not in_folder) else []
        for role, targets in (("model", own), ("judge", judges)):
            if blind := next((target for target in targets if not target.sees), None):
                raise BadInput(f"{where}: the {role} {blind} {refusal}. Choose a {role} that can.")

    def proposing_adapter(self, name: str | None) -> Adapter | None:
        adapter = self.new_adapter(name) if name in BUILT_IN and name else None
        if adapter and not adapter.can_propose:
            raise BadInput(f"--proposer {name} cannot propose. Name a model or a coding agent.")
        return adapter

    def proposes_by_model(self, settings: NightSettings) -> bool:
        return not (self.own_proposer or settings.proposer_command or self.proposing_adapter(settings.proposer))

    def listed_models(self) -> list[str]:
        """The models that the agent may move to, cheapest first."""
        names = [] if self.spec.pinned_model else self.spec.listed_models
        return sorted(names, key=self.price_of) if len(names) > 1 else []

    def price_of(self, name: str | None) -> float:
        tariff = self.target(name).tariff
        return tariff(Usage(1000, 250)) if tariff else float("inf")

    @property
    def is_local(self) -> bool:
        return not self.adapter and self.target().provider == "local"

    @property
    def is_deterministic(self) -> bool:
        """Whether it is known, before any run, to answer alike every time."""
        return self.is_local and not self.spec.model_config.temperature and not self.listed_models()

    def check_suite_for_night(self) -> None:
        if not takes_edits(self.spec.config.framework):
            raise BadInput(f"{shown(self.spec.path)}: a remote agent takes no edits. Score it with: nightforge eval")
        if not self.suite.training:
            raise BadInput(f"{shown(self.suite.path)}: every case is held out. Leave some to train on.")

    def check_night(self, settings: NightSettings) -> None:
        self.check_suite_for_night()
        targets = self.models_for((*self.suite.training, *self.suite.held_out))
        if not self.adapter or self.adapter.calls_the_model:
            targets.update(self.agent_target(self.spec, name) for name in self.listed_models())
        if self.proposes_by_model(settings):
            targets.add(self.helper_target(settings.proposer))
        elif settings.proposer_effort:
            raise BadInput("--proposer-effort is for a model, and this proposer is a program. Leave it out.")
        for target in targets:
            target.check(self.environment)
        if settings.max_calls is None:
            self.require_prices(targets, "or cap the night with --max-calls")

    def require_prices(self, targets: Iterable[Target], otherwise: str) -> None:
        self.needs_costs = True
        if unpriced := next((target for target in targets if not target.tariff), None):
            raise BadInput(
                f"The price of {unpriced} is not known, so no budget can hold. In the front matter of "
                f'{shown(self.spec.path)}, give dollars per million tokens (0 if it is free): models: {{"{unpriced}": '
                f"{{price: {{input: 1, output: 5}}}}}}, {otherwise}."
            )

    @property
    def warnings(self) -> list[str]:
        withheld = [
            f"{shown(path)} holds the evals' answers, so runs do not get it." for path in self.workspace.withheld
        ]
        others = *self.recall.warnings(), *self.callees.warnings(), *self._model_warnings()
        if self.skill_files and not self.takes_tools:
            others += ("This model takes no tools, so it cannot read the skill's other files.",)
        if isinstance(self.settings, NightSettings) and self.settings.half_price:
            others += tuple(half_price_notes(self, self.settings))
        return [*self.spec.warnings, *(self.adapter.warnings if self.adapter else ()), *withheld, *others]

    def _model_warnings(self) -> list[str]:
        """A model that cannot be resolved, or a suite that cannot be read, is reported where it is needed."""
        agent, others = None, list[Target]()
        with suppress(BadInput):
            agent = self.agent_target(self.spec)
            others += map(self.target, self.spec.listed_models)
            if proposer := getattr(self.settings, "proposer", None):
                others.append(self.helper_target(proposer))
            for case in () if self.served else (*self.suite.training, *self.suite.held_out):
                others += (
                    judge for assertion in case.assertions if assertion.judged for judge in self.judges(assertion)
                )
        return list(model_warnings(self.spec, self.sent_settings, agent, others, self.quirks))
