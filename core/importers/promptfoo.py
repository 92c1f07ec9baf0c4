"""A promptfoo config or file of tests as an agent: one of its prompts, one of its providers, and its tests."""

import re
import shlex
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from nightforge.environment import Environment
from nightforge.errors import BadInput
from nightforge.files import read_text
from nightforge.importers.draft import Choices, Draft, Entry, Prompt, keyed
from nightforge.importers.promptfoo_cases import Cases, Setting
from nightforge.importers.promptfoo_prompts import Template, in_files, read_templates
from nightforge.importers.promptfoo_providers import MODEL_SETTINGS, ConfigProvider, providers_in, read_providers
from nightforge.importers.promptfoo_tests import Placed, Reader
from nightforge.importers.tables import Table
from nightforge.spec.promptfoo_templates import FILE, as_text, named_file, names_in


def read_tests(tests: Table | list[Any], path: Path, choices: Choices, draft: Draft) -> None:
    """Tests that come without a config."""
    reader = Reader(draft, choices, path.parent, {})
    placed = reader.table(tests) if isinstance(tests, Table) else reader.tests(tests)
    _Project({}, path, choices, draft, reader).read(placed)


def read_config(document: Entry, path: Path, choices: Choices, draft: Draft) -> None:
    config, reader = keyed(document), Reader(draft, choices, path.parent, document)
    if config.get("extensions"):
        draft.leave_out("the config's `extensions`: their hooks are not called")
    if "redteam" in config:
        draft.leave_out("the tests that `redteam` would generate: import the file of `promptfoo redteam generate`")
    if "assert" in config:
        draft.note("promptfoo ignores `assert` at the top of a config, and so does Nightforge. Move it to defaultTest.")
    has_tests = config.get("tests") or config.get("scenarios") or "redteam" in config
    placed = chain(reader.tests(config.get("tests") if has_tests else [{}]), reader.scenarios(config.get("scenarios")))
    _Project(document, path, choices, draft, reader).read(placed)


class _Project:
    def __init__(self, document: Entry, path: Path, choices: Choices, draft: Draft, reader: Reader) -> None:
        self._document, self._path, self._choices, self._draft = document, path, choices, draft
        self._defaults = reader.test(keyed(document).get("defaulttest"), "defaultTest")
        own = {name: as_text(value) for name, value in (document.get("env") or {}).items()}
        self._env = Environment.load(path.parent).everything() | {n: v for n, v in own.items() if "{{" not in v}

    def read(self, placed: Placed) -> None:
        draft, folder, tests = self._draft, self._path.parent, list(placed)
        variables = {name for _, test in (("", self._defaults), *tests) for name in test["vars"]}
        providers = read_providers(self._document, self._path, self._env)
        provider = self._provider(providers)
        setting = Setting(folder, self._defaults, self._judge, transform=provider.transform if provider else None)
        given = self._choices.prompt_at
        templates = read_templates(self._document, self._path, draft)
        is_foreign = given and given.name and all(given.path != one.location.path for one in templates)
        takes_prompt = not (self._choices.keeps_prompt or is_foreign)
        template = self._template(templates, variables, provider) if takes_prompt else None
        if provider and provider.kind and not takes_prompt:
            draft.leave_out(f"the provider {provider.name}, since the agent has a prompt of its own")
        elif provider:
            self._take_provider(provider, providers, template)
            setting.names["providers"] = [provider.id, provider.label]
        if template:
            self._take_template(template, setting, variables)
        elif takes_prompt and provider and (provider.kind or "prompt" in variables):
            setting.used = {"prompt"}
        cases = Cases(draft, self._choices, setting)
        for place, test in tests:
            cases.add(place, test)
        name = cases.finish()
        if setting.used is not None:
            draft.front |= {"promptfoo_file": self._path} | ({"promptfoo_input": name} if name else {})
        draft.shared["promptfoo_file"] = self._path

    def _provider(self, providers: list[ConfigProvider]) -> ConfigProvider | None:
        """Without a choice: the first whose key is set, or else the first that can be called."""
        usable = [one for one in providers if one.kind or one.model]
        keyed_ones = (one for one in usable if one.kind or self._has_key(one))
        chosen = _choose(
            providers, self._choices.provider, "--provider", next(chain(keyed_ones, usable), None), self._draft
        )
        for one in providers:
            if one not in usable:
                self._draft.leave_out(f"the provider {one.name}: {_why_unusable(one)}, or set `model` in AGENT.md")
        return chosen if chosen in usable else None

    def _has_key(self, provider: ConfigProvider) -> bool:
        endpoint = provider.endpoint(self._env)
        name = endpoint.get("api_key_env") or f"{(provider.model or '').partition(':')[0].upper()}_API_KEY"
        return bool(self._env.get(name)) or ("base_url" in endpoint and "api_key_env" not in endpoint)

    def _take_provider(
        self, provider: ConfigProvider, providers: list[ConfigProvider], template: Template | None
    ) -> None:
        draft = self._draft
        options = self._defaults["options"]
        shared = {} if provider.kind else {name: options.pop(name) for name in MODEL_SETTINGS if name in options}
        draft.model_config = provider.settings(draft, (template.config if template else {}) | shared)
        if provider.kind:
            draft.front |= {"framework": "promptfoo", "promptfoo_provider": provider.name}
            draft.front |= {"promptfoo_label": template.label} if template and template.label else {}
            draft.note("A night needs the provider's cost: have it return `cost`, or set cost_per_run in AGENT.md.")
            return
        service, _, name = (provider.model or "").partition(":")
        if service in ("openai", "anthropic") and "base_url" not in provider.endpoint(self._env):
            draft.model = service, name
        else:
            framework = {"azure": "azure-openai", "openai": "openai-sdk"}.get(service, "anthropic-sdk")
            draft.front |= {"framework": framework, "model": provider.model}
        if service == "azure" and (address := provider.endpoint(self._env).get("base_url")):
            draft.front["azure_endpoint"] = address
        if service == "azure" and (version := provider.config.get("apiVersion")):
            draft.front["azure_api_version"] = version
        models = dict.fromkeys(self._listed(one) for one in (provider, *providers) if one.model)
        if len(models) > 1:
            draft.compare.append(f"--models {shlex.quote(','.join(models))}")

    def _listed(self, provider: ConfigProvider) -> str:
        """Its model's name, which `models` then leads to its address."""
        if endpoint := provider.endpoint(self._env):
            self._draft.front.setdefault("models", {}).setdefault(provider.model, endpoint)
        return provider.model or ""

    def _judge(self, written: Any) -> str | None:
        if isinstance(written, dict) and written.keys() & {"text", "embedding"}:
            written = written.get("text")
        provider = next(providers_in(written, self._path, self._env), None)
        if provider and not provider.model and "embedding" not in provider.id:
            self._draft.leave_out(f"the grader {provider.name}: {_why_unusable(provider)}, or give --judge")
        return self._listed(provider) if provider and provider.model else None

    def _template(
        self, templates: list[Template], variables: set[str], provider: ConfigProvider | None
    ) -> Template | None:
        """A file from --from is the prompt if it uses the tests' variables, unless the config's prompt includes it."""
        draft, at, folder = self._draft, self._choices.prompt_at, self._path.parent
        given = at.path if at else None
        if given and not any(given in (one.location.path, *one.included(folder)) for one in templates):
            own = list(in_files(str(given), folder))
            if given not in self._variable_files and names_in(own[0].text) & variables:
                templates = own
        fitting = [one for one in templates if at == one.location]
        fitting += [one for one in templates if given in (one.location.path, *one.included(folder))]
        allowed = [one for one in templates if provider and one.label in (provider.prompts or ())]
        chosen = _choose(
            templates, self._choices.prompt, "--prompt", next(iter(fitting or allowed or templates), None), draft
        )
        if len(templates) > 1 and chosen:
            places = dict.fromkeys(str(one.location) for one in (chosen, *templates))
            draft.compare.append(f"--prompts {shlex.quote(','.join(places))}")
        return chosen

    @property
    def _variable_files(self) -> list[Path]:
        """The files that `defaultTest` gives as variables."""
        written = map(str, self._defaults["vars"].values())
        return [named_file(text, self._path.parent)[0] for text in written if text.startswith(FILE)]

    def _take_template(self, template: Template, setting: Setting, variables: set[str]) -> None:
        draft, given, folder = self._draft, self._choices.prompt_at, self._path.parent
        tuned = given if given and (given.name or given.path != template.location.path) else template.tuned(folder)
        known = template.location.path, *template.included(folder), *self._variable_files
        if given and given.path not in known and not template.is_function:
            draft.note(f"{given} is sent as a system prompt, before the config's prompt. promptfoo does not send it.")
        text = "\n".join([template.text, *map(read_text, template.included(folder))])
        setting.used = {*re.findall(r"\w+", text)} if template.is_function else names_in(text)
        setting.names["prompts"] = [template.label, template.text, template.location.written(folder)]
        setting.tuned = given.path if given else None
        draft.front["promptfoo_prompt"] = template.location
        if tuned and tuned.name:
            draft.part = tuned
        elif tuned:
            draft.prompt = Prompt(tuned.path, read_text(tuned.path))
        else:
            draft.note(
                f"No text of {template.location} can be edited in place, so edits land in AGENT.md, as a system "
                "prompt. If the function reads its text from a file, give that file to --from."
            )
        if variables and not variables & setting.used and not template.is_function:
            draft.note("The prompt has no {{name}} of the tests' variables, so it is the same in every case.")
        for name in [] if template.is_function else sorted({*re.findall(r"\{\{\s*(\w+)\s*\}\}", text)} - variables):
            if text.count(name) == len(re.findall(rf"\{{\{{\s*{name}\s*\}}\}}", text)):
                draft.note(f"No test gives {{{{{name}}}}}, so it is empty unless code sets it, as in promptfoo.")


def _why_unusable(provider: ConfigProvider) -> str:
    return "set its variable and import again" if "{{" in provider.id else "Nightforge cannot call it. Name another"


def _choose[T: (Template, ConfigProvider)](
    options: Sequence[T], wanted: str | None, option: str, usual: T | None, draft: Draft
) -> T | None:
    """By number or by name. Several options are shown, with the one taken."""
    listing = "; ".join(f"{number}. {one.name}" for number, one in enumerate(options, 1))
    named = (one for number, one in enumerate(options, 1) if wanted in (str(number), one.name))
    chosen = next(named, None) if wanted else usual
    if wanted and not chosen:
        raise BadInput(f"{draft.where} has no {option[2:]} {wanted!r}. Give {option} one of: {listing or 'none'}")
    if len(options) > 1 and chosen:
        draft.note(
            f"Of the {option[2:]}s, number {options.index(chosen) + 1} is taken; {option} picks another: {listing}"
        )
    return chosen
