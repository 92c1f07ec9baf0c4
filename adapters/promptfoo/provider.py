"""An agent that is one of a promptfoo config's own providers: a file of code, a command, an HTTP address or `echo`."""

import json
import re
import shlex
from typing import Any

import httpx

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.process import run_process
from nightforge.adapters.promptfoo.engine import CodeFailed, CodeRunner
from nightforge.adapters.promptfoo.prompts import converse
from nightforge.agent import Output, Task
from nightforge.environment import scrub
from nightforge.errors import AgentFailed, BadInput, CallFailed, Transient
from nightforge.files import shown
from nightforge.importers.promptfoo_providers import read_providers
from nightforge.spec.config import Strict
from nightforge.spec.promptfoo_templates import FILE, as_text, map_texts, parsed
from nightforge.text import one_line


class _Settings(Strict):
    promptfoo_file: str
    promptfoo_provider: str


class PromptfooProvider(Adapter):
    """Reads the provider from the config at each start, so that its headers and keys are never copied."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        settings = host.spec.settings(_Settings)
        self._engine = engine = CodeRunner(
            (host.folder / settings.promptfoo_file).resolve(), host.environment, host.timeout
        )
        own = {one.name: one for one in read_providers(engine.config, engine.file, engine.env) if one.kind}
        if settings.promptfoo_provider not in own:
            raise BadInput(
                f"{shown(host.spec.path)}: {shown(engine.file)} has no provider {settings.promptfoo_provider!r} that "
                f"is code or an address. Set promptfoo_provider to one of: {', '.join(own)}"
            )
        self._provider = own[settings.promptfoo_provider]

    async def run(self, task: Task) -> Output:
        return await converse(self._engine, task, self._send)

    async def close(self) -> None:
        await self._engine.close()

    async def _send(self, task: Task, prompt: str) -> Output:
        prompt = "\n\n".join(filter(None, [task.system, prompt]))
        try:
            response = await self._response(prompt, dict(task.context))
        except CodeFailed as error:
            response = {"error": str(error)}
        if not isinstance(response, dict) or response.get("error") or response.get("output") is None:
            problem = response.get("error") if isinstance(response, dict) else None
            raise CallFailed(one_line(scrub(f"the provider {self._provider.name}: {problem or 'it gave no output'}")))
        output, cost = response["output"], response.get("cost")
        metadata = {"structured": not isinstance(output, str), "provider": response.get("metadata") or {}}
        return Output(as_text(output), cost_usd=cost if isinstance(cost, int | float) else None, metadata=metadata)

    async def _response(self, prompt: str, variables: dict[str, Any]) -> Any:
        provider, engine = self._provider, self._engine
        if provider.kind == "echo":
            return {"output": prompt, "cost": 0}
        if provider.kind == "http":
            return await self._post(variables | {"prompt": prompt})
        options = {
            "id": provider.id,
            "label": provider.label,
            "config": provider.config | {"basePath": str(engine.folder)},
        }
        label = self.host.spec.config.promptfoo_label
        context = {"vars": variables, "prompt": {"raw": prompt, "label": label or prompt}, "test": {"vars": variables}}
        if provider.kind == "code":
            return await engine.call(provider.id.removeprefix("python:"), "call_api", prompt, options, context)
        argv = [*shlex.split(provider.id.removeprefix("exec:")), prompt, as_text(options), as_text(context)]
        finished = await run_process(argv, "", engine.timeout, engine.folder, engine.env)
        return {"error": finished.complaint} if finished.status else {"output": finished.stdout.strip()}

    async def _post(self, variables: dict[str, Any]) -> Any:
        config, engine = self._provider.config, self._engine
        written = {name: config.get(name) for name in ("headers", "queryParams", "body")}
        request = await engine.render_all(written | {"url": config.get("url") or self._provider.id}, variables)
        headers = {name.lower(): as_text(value) for name, value in (request["headers"] or {}).items()}
        if isinstance(body := request["body"], dict | list):
            headers.setdefault("content-type", "application/json")
            body = json.dumps(map_texts(body, lambda text: parsed(text) if text.strip()[:1] in ("{", "[") else text))
        method = config.get("method") or ("GET" if body is None else "POST")
        try:
            async with httpx.AsyncClient(timeout=engine.timeout) as client:
                reply = await client.request(
                    method, request["url"], params=request["queryParams"], headers=headers, content=body
                )
        except httpx.TransportError as error:
            raise Transient(scrub(f"the provider {self._provider.name} cannot be reached: {error!r}")) from None
        if reply.is_error:
            failure = Transient if reply.status_code == 429 or reply.is_server_error else AgentFailed
            raise failure(one_line(scrub(f"the provider answered {reply.status_code}: {reply.text}"), 300))
        text = reply.text
        data = None if (data := parsed(text)) is text else data
        if not (code := config.get("transformResponse") or config.get("responseParser")):
            return {"output": text if data is None else data}
        context = {"response": {"status": reply.status_code, "headers": dict(reply.headers)}}
        if code.startswith(FILE):
            made = await engine.call(code, "", data, text, context)
        else:
            expression = f"return ({re.sub(r'[;\s]+$', '', code)}\n)"
            made = await engine.javascript(expression, {"json": data, "text": text, "context": context})
        return made if isinstance(made, dict) and made.keys() & {"output", "error"} else {"output": made}
