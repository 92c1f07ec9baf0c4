"""New agents, made from the packaged examples."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from nightforge.adapters.target import DEFAULT_MODELS, resolve
from nightforge.environment import Environment
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.spec import layout
from nightforge.spec.config import PROVIDERS
from nightforge.spec.document import Spec
from nightforge.stores.project import Project
from nightforge.stores.repo import Repo

SPEC, SUITE = "AGENT.md", "evals/evals.json"


@dataclass(frozen=True)
class Made:
    agent_id: str
    folder: Path
    model: str
    notes: list[str]


def scaffold(folder: Path) -> Made:
    """The support example under the folder's name, on the provider whose key is set."""
    folder = folder.resolve()
    root = _root_for(folder)
    environment = Environment.load(root)
    keyed = [name for name in DEFAULT_MODELS if environment.get(f"{name.upper()}_API_KEY")]
    provider = keyed[0] if keyed else "anthropic"
    agent_id = re.sub(r"[^\w-]+", "-", folder.name).strip("-")[:100] or "agent"
    framework = next(name for name, its in PROVIDERS.items() if its == provider)
    spec = _example("support", SPEC)
    for key, value in {"agent_id": f'"{agent_id}"', "framework": framework, "model": DEFAULT_MODELS[provider]}.items():
        spec = layout.set_key(spec, key, value, "\n")
    _commit(root, {folder / SPEC: spec, folder / SUITE: _example("support", SUITE)}, f"Add the agent {agent_id}")
    notes = [f"Replace the example's prompt in {SPEC} and its cases in {SUITE} with your own, and commit them."]
    if not keyed:
        notes.append("No key was found. Set ANTHROPIC_API_KEY in the environment or in .env.")
    return Made(agent_id, folder, DEFAULT_MODELS[provider], notes)


def scaffold_demo(root: Path) -> Path:
    """The demo's agent in a repository of its own. An earlier demo's folder is used as it is."""
    root = root.resolve()
    folder = root / "agents" / "demo"
    if (folder / SPEC).exists() and (root / ".git").exists():
        return folder
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise BadInput(f"{shown(root)} exists and is not an earlier demo. Move it, or run the demo in another folder.")
    environment = Environment.load(root)
    resolve(Spec(folder / SPEC, _example("demo", SPEC)), environment).check(environment)
    _commit(root, {folder / name: _example("demo", name) for name in (SPEC, SUITE)}, "Add the demo agent")
    return folder


def _example(agent: str, name: str) -> str:
    return (files("nightforge.agents") / agent / name).read_text("utf-8")


def _root_for(folder: Path) -> Path:
    """The repository around the folder. A new one starts in the working folder, unless that is a home or elsewhere."""
    root, here = Project.around(folder).root, Path.cwd()
    if (root / ".git").exists():
        return root
    return here if folder.is_relative_to(here) and not Path.home().is_relative_to(here) else folder


def _commit(root: Path, new: Mapping[Path, str], subject: str) -> None:
    for path in new:
        if path.exists() or any(above.is_file() for above in path.parents):
            raise BadInput(f"{shown(path)} exists already, or a file is in its way. Choose another folder.")
    root.mkdir(parents=True, exist_ok=True)
    if (root / ".git").exists():
        repo = Repo(Project(root))
    else:
        repo = Repo.start(root)
        new = new if (root / ".gitignore").exists() else {**new, root / ".gitignore": ".env\n"}
    branch = repo.require_branch()
    with repo.writing():
        head = repo.tip("HEAD")
        repo.land(branch, repo.build([head] if head else [], new, f"{subject}\n"), head, new)
