"""Which of a project's committed files go into a pack, and under which names."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from nightforge.adapters.skill_files import SkillFiles
from nightforge.cli.scaffold import SPEC, SUITE
from nightforge.environment import Environment, scrub, without_keys
from nightforge.errors import BadInput
from nightforge.files import read_bytes, shown
from nightforge.services.packs import review
from nightforge.services.packs.manifest import PIN, Files, PackFile
from nightforge.services.packs.repository import MAX_BYTES, PackRepository
from nightforge.spec import layout
from nightforge.spec.data_strings import DataString
from nightforge.spec.document import Spec
from nightforge.spec.parts import Location
from nightforge.stores.project import agent_folders
from nightforge.stores.repo import Repo
from nightforge.user_code import find_module_file

_NEVER = re.compile(
    r"(^|/)(\.[^/]*|id_(rsa|ecdsa|ed25519)|[^/]*\.(env|pem|key|p12|pfx|pyc))$|(^|/)\.nightforge/"
    rf"|(^|/)({PIN}|AGENT_VERSE\.md|evals/(eval-log\.md|suggested\.json|labels\.json))$"
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY")


class PackContents:
    """An agent's folder or its evals/, with the files that they name. Those from elsewhere move into the folder."""

    def __init__(self, repo: Repo, spec: Spec, suite_only: bool, more: Iterable[Path]) -> None:
        self._repo, self._spec, self._root, self._folder = repo, spec, repo.project.root, spec.path.parent
        self._tracked = {self._root / name for name in repo.run("ls-files", "-z").split("\0") if name}
        home = self._folder / "evals" if suite_only else self._folder
        others = [folder for folder in agent_folders(home) if folder != self._folder]
        found = {path for path in self._under(home, *more) if not any(map(path.is_relative_to, others))}
        hidden = {path for path in found if path.is_relative_to(home) and "/." in f"/{path.relative_to(home)}"}
        needed = self._needed(suite_only, found - hidden) | {path for path in more if not path.is_dir()}
        self.paths = sorted(path for path in (found - hidden) | needed if not _NEVER.search(repo.name(path)))
        untracked = repo.run("ls-files", "-oz", "--directory", "--", str(home)).split("\0")
        self.left_out = [*map(repo.name, sorted((found | needed) - {*self.paths})), *filter(None, untracked)]
        if suite_only and self._folder / SUITE not in self.paths:
            raise BadInput(f"{shown(self._folder / SUITE)} is not committed, so there is no suite to pack.")

    def files(self) -> Files:
        """Refuses a file that differs from the last commit, or holds a secret."""
        self._repo.require_committed(self.paths)
        source = PackRepository(Path(self._repo.run("rev-parse", "--absolute-git-dir").strip()), str(self._root))
        source.commit = "HEAD"
        committed, files = source.read(*map(self._repo.name, self.paths)), dict[str, PackFile]()
        for place in (self._root, self._folder):
            Environment.load(place)
        for path in self.paths:
            file, name = committed.get(self._repo.name(path)), self._name(path)
            if not file or file.data.replace(b"\r", b"") != read_bytes(path, MAX_BYTES).replace(b"\r", b""):
                raise BadInput(f"{shown(path)} is missing, or git holds other bytes for it. Commit it, without LFS.")
            text = file.data.decode(errors="replace")
            if _PRIVATE_KEY.search(text) or (scrub if name == SPEC else without_keys)(text) != text:
                raise BadInput(f"{shown(path)} holds a key or password. Move that to .env, and commit the file.")
            if name in files:
                raise BadInput(f"{shown(path)} and another file would both be the pack's {name}. Rename one.")
            files[name] = PackFile(self._with_new_paths(text).encode()) if name == SPEC else file
        return files

    def _name(self, path: Path) -> str:
        """The project's root becomes the agent's folder, and a folder such as .claude loses its dot."""
        name = path.relative_to(self._folder) if path.is_relative_to(self._folder) else self._repo.name(path)
        return re.sub(r"(^|/)\.+(?=\w)", r"\1", str(name))

    def _under(self, *folders: Path) -> set[Path]:
        return {path for path in self._tracked if any(map(path.is_relative_to, folders))}

    def _folders(self) -> dict[str, Path]:
        settings = review.settings_of(self._spec)
        return {key: (self._folder / str(settings[key])).resolve() for key in review.FOLDER_SETTINGS if key in settings}

    def _needed(self, suite_only: bool, found: set[Path]) -> set[Path]:
        """The files that the spec, its settings and the suite name, and the modules that any Python file imports."""
        spec, places = self._spec, [self._folder / "evals", self._folder, *self._folders().values(), self._root]
        suite = {SUITE: PackFile(read_bytes(path, MAX_BYTES))} if (path := self._folder / SUITE).exists() else {}
        settings = review.unusual_in_suite(suite) + ([] if suite_only else review.unusual_settings(spec))
        words = {word for line in settings for word in re.findall(r"[\w./-]{1,200}", line.partition(":")[2])}
        named = {(place / word).resolve() for word in (*words, *review.case_files(suite)) for place in places}
        needed = (named & self._tracked) | set(_modules(words, places))
        if not suite_only:
            needed |= spec.files.keys() | {*_skill_files(spec)}
            needed |= self._under(*{self._folders().get("workspace", self._root)} - {self._root})
        waiting = list(needed | found)
        while waiting:
            file = waiting.pop()
            new = set(_modules(_imports(file), [*file.parents[:2], *places])) - needed
            needed |= new
            waiting += new
        return {path for path in needed if path.is_relative_to(self._root)} - ({spec.path} if suite_only else set())

    def _with_new_paths(self, text: str) -> str:
        spec, folder = self._spec, self._folder
        places = {f"parts.{name}": part.location for name, part in spec.placed.items()}
        places |= {
            key: Location(path) for key, path in [*self._folders().items(), ("source", spec.source_path)] if path
        }
        for key, place in places.items():
            if (moved := folder / self._name(place.path)) != place.path:
                front = layout.front_matter(text)[0] or layout.Span(0, 0)
                try:
                    value = DataString(front.of(text), key, is_json=False)
                    text = front.swap(text, value.write(Location(moved, place.name).written(folder)))
                except ValueError:
                    raise BadInput(f"{shown(spec.path)}: write `{key}` in the front matter, to pack it.") from None
        if folder != self._root and f"{self._repo.name(folder)}/" in str(review.unusual_settings(spec)):
            raise BadInput(f"{shown(spec.path)}: name the agent's files from its own folder, so that it can be moved.")
        return text


def _skill_files(spec: Spec) -> Iterable[Path]:
    return SkillFiles(spec, None).paths.values() if spec.source_path and spec.source_path.name == "SKILL.md" else ()


def _imports(file: Path) -> Iterator[str]:
    """The modules that a Python file may import, without the dots of a relative import."""
    with suppress(SyntaxError, OSError):
        for node in ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else b"")):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from (f"{getattr(node, 'module', '') or ''}.{one.name}".strip(".") for one in node.names)


def _modules(names: Iterable[str], places: list[Path]) -> Iterator[Path]:
    """The files of these modules, and of the packages that hold them."""
    for steps in (name.split(".") for name in names if re.fullmatch(r"\w+(\.\w+)*", name)):
        yield from filter(None, (find_module_file(".".join(steps[: n + 1]), places) for n in range(len(steps))))
