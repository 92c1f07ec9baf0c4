"""Any coding CLI that has a profile."""

import json
import re
import shutil
from pathlib import Path
from string import Template
from typing import Any

from pydantic import Field

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.coding import session
from nightforge.adapters.coding.profiles import PROFILES, PROVIDERS
from nightforge.adapters.coding.transcripts import Transcript
from nightforge.adapters.frameworks.common import served
from nightforge.adapters.process import ProcessResult, run_process
from nightforge.adapters.providers import faults
from nightforge.adapters.providers.target import Target
from nightforge.agent import Output, Task
from nightforge.environment import scrub
from nightforge.errors import BadInput, CallFailed, NightforgeError, Transient
from nightforge.spec.config import Endpoint
from nightforge.spec.document import Spec
from nightforge.text import one_line


class _Settings(session.CodingSettings):
    coding_budget_usd: float = Field(5.0, gt=0)


def installed() -> dict[str, str | None]:
    """Where each CLI is on the PATH. Nothing is run."""
    return {name: shutil.which(profile.program) for name, profile in PROFILES.items()}


class CodingCli(Adapter):
    """Runs a coding CLI once for each task, as its profile describes."""

    model_settings = ()
    works_in_folder = finds_references = can_propose = True

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._profile, self._settings = PROFILES[host.framework], host.spec.settings(_Settings)
        if not (program := shutil.which(self._profile.program)):
            raise BadInput(f"{self._profile.program} is not on the PATH. Install it: {self._profile.install}")
        self._program = str(Path(program).absolute())
        self._credentials(self._target(host.spec))

    async def run(self, task: Task) -> Output:
        profile, target = self._profile, self._target(task.spec)
        provider = PROVIDERS[target.provider]
        url = (target.base_url or provider.url).rstrip("/")
        with session.own_home(self.host, self._settings) as (home, env):
            values: dict[str, Any] = {"home": str(home), "provider": target.provider, "model": target.name, "url": url}
            values["versioned_url"] = f"{url}/v1" if target.provider == "anthropic" else url
            values["budget"] = str(self._settings.coding_budget_usd)
            values |= profile.scopes[self._settings.scope(task)]
            as_json = {name: json.dumps(value) for name, value in values.items()}
            plain = as_json | {name: value for name, value in values.items() if isinstance(value, str)}
            files = {name: Template(text).substitute(as_json) for name, text in profile.files.items()}
            files[profile.instructions] = session.instructions(task, session.finds_source(task, profile.finds))
            for name, text in files.items():
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).write_text(text, encoding="utf-8")
            env |= {name: Template(text).substitute(plain) for name, text in profile.env.items()}
            env |= self._credentials(target) | ({provider.url_name: url} if target.base_url else {})
            argv = [self._program, *(Template(word).substitute(plain) for word in profile.arguments.split())]
            if profile.prepare:
                await run_process(profile.prepare, "", self.host.timeout, task.folder, env)
            timeout = self._settings.coding_timeout_seconds or self.host.timeout
            done = await run_process(argv, session.prompt(task), timeout, task.folder, env)
        try:
            run = profile.read(done.stdout)
        except (LookupError, TypeError, AttributeError) as error:
            raise CallFailed(f"{profile.program} printed something that Nightforge cannot read: {error!r}") from None
        if run.error or run.text is None or done.status:
            raise self._failure(target, run, done)
        # The owner's price wins over the CLI's own sum, which is from its list of prices.
        priced = target.tariff(run.usage) if target.tariff and run.usage else None
        cost = priced if run.cost_usd is None or (target.price and run.usage) else run.cost_usd
        return Output(run.text, tuple(run.calls.values()), cost)

    def _target(self, spec: Spec) -> Target:
        """As the proposer for an agent of another framework, a CLI has its provider's default model."""
        host, wanted, config = self.host, self._profile.provider, self.host.spec.config
        if not wanted:
            return served(host, host.target(spec), ("anthropic", "openai"))
        provider, own = PROVIDERS[wanted], host.framework == config.framework
        name = ((own and spec.model) or provider.model).removeprefix(f"{wanted}:")
        endpoint = config.models.get(f"{wanted}:{name}") or config.models.get(name) or (config if own else Endpoint())
        if endpoint.base_url:  # the provider's key goes to a spec's own address only when the spec asks for it
            return Target(wanted, name, endpoint.base_url, endpoint.api_key_env, endpoint.price)
        key_name = endpoint.api_key_env or provider.key_name
        return Target(wanted, name, host.environment.get(provider.url_name), key_name, endpoint.price)

    def _credentials(self, target: Target) -> dict[str, str]:
        """A run's home is empty, so a login that the owner's own holds is not seen."""
        login = self._profile.login
        if login and target.key_name and not self.host.key(target) and (token := self.host.environment.get(login)):
            return {login: token}
        target.check(self.host.environment)
        return {PROVIDERS[target.provider].key_name: self.host.key(target) or "none"}

    def _failure(self, target: Target, run: Transcript, done: ProcessResult) -> NightforgeError:
        # Codex names the status in its message, and Gemini CLI on stderr.
        named = run.error and re.search(r"\bstatus:? ([45]\d\d)\b", f"{run.error} {done.stderr}")
        if not (status := run.status or (named and int(named[1]))):
            return CallFailed(f"{self._profile.program} gave no answer: {one_line(scrub(run.error)) or done.complaint}")
        error = faults.from_status(str(target), target.key_name or "api_key_env", status, {}, run.error)
        if isinstance(error, Transient):
            error.maybe_billed |= bool(run.calls or run.cost_usd)
        return error
