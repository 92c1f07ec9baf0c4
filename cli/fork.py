"""A new agent that starts from another's committed spec, evals and references."""

import json
import os
import shutil
from pathlib import Path

from nightforge.cli.scaffold import NewAgent, id_for, require_free
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.spec import layout
from nightforge.spec.data_strings import DataString
from nightforge.spec.document import Spec
from nightforge.spec.parts import Location
from nightforge.spec.promptfoo_templates import CODE, named_file
from nightforge.stores.project import agent_folders, id_of, locate
from nightforge.stores.repo import Repo

_LEFT_BEHIND = ("evals/eval-log.md", "evals/suggested.json")


def fork(agent: str | None, folder: Path) -> NewAgent:
    """Episodes stay with the parent. What its nights tried is recalled through the lineage."""
    parent, project, parent_id = locate(agent)
    repo, spec, folder = Repo(project), Spec.load(parent), folder.resolve()
    made = NewAgent(id_for(folder), folder, spec.model or "")
    repo.name(folder)
    repo.require_committed(spec.files)
    if made.agent_id in map(id_of, agent_folders(project.root)):
        raise BadInput(f"An agent with the id {made.agent_id} exists already. Choose another folder name.")
    inner = [other for other in agent_folders(parent) if other != parent]
    tracked = (project.root / name for name in repo.run("ls-files", "-z", "--", str(parent)).split("\0") if name)
    copies = {
        folder / path.relative_to(parent): path
        for path in tracked
        if path != spec.path
        and path.is_file()
        and path.relative_to(parent).as_posix() not in _LEFT_BEHIND
        and not any(map(path.is_relative_to, inner))
    }
    lineage = [*spec.config.lineage, f"{parent_id}@{repo.run('rev-parse', '--short=12', 'HEAD').strip()}"]
    front = {"agent_id": f'"{made.agent_id}"', "lineage": json.dumps(lineage), "loop_iterations": "0"}
    if source := spec.source_path:  # the fork's edits must not land in the parent's file
        made.source = folder / (source.relative_to(parent) if source.is_relative_to(parent) else source.name)
        front["source"] = json.dumps(Path(os.path.relpath(made.source, folder)).as_posix())
        copies[made.source] = source
    text = _with_own_parts(spec, spec.with_front_matter(front), folder, project.root, copies)
    if spec.config.promptfoo_file:
        text = _with_own_template(spec, text, folder, copies)
    if Spec(folder / "AGENT.md", text, read=lambda path: spec.files[copies[path]]).config.lineage != tuple(lineage):
        raise BadInput(f"{shown(spec.path)}: write `lineage` on one line of the front matter.")
    require_free([folder / "AGENT.md", *copies])
    branch = repo.require_branch()
    for copy, origin in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(origin, copy)
    with repo.writing():
        head, new = repo.run("rev-parse", "HEAD").strip(), {folder / "AGENT.md": text}
        repo.land(branch, repo.build([head], new, f"Fork {made.agent_id} from {parent_id}\n", copies), head, new)
        repo.run("update-index", "-z", "--add", "--stdin", stdin="".join(f"{repo.name(copy)}\0" for copy in copies))
    untracked = repo.run("ls-files", "-oz", "--", str(parent / "references")).split("\0")
    made.notes += [f"Left out, since git does not track it: {name}" for name in untracked[:-1][:20]]
    made.notes.append(f"Its lineage: {', '.join(lineage)}.")
    return made


def _with_own_template(spec: Spec, text: str, folder: Path, copies: dict[Path, Path]) -> str:
    """The fork's AGENT.md, with its promptfoo prompt in the copy that it edits."""
    written, parent = spec.config.promptfoo_prompt or "", spec.path.parent
    path, name = named_file(written, parent)
    if folder.parent != parent.parent or {*spec.files} != {spec.path, path} or path.suffix in CODE:
        raise BadInput(
            "A promptfoo agent can be forked only into a folder beside its own, and only if its prompt is one "
            "template. Try the variant on a git branch."
        )
    copy = next(copy for copy, origin in copies.items() if origin == path)
    front = layout.front_matter(text)[0] or layout.Span(0, 0)
    place = DataString(front.of(text), "promptfoo_prompt", is_json=False)
    return front.swap(text, place.write(Location(copy, name).written(folder)))


def _with_own_parts(spec: Spec, text: str, folder: Path, root: Path, copies: dict[Path, Path]) -> str:
    """The fork's AGENT.md, with its parts in files of its own. Those are added to `copies`."""
    parent = spec.path.parent
    settings = spec.front_matter | spec.yaml[layout.FRAMEWORK_CONFIG]
    runs_parent = f"{parent.relative_to(root).as_posix()}/" in str(settings)
    for name, part in spec.placed.items():
        path = part.location.path
        beside = path.is_relative_to(parent)
        if spec.config.framework in ("python", "subprocess", "langgraph") and (runs_parent or not beside):
            raise BadInput(
                f"The app reads {shown(path)} where it is, so a fork's copy of it would not be used. Try the variant "
                "on a git branch, or keep the app in the agent's folder and name its files from there."
            )
        copies[copy := folder / path.relative_to(parent if beside else root)] = path
        if (written := Location(copy, part.location.name).written(folder)) != spec.config.parts[name]:
            front = layout.front_matter(text)[0] or layout.Span(0, 0)
            try:
                text = front.swap(text, DataString(front.of(text), f"parts.{name}", is_json=False).write(written))
            except ValueError:
                raise BadInput(f"{shown(spec.path)}: write `parts` in the front matter, to fork it.") from None
    return text
