"""From a promptfoo prompt and a case's variables to what the model is sent."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nightforge.adapters.process import run_process
from nightforge.adapters.promptfoo.engine import CodeFailed, CodeRunner
from nightforge.adapters.providers.target import Target
from nightforge.agent import Output, Task
from nightforge.attachments import from_file
from nightforge.errors import AgentFailed, BadInput
from nightforge.files import read_text, shown
from nightforge.importers.documents import YAML, parse_yaml
from nightforge.models import Message
from nightforge.spec import layout
from nightforge.spec.data_strings import DataString
from nightforge.spec.document import Spec
from nightforge.spec.promptfoo_templates import (
    CODE,
    FILE,
    IMAGES,
    NO_INPUT,
    NumberedText,
    as_text,
    is_template,
    map_texts,
    named_file,
    parsed,
)
from nightforge.spec.source import SYSTEM_ROLES

Send = Callable[[Task, str], Awaitable[Output]]
"""Answers a rendered prompt. The task has the variables, and any text of the spec that the prompt did not use."""
_UNCLOSED = re.compile(r"\{%[^%\n]*$|\{\{[^}\n]*$|\{#[^#\n]*$", re.MULTILINE)
_FIRST_NAME = re.compile(r"\{\{-?\s*([A-Za-z_]\w*)")


async def converse(engine: CodeRunner, task: Task, send: Send) -> Output:
    """Answers the case, after the earlier tests whose outputs it uses. Checks get the prompt in the metadata."""
    own, request = dict(task.context), task.conversation[-1].text
    if (name := task.spec.config.promptfoo_input) and name not in own:
        own[name] = request
    elif not name and request != NO_INPUT and not any(as_text(value) in request for value in own.values()):
        raise BadInput(
            f"{shown(task.spec.path)}: it is not clear which of the prompt's variables a request fills. "
            "Name one as promptfoo_input."
        )
    history: list[dict[str, Any]] = []
    stored: dict[str, Any] = {}
    outputs: list[Output] = []
    tests: list[dict[str, Any]] = [*own.pop("_earlier", ()), {"vars": own}]
    for test in tests:
        renderer = _Renderer(engine, task, test["vars"] | stored)
        prompt = await renderer.prompt(history)
        outputs.append(await send(renderer.rest_of_task(), prompt))
        answer = parsed(outputs[-1].text) if outputs[-1].metadata.get("structured") else outputs[-1].text
        chat = parsed(prompt)
        last = chat[-1] if isinstance(chat, list) and chat and isinstance(chat[-1], dict) else {}
        history.append({"prompt": chat, "input": last.get("content") or chat, "output": answer})
        if "store_as" in test:
            for code in test.get("transform", ()):
                answer = await engine.transform(code, answer, {"vars": renderer.variables, "prompt": prompt})
            stored[test["store_as"]] = answer
    costs = [output.cost_usd for output in outputs]
    changed = {name: value for name, value in renderer.variables.items() if value != task.context.get(name)}
    metadata = {**outputs[-1].metadata, "prompt": prompt, "vars": changed}
    return replace(outputs[-1], cost_usd=None if None in costs else sum(filter(None, costs)), metadata=metadata)


def reads_other_files(spec: Spec, variables: Mapping[str, Any]) -> bool:
    """Whether a rendered prompt may depend on code, on the environment, or on a file that is not the spec's."""
    path = named_file(spec.config.promptfoo_prompt or "", spec.path.parent)[0]
    if path not in spec.files or path.suffix.lower() in CODE:
        return True
    return bool(re.search(r"file://|\benv\.|\{%|_transform|_earlier", spec.files[path] + as_text(dict(variables))))


def with_messages(task: Task, prompt: str, target: Target) -> Task:
    """The task with the prompt's messages. Only OpenAI's format has system messages after the first."""
    chat = parse_yaml(prompt, "the prompt") if prompt.strip().startswith("- role:") else parsed(prompt)
    if not (isinstance(chat, list) and chat and all(isinstance(one, dict) and "role" in one for one in chat)):
        if chat is prompt and re.fullmatch(r'\s*\[\s*\{\s*"(role|content)".*\]\s*', prompt, re.DOTALL):
            raise AgentFailed("the prompt is not valid JSON once its variables are filled in. Pass them through `dump`")
        chat = _by_lines(prompt) if target.provider == "anthropic" else [{"role": "user", "content": prompt}]
    system, messages, one_system = [task.system], [], target.sdk != "openai"
    for place, written in enumerate(chat):
        role, content = written["role"], written.get("content")
        is_plain = isinstance(content, str) and written.keys() == {"role", "content"}
        if role in SYSTEM_ROLES and len(chat) > 1 and (one_system or (is_plain and role == "system" and not place)):
            system.append(_text_of(content))
        elif is_plain and role in ("user", "assistant"):
            messages.append(Message(role, content))
        else:
            messages.append(Message("user", as_text(content), written=written))
    if not messages:
        raise AgentFailed("the prompt has only system messages")
    conversation = (*messages[:-1], *task.conversation[:-1], messages[-1])
    return replace(task, system="\n\n".join(filter(None, system)), conversation=conversation)


def _by_lines(prompt: str) -> list[dict[str, str]]:
    """For Anthropic, promptfoo trims each line, drops the empty ones, and starts a message at a role and a colon."""
    system: list[str] = []
    turns: list[tuple[str, list[str]]] = []
    for line in filter(None, map(str.strip, prompt.split("\n"))):
        role, colon, said = line.partition(":")
        if colon and role == "system":
            system = [said.strip()]
        elif colon and role in ("user", "assistant"):
            turns.append((role, [said.strip()]))
        elif turns:
            turns[-1][1].append(line)
        else:
            turns.append(("user", [line]))
    messages = [("system", system)] * bool(system) + (turns or [("user", [])])
    return [{"role": role, "content": "\n".join(lines)} for role, lines in messages]


def _text_of(content: Any) -> str:
    return "\n".join(part.get("text", "") for part in content) if isinstance(content, list) else as_text(content)


class _Renderer:
    """Renders one prompt, reading each of the spec's own files as the edit under test has it."""

    def __init__(self, engine: CodeRunner, task: Task, variables: dict[str, Any]) -> None:
        self._engine, self._task, self._spec, self.variables = engine, task, task.spec, variables
        self._uses_spec = False

    async def prompt(self, history: list[dict[str, Any]]) -> str:
        engine, written = self._engine, self._spec.config.promptfoo_prompt
        path, name = named_file(written, self._spec.path.parent) if written else (engine.file, "")
        is_function = path.suffix.lower() in CODE
        template = "{{prompt}}" if not written else self._read(path) if is_function else self._template(path, name)
        prefix, suffix = (self.variables.pop(key, "") for key in ("_prefix", "_suffix"))
        template = template if is_function else prefix + template + suffix
        await self._load_variables(template)
        variables = self.variables | ({"_conversation": history} if "_conversation" in template else {})
        if is_function:
            template = await self._made_by(path, name, template, variables)
        if isinstance(document := parsed(template), list | dict):
            with suppress(CodeFailed):  # a tag may span several of its texts
                return json.dumps(await engine.render_all(document, variables), indent=2, ensure_ascii=False)
        for key, value in variables.items():
            if isinstance(value, str) and is_template(value) and {*_FIRST_NAME.findall(value)} <= {"env", *variables}:
                variables[key] = await self._render(value, self.variables)
        return await self._render(template, variables)

    def rest_of_task(self) -> Task:
        task, spec = replace(self._task, context=self.variables), self._spec
        own = "\n\n".join(filter(None, (spec.sections[name] for name in layout.PROSE if name in spec.spans)))
        return replace(task, system=own, examples=()) if self._uses_spec else task

    async def _render(self, template: str, variables: dict[str, Any]) -> str:
        """promptfoo sends a text with an unclosed tag as it stands."""
        unclosed = _UNCLOSED.search(template) and not re.search(r"\{%\s*endraw", template)
        return template if unclosed else await self._engine.render(template, variables)

    def _read(self, path: Path) -> str:
        self._uses_spec |= path in self._spec.files
        return (self._spec.files[path] if path in self._spec.files else read_text(path)).removeprefix("\ufeff")

    def _template(self, path: Path, name: str) -> str:
        suffix, text = path.suffix.lower(), self._read(path)
        try:
            if name and not name.startswith("#"):
                return DataString(text, name, suffix == ".json").value
            if name or suffix == ".txt":
                return (NumberedText(text, name).value if name else text).replace("\r\n", "\n").strip()
        except ValueError as error:
            raise BadInput(f"{shown(path)}: {error}.") from None
        document: Any = parsed(text) if suffix == ".json" else text
        with suppress(BadInput):
            document = parse_yaml(text, shown(path)) if suffix in YAML else document
        return as_text(map_texts(document, self._included)) if isinstance(document, list | dict) else text

    def _included(self, text: str) -> Any:
        if not text.startswith(FILE):
            return text
        path = named_file(text, self._engine.folder)[0]
        return parse_yaml(self._read(path), shown(path)) if path.suffix in (".json", *YAML) else self._read(path)

    async def _load_variables(self, template: str) -> None:
        if code := self.variables.pop("_transform", None):
            self.variables |= await self._engine.transform(code, self.variables, {"prompt": {}}, "vars")
        for name, value in self.variables.items():
            if isinstance(value, str) and value.startswith(FILE):
                value = await self._from_file(name, value, template)
            self.variables[name] = value.removesuffix("\n") if isinstance(value, str) else value
        for name in [*self.variables] * 5:  # as deep as promptfoo follows a variable inside another
            value = self.variables[name]
            found = re.search(r"\{\{\s*(\w+)\s*\}\}", value) if isinstance(value, str) else None
            if found and found[1] in self.variables:
                self.variables[name] = value.replace(found[0], as_text(self.variables[found[1]]), 1)

    async def _from_file(self, name: str, reference: str, template: str) -> str:
        path = named_file(reference, self._engine.folder)[0]
        if path.suffix.lower() in CODE:
            result = await self._engine.call(reference, "get_var", name, template, self.variables)
            if not isinstance(result, dict) or not isinstance(result.get("output"), str):
                raise CodeFailed(f"{shown(path)} gave no `output` for the variable {name}: {as_text(result)[:200]}")
            return str(result["output"].strip() if path.suffix == ".py" else result["output"])
        image = from_file(path.name, path) if path.suffix.lower() in IMAGES else None
        return image.data_url() if image else self._read(path).strip()

    async def _made_by(self, path: Path, name: str, code: str, variables: dict[str, Any]) -> str:
        engine, context = self._engine, {"vars": variables, "provider": {"id": self._spec.model or ""}, "config": {}}
        if path.suffix == ".py" and not name:
            argv = [engine.python, "-B", str(path), as_text(context)]
            finished = await run_process(argv, "", engine.timeout, engine.folder, engine.env)
            if finished.status:
                raise CodeFailed(f"{shown(path)} {finished.complaint}")
            made = finished.stdout.removesuffix("\n")
        else:
            made = await engine.call(f"{path}:{name}" if name else str(path), "", context, text=code)
        if isinstance(made, dict) and "prompt" in made:
            if made.get("config"):
                raise BadInput(f"{shown(path)} returns a `config`. Move those settings to [{layout.MODEL_CONFIG}].")
            made = made["prompt"]
        return as_text(map_texts(made, self._with_source))

    def _with_source(self, text: str) -> str:
        """A function reads the spec's `source` from the disk, where the edit under test is not."""
        path, edited = self._spec.source_path, self._spec.source_text
        if not path or edited is None or (saved := read_text(path).strip()) not in text:
            return text
        self._uses_spec = True
        return text.replace(saved, edited.strip())
