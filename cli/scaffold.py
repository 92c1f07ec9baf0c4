"""New agents, made from the user's own files or from the packaged examples."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path

from nightforge.adapters.providers.target import DEFAULT_MODELS, keyed_provider, resolve
from nightforge.cli.init_parts import Origins
from nightforge.environment import Environment
from nightforge.errors import BadInput
from nightforge.files import read_text, shown
from nightforge.importers.binding import bind, system_of
from nightforge.importers.documents import MAX_BYTES
from nightforge.importers.draft import Choices, Draft, Prompt
from nightforge.importers.evals import as_suite, read_evals, require_cases, suite_text
from nightforge.importers.kinds import needs_traces
from nightforge.importers.split import held_out_prompts, hold_out
from nightforge.importers.triggers import LONGEST_SPEC
from nightforge.spec import layout
from nightforge.spec.config import PROVIDERS
from nightforge.spec.document import Spec
from nightforge.spec.parts import Location, read_part
from nightforge.spec.promptfoo_templates import CODE
from nightforge.stores.project import Project
from nightforge.stores.repo import Repo
from nightforge.suite import HELD_OUT_FILE, Suite
from nightforge.text import count

SPEC, SUITE = "AGENT.md", "evals/evals.json"


@dataclass
class NewAgent:
    """What `init` created: the agent's folder and model, and a count of its cases."""

    agent_id: str
    folder: Path
    model: str = ""
    source: Path | None = None
    parts: dict[str, str] = field(default_factory=dict)
    """Where each part lives, by its name."""
    cases: int = 0
    held_out: int = 0
    task: str | None = None
    """What a table of right answers was found to hold."""
    objective: str | None = None
    feedback: str | None = None
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        """What `init` prints of it."""
        lines = [f"Committed {self.agent_id} in {shown(self.folder)}/{self.model and f', on the model {self.model}'}."]
        lines += [f"Accepted edits land in {shown(self.source)}."] if self.source else []
        lines += [f"Accepted edits of {name} land in {location}." for name, location in self.parts.items()]
        lines += [f"It has {count(self.cases, 'case')}, {self.held_out} held out."] if self.cases else []
        return lines + self.remarks()

    def remarks(self) -> list[str]:
        return [*self.notes, *(f"Left out: {what}" for what in self.left_out)]


def scaffold(folder: Path, example: str) -> NewAgent:
    """An example under the folder's name. One that needs a key goes on the provider whose key is set."""
    folder = folder.resolve()
    root, made = root_for(folder), NewAgent(id_for(folder), folder)
    made.notes.append(
        f"Replace the example's prompt in {SPEC} and its cases in {SUITE} with your own, and commit them."
    )
    new = _example(example, folder)
    spec = Spec(folder / SPEC, new[folder / SPEC])
    front = {"agent_id": f'"{made.agent_id}"'} if spec.config.framework == "local" else keyed_front_matter(made, root)
    commit_new(root, new | {spec.path: spec.with_front_matter(front)}, f"Add the agent {made.agent_id}")
    _count(made, Suite.load(folder))
    return made


def adopt(
    folder: Path, origins: Origins, evals_file: Path | None, choices: Choices, found: Draft | None = None
) -> NewAgent:
    """An agent from the user's own files. Everything is read and checked before anything is written.

    `found` is for an agent whose cases will be drafted: the prompt and model that its traces show, if any.
    """
    folder = folder.resolve()
    made, new = NewAgent(id_for(folder), folder), dict[Path, str]()
    existing = Spec.load(folder) if (folder / SPEC).is_file() and not origins.locations else None
    if not existing:
        require_free([folder / SPEC])
    in_place = (folder / SUITE).is_file() and not existing
    evals_file = evals_file.resolve() if evals_file else folder / SUITE if in_place else None
    in_place = in_place and evals_file == (folder / SUITE).resolve()
    keeps = bool(existing or origins.function or origins.command or origins.locations[1:])
    choices = replace(choices, prompt_at=next(iter(origins.locations), None), keeps_prompt=keeps)
    draft = read_evals(evals_file, choices) if evals_file else found or Draft("")
    if draft.trigger_frame:
        origins, in_place = _skill_description(origins, existing, draft), False
    if as_promptfoo := "promptfoo_file" in draft.front:
        origins = Origins((draft.part,) if draft.part else () if draft.prompt else origins.locations)
    prompt = (
        Prompt(None, "")
        if as_promptfoo and not (draft.prompt or origins.locations)
        else _prompt(origins, existing, draft)
    )
    root = root_for(folder, next(iter(origins.files), None if found else prompt.path))
    if as_promptfoo and (place := draft.front.get("promptfoo_prompt")) and not _holds(root, place.path):
        origins, prompt = Origins(), _outside_template(place, draft, folder)

    if in_place:
        suite = _own_suite(folder, draft)
        if not suite.held_out and (prompts := held_out_prompts(suite, choices)):
            new[folder / "evals" / HELD_OUT_FILE] = json.dumps(prompts, indent=2, ensure_ascii=False) + "\n"
            suite = suite.holding_out(prompts)
        _describe(made, suite, draft, existing)
    elif evals_file:
        if not as_promptfoo:
            bind(draft, prompt, choices)
        require_cases(draft)
        hold_out(draft, choices)
        _describe(made, as_suite(draft), draft, existing)
        draft.origins = [path for path in draft.origins if path.is_relative_to(root)]
        new[folder / SUITE] = suite_text(draft, folder)
    elif not found:
        again = f"nightforge init {shlex.quote(shown(folder))}"
        draft.note(f"There are no cases yet. Add yours: {again} --evals FILE. --traces FILE or --draft drafts some.")
    if made.cases and not made.held_out:
        draft.note(f'No case is held out, so no gain can be checked on unseen ones. Set "held_out": true in {SUITE}.')

    theirs = [folder / SUITE] if in_place else []
    if existing:
        made.agent_id, made.model, made.source = existing.agent_id, existing.model or "", existing.source_path
    elif origins.are_parts:
        if outside := next((path for path in origins.files if not _holds(root, path)), None):
            raise BadInput(
                f"{shown(outside)} is outside the repository {root}. Give a DIR in the repository of that file."
            )
        theirs += origins.files
        own = Prompt(None, draft.trigger_frame if origins.has_prompt else prompt.text)
        limit = {"max_spec_chars": str(LONGEST_SPEC)} if draft.trigger_frame else {}
        new[folder / SPEC] = _spec_text(made, root, own, draft, origins.front_matter(folder, root, draft) | limit)
        made.parts = {name: str(part.location) for name, part in Spec(folder / SPEC, new[folder / SPEC]).placed.items()}
    else:
        made.source = prompt.path
        if prompt.path and not prompt.path.exists():
            new[prompt.path] = prompt.text
        elif prompt.path and not _holds(root, prompt.path):
            made.source = folder / ("prompt.md" if prompt.path.name == SPEC else prompt.path.name)
            new[made.source] = prompt.text
            draft.note(f"{shown(prompt.path)} is outside the repository, so it was copied. It will not get the edits.")
        elif prompt.path:
            theirs.append(prompt.path)
        new[folder / SPEC] = _spec_text(made, root, prompt, draft)
        Spec(folder / SPEC, new[folder / SPEC], prompt.text if made.source else None)
    made.notes += draft.notes
    agent = shlex.quote(shown(folder))
    made.notes += [f"Compare them: nightforge compare --agent {agent} {options}" for options in draft.compare]
    made.notes += commit_new(root, new, f"Add the {'evals of' if existing else 'agent'} {made.agent_id}", theirs)
    made.left_out = draft.left_out
    return made


def _skill_description(origins: Origins, existing: Spec | None, draft: Draft) -> Origins:
    """What trigger cases tune."""
    skill = origins.files[0] if origins.files else draft.prompt.path if draft.prompt else None
    if existing or not skill or len(origins.files) > 1:
        raise BadInput(f"{draft.where} has trigger cases, which need a new DIR and one skill: give --from SKILL.md.")
    return Origins.read([f"{skill}:description"])


def _prompt(origins: Origins, existing: Spec | None, draft: Draft) -> Prompt:
    if existing:
        return Prompt(existing.source_path, existing.source_text or existing.system)
    if origins.are_parts:
        return origins.prompt(draft.starter)
    prompt = Prompt(origins.files[0], read_text(origins.files[0])) if origins.files else draft.prompt
    if not prompt:
        draft.note(f"No prompt was given, so {SPEC} starts with a plain one. --from takes your own.")
        return Prompt(None, draft.starter)
    if not system_of(prompt).strip():
        raise BadInput(f"{shown(prompt.path) if prompt.path else draft.where}: the prompt is empty. Write one in it.")
    return prompt


def _outside_template(place: Location, draft: Draft, folder: Path) -> Prompt:
    """A promptfoo prompt from outside the repository, which is then rendered from its copy in the agent's folder."""
    tuned = Location(draft.prompt.path) if draft.prompt and draft.prompt.path else draft.part
    if tuned != place or place.path.suffix in CODE:
        raise BadInput(f"{shown(place.path)} is outside the repository. Give a DIR in the repository of that file.")
    text = read_text(place.path)
    path = draft.front["promptfoo_prompt"] = folder / ("prompt.txt" if place.name else place.path.name)
    draft.note(f"{place} is outside the repository, so it was copied. It will not get the edits.")
    return Prompt(path, read_part(place, text).text if place.name else text)


def _own_suite(folder: Path, draft: Draft) -> Suite:
    """The evals.json that already stands where the agent's belongs. It is the user's, so it has to do as it is."""

    def statements(suite: Suite) -> list[list[str]]:
        return [[assertion.text for assertion in case.assertions] for case in (*suite.training, *suite.held_out)]

    remedy = "The file is yours and is not changed: give another DIR to import it there."
    try:
        suite = Suite.load(folder)
    except BadInput as error:
        raise BadInput(f"{error} {remedy}") from None
    if statements(suite) != statements(as_suite(draft)):
        raise BadInput(f"{draft.where} has assertions that need converting. {remedy}")
    draft.note(f"{draft.where} is used as it is.")
    return suite


def _describe(made: NewAgent, suite: Suite, draft: Draft, existing: Spec | None) -> None:
    _count(made, suite)
    made.task, made.objective = draft.task, draft.shared.get("objective")
    if not needs_traces(suite) or (existing and "feedback" in existing.front_matter):
        return
    why = "The assertions state no rule to learn from, so"
    if existing:
        draft.note(f"{why} add `feedback: traces` to the front matter of {SPEC}, to show the proposer training cases.")
    else:
        made.feedback = "traces"
        draft.note(f"{why} {SPEC} has `feedback: traces`: the proposer sees training cases, and never held-out ones.")


def _count(made: NewAgent, suite: Suite) -> None:
    made.cases, made.held_out = len(suite.training) + len(suite.held_out), len(suite.held_out)


def id_for(folder: Path) -> str:
    return re.sub(r"[^\w-]+", "-", folder.name).strip("-")[:100] or "agent"


def keyed_front_matter(made: NewAgent, root: Path, wanted: tuple[str, str] | None = None) -> dict[str, str]:
    """Chooses the model: the wanted one, unless its provider has no key and another has."""
    environment = Environment.load(root)
    keyed = keyed_provider(environment)
    if wanted and keyed and not environment.get(f"{wanted[0].upper()}_API_KEY"):
        made.notes.append(
            f"The config's model {wanted[1]} is not used, because {wanted[0].upper()}_API_KEY is not set."
        )
        wanted = None
    provider, made.model = wanted or (keyed or "anthropic", DEFAULT_MODELS[keyed or "anthropic"])
    if not keyed:
        made.notes.append(f"No key was found. Set {provider.upper()}_API_KEY in the environment or in .env.")
    framework = next(name for name, its in PROVIDERS.items() if its == provider)
    return {"agent_id": f'"{made.agent_id}"', "framework": framework, "model": made.model}


def _spec_text(made: NewAgent, root: Path, prompt: Prompt, draft: Draft, more: Mapping[str, str] = {}) -> str:
    def relative(place: Path | Location) -> str:
        return (Location(place) if isinstance(place, Path) else place).written(made.folder)

    own = "framework" in draft.front
    front = {"agent_id": f'"{made.agent_id}"'} if own else keyed_front_matter(made, root, draft.model)
    made.model = draft.front.get("model", made.model)
    front |= {key: json.dumps(value, ensure_ascii=False, default=relative) for key, value in draft.front.items()}
    front |= more
    if draft.model and draft.model[1] != made.model:
        for key in draft.model_config.keys() - {"temperature", "max_tokens"}:
            del draft.model_config[key]
            draft.leave_out(f"the setting `{key}`, which is for {draft.model[1]}")
    if made.source:
        front["source"] = json.dumps(Path(os.path.relpath(made.source, made.folder)).as_posix(), ensure_ascii=False)
    front |= {"feedback": made.feedback} if made.feedback else {}
    front |= {"version": "1", "current_score": "0", "loop_iterations": "0"}
    sections = {} if made.source or not prompt.text else {layout.SYSTEM_PROMPT: system_of(prompt).strip()}
    if draft.model_config:
        settings = [f"{key}: {json.dumps(value)}" for key, value in draft.model_config.items()]
        lock = "<!-- LOCKED: as in the imported files, which an edit here would not reach -->"
        sections[layout.MODEL_CONFIG] = "\n".join([lock, *settings])
    head = "".join(f"{key}: {value}\n" for key, value in front.items()).replace(": \n", ":\n")
    return f"---\n{head}---\n" + "".join(f"\n## [{n}]\n{text}\n<!-- END_{n} -->\n" for n, text in sections.items())


def scaffold_demo(root: Path) -> Path:
    """The demo's agent in a repository of its own. An earlier demo's folder is used as it is."""
    root = root.resolve()
    folder = root / "agents" / "demo"
    if (folder / SPEC).exists() and (root / ".git").exists():
        return folder
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise BadInput(f"{shown(root)} exists and is not an earlier demo. Move it, or run the demo in another folder.")
    environment, new = Environment.load(root), _example("demo", folder)
    resolve(Spec(folder / SPEC, new[folder / SPEC]), environment).check(environment)
    commit_new(root, new, "Add the demo agent")
    return folder


def _example(name: str, folder: Path) -> dict[Path, str]:
    """An example's files, as they would stand in a folder."""
    home = Path(str(files("nightforge.agents"))) / name
    return {folder / path.relative_to(home): read_text(path) for path in home.rglob("*.*")}


def root_for(folder: Path, source: Path | None = None) -> Path:
    """The repository around the folder. A new one covers the source too if it can, and never starts in a home."""
    root = Project.around(folder).root
    if (root / ".git").exists():
        return root
    places = [Path.cwd(), *([source.parent] if source else [])]
    fit = [place for place in places if folder.is_relative_to(place) and not Path.home().is_relative_to(place)]
    return next((place for place in fit if source and _holds(place, source)), fit[0] if fit else folder)


def _holds(root: Path, file: Path) -> bool:
    """Whether the file would belong to a repository in `root`, and not to one inside it."""
    between = [above for above in file.parents if above != root and above.is_relative_to(root)]
    return file.is_relative_to(root) and not any((above / ".git").exists() for above in between)


def require_free(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path) or any(above.is_file() for above in path.parents):
            raise BadInput(f"{shown(path)} exists already, or a file is in its way. Choose another folder.")


def commit_new(
    root: Path, new: Mapping[Path, str], subject: str, theirs: Sequence[Path] = (), copied: Sequence[Path] = ()
) -> list[str]:
    """Commits the new files, `copied` as on disk, and those of the user's own that git does not have yet.

    Returns what to tell the user.
    """
    require_free(new)
    texts, notes = {path: read_text(path, MAX_BYTES) for path in theirs}, []
    root.mkdir(parents=True, exist_ok=True)
    if (root / ".git").exists():
        repo = Repo(Project(root))
        if ignored := next((path for path in theirs if _is_ignored(repo, path)), None):
            name = shown(ignored)
            raise BadInput(f"git ignores {name}, and a night needs it committed. Run: git add -f {shlex.quote(name)}")
    else:
        repo = Repo.start(root)
        notes.append(f"Started a git repository in {root}.")
        new = new if (root / ".gitignore").exists() else {**new, root / ".gitignore": ".env\n"}
    branch = repo.require_branch()
    with repo.writing():
        head = repo.tip("HEAD")
        added = {path: text for path, text in texts.items() if not head or repo.read(head, path) is None}
        repo.land(branch, repo.build([head] if head else [], {**new, **added}, f"{subject}\n", copied), head, new)
        if added or copied:
            repo.run("add", "--force", "--", *map(repo.name, [*added, *copied]))
    notes += [f"{shown(path)} was not in git, so it is committed with the agent, unchanged." for path in added]
    changed = repo.changed(theirs) if theirs else []
    return notes + [f"{shown(root / name)} has uncommitted changes. Commit them before a night." for name in changed]


def _is_ignored(repo: Repo, path: Path) -> bool:
    return bool(repo.ask("ls-files", "--others", "--ignored", "--exclude-standard", "--", repo.name(path)))
