"""Git, through its plumbing: commits are built beside the user's index and work tree, never through them."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile

from nightforge.errors import BadInput, Busy, Unfinished
from nightforge.files import read_text, shown, write_atomically
from nightforge.spec.document import Spec
from nightforge.stores.project import Project
from nightforge.stores.working import WorkingState

os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # a missing git is reported below, not by a failed import
import git

Files = Mapping[Path, str]
LOCK_ATTEMPTS = 20
_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_CONFIG = (
    "core.fsync=all",
    "log.showSignature=false",
    "color.ui=false",
    "grep.patternType=basic",
    "i18n.logOutputEncoding=UTF-8",
    "trailer.separators=:",
)
"""Over the user's own settings, several of which change what git prints."""
_NOBODY = {"NAME": "Nightforge", "EMAIL": "nightforge@localhost"}


class Repo:
    """A project's git repository."""

    def __init__(self, project: Project) -> None:
        if not project.has_git:
            raise BadInput(f"{project.root} is not in a git repository. Run: git init, then commit the agent.")
        self.project, self._git = project, git.Git(project.root)

    @classmethod
    def start(cls, folder: Path) -> Repo:
        _execute(git.Git(folder), ["init", "--quiet"])
        return cls(Project(folder.resolve()))

    def run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        """What a git command prints. Waits a moment when one of the user's own holds git's lock."""
        for _ in range(LOCK_ATTEMPTS):
            status, out, err = _execute(self._git, args, stdin, env)
            if not status:
                return out
            if ".lock" not in err or "exists" not in err:
                raise Unfinished(f"git {args[0]} failed: {err.strip()}")
            time.sleep(0.1)
        raise Busy(f"git {args[0]} failed: {err.strip()}")

    def ask(self, *args: str) -> str | None:
        """What a git command prints, or None when it answers no."""
        status, out, _ = _execute(self._git, args)
        return None if status else out.strip()

    def name(self, path: Path) -> str:
        if not path.is_relative_to(self.project.root):
            raise BadInput(
                f"{path} is outside the repository {self.project.root}. Move it in, so edits can be committed."
            )
        return path.relative_to(self.project.root).as_posix()

    def branch(self) -> str | None:
        """The full name of the current branch, or None when HEAD is detached or a merge or rebase is under way."""
        folder = Path(self.run("rev-parse", "--absolute-git-dir").strip())
        return None if any((folder / mark).exists() for mark in _UNDER_WAY) else self.ask("symbolic-ref", "-q", "HEAD")

    def require_branch(self) -> str:
        if not (branch := self.branch()):
            raise BadInput(
                "HEAD is detached, or a merge or rebase is under way. Switch to a branch, or finish it first."
            )
        return branch

    def tip(self, ref: str) -> str | None:
        return self.ask("rev-parse", "--verify", "-q", f"{ref}^{{commit}}")

    def reaches(self, ref: str, commit: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", commit, ref) is not None

    def read(self, commit: str, path: Path) -> str | None:
        """A file's text in a commit, as a checkout would write it."""
        status, out, _ = _execute(self._git, ["cat-file", "--filters", f"{commit}:{self.name(path)}"])
        return None if status else out

    def path_at(self, commit: str, path: Path) -> Path:
        """Where a file of HEAD stood in an earlier commit, following renames."""
        names = self.run("log", "--follow", "--name-only", "-z", "--format=", "HEAD", "--", self.name(path)).split("\0")
        places = dict.fromkeys([path, *(self.project.root / name for name in names if name)])
        return next((place for place in places if self.read(commit, place) is not None), path)

    def spec_at(self, commit: str, path: Path) -> Spec | None:
        """An agent's spec in a commit, or None when that lacks it or one of its files."""

        def read(file: Path) -> str:
            if (text := self.read(commit, file)) is None:
                raise FileNotFoundError
            return text

        with suppress(FileNotFoundError):
            return Spec(path, read(path), read=read)
        return None

    def changed(self, paths: Iterable[Path]) -> list[str]:
        """Those of the paths that differ from HEAD, in the work tree or the index."""
        status = self.run(
            "status", "--porcelain", "-z", "--no-renames", "-uall", "--ignored", "--", *map(self.name, paths)
        )
        return [entry[3:] for entry in status.split("\0") if entry]

    def require_committed(self, paths: Iterable[Path]) -> None:
        if changed := self.changed(paths):
            names = " ".join(shown(self.project.root / name) for name in changed)
            raise BadInput(f"{names} has uncommitted changes. Commit them first: git add {names} && git commit")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One writer at a time in a repository; it first finishes what a crashed one began."""
        with self.project.lock("git"):
            self._finish_checkout()
            yield

    def build(self, parents: list[str], files: Files, message: str, copied: Iterable[Path] = ()) -> str:
        """A commit of the first parent's tree with these texts, and `copied` as on disk. No branch has it yet."""
        index = self.project.state("git") / "index"
        for leftover in index.parent.glob("index*"):
            leftover.unlink()
        env = {"GIT_INDEX_FILE": str(index)}
        self.run("read-tree", parents[0] if parents else "--empty", env=env)
        self.run("update-index", "-z", "--index-info", stdin=self._entries(parents[:1], files), env=env)
        if names := "".join(f"{self.name(path)}\0" for path in copied):
            self.run("update-index", "-z", "--add", "--stdin", stdin=names, env=env)
        tree = self.run("write-tree", env=env).strip()
        unknown = [role for role in ("AUTHOR", "COMMITTER") if not self.ask("var", f"GIT_{role}_IDENT")]
        identity = {f"GIT_{role}_{part}": value for role in unknown for part, value in _NOBODY.items()}
        return self.run(
            "commit-tree", tree, *(f"-p{parent}" for parent in parents), stdin=message, env=identity
        ).strip()

    def land(self, ref: str, commit: str, old: str | None, checkout: Files) -> None:
        """Move a branch from `old` to a commit, then bring these files in the work tree and index up to it."""
        if checkout:
            files = {self.name(path): [text_on_disk(path), text] for path, text in checkout.items()}
            self._working.put("checkout", {"ref": ref, "commit": commit, "files": files})
            self._working.sync()
        self.run("update-ref", "-m", "nightforge", ref, commit, old or "")
        self._finish_checkout()

    @cached_property
    def _working(self) -> WorkingState:
        return WorkingState(self.project)

    def _finish_checkout(self) -> None:
        if not (checkout := self._working.get("checkout")):
            return
        commit, names = checkout["commit"], list(checkout["files"])
        on_it = self.ask("symbolic-ref", "-q", "HEAD") == checkout["ref"] and self.reaches("HEAD", commit)
        if on_it and self.ask("diff", "--quiet", commit, "HEAD", "--", *names) is not None:
            for name, (old, new) in checkout["files"].items():
                if text_on_disk(path := self.project.root / name) == old:  # else the user has written since
                    write_atomically(path, new.encode(), scratch=self.project.state("git"))
            self.run("update-index", "-z", "--index-info", stdin=self.run("ls-tree", "-z", commit, "--", *names))
            self.ask("add", "--refresh", "--", *names)
        self._working.put("checkout", None)

    def _entries(self, parent: list[str], files: Files) -> str:
        listed = self.run("ls-tree", "-z", *parent, "--", *map(self.name, files)) if parent else ""
        old = {name: info.split() for info, _, name in (entry.partition("\t") for entry in listed.split("\0"))}
        entries = []
        for path, text in files.items():
            mode, _, blob = old.get(name := self.name(path), ("100644", "", ""))
            # Like `git add`, leave line ends alone in a file that was committed with CRLF.
            as_is = blob and "\r\n" in text and "\r\n" in self.run("cat-file", "blob", blob)
            made = self.run("hash-object", "-w", "--stdin", "--no-filters" if as_is else f"--path={name}", stdin=text)
            entries.append(f"{mode} {made.strip()}\t{name}\0")
        return "".join(entries)


def text_on_disk(path: Path) -> str | None:
    """None for a file that is missing or unreadable, which is not what the loop left there either."""
    with suppress(BadInput):
        return read_text(path, limit=2**30)
    return None


def _execute(
    tool: git.Git, args: Iterable[str], stdin: str = "", env: Mapping[str, str] | None = None
) -> tuple[int, str, str]:
    """Git runs in a session of its own, so that Ctrl-C or a kill of the night leaves no lock file of git's behind."""
    command = ["git", "--literal-pathspecs", "--no-optional-locks", *(f for one in _CONFIG for f in ("-c", one)), *args]
    with TemporaryFile() as given:
        given.write(stdin.encode())
        given.seek(0)
        try:
            status, out, err = tool.execute(
                command,
                istream=given,
                env=env,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
                start_new_session=True,
            )
        except git.GitCommandNotFound:
            raise BadInput("git is not installed, or not on PATH. Install it.") from None
    return status, out.decode(errors="replace"), err
