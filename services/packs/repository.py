"""A repository of packs, or an index of them. It is never checked out, so no hook, filter or link takes effect."""

import os
import re
import subprocess
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from pydantic import BaseModel

from nightforge.environment import scrub
from nightforge.errors import BadInput, Unfinished
from nightforge.files import MEGABYTE
from nightforge.services.packs.manifest import NAME, Files, PackFile
from nightforge.text import one_line
from nightforge.validation import invalid_as

MAX_BYTES, MAX_FILES, MAX_DOWNLOAD, SECONDS = 50 * MEGABYTE, 2_000, 200 * MEGABYTE, 300
_URL = re.compile(r"(?:(?:https?|git)://[\w\[][^/@]*|(?:ssh|file)://(?:\w[\w.-]*@)?[\w\[\]:.-]*)/.*")
_SSH = re.compile(r"(?:\w[\w.-]*@)?\w[\w.-]*:(?!:|//|-).+")
_CONFIG = ("core.hooksPath=/dev/null", "fetch.unpackLimit=1", "gc.auto=0", "maintenance.auto=false")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "GIT_NO_LAZY_FETCH": "1",  # else a repository on this disk can name a command that fetches its missing objects
    "GIT_ALLOC_LIMIT": str(MAX_DOWNLOAD),
}


@dataclass(frozen=True)
class PackAddress:
    """`REPOSITORY#NAME@COMMIT`. The name and the commit may each be left out."""

    url: str
    name: str | None = None
    commit: str | None = None

    @classmethod
    def parse(cls, written: str) -> PackAddress:
        url, _, rest = written.partition("#")
        if not (picked := re.fullmatch(rf"({NAME})?(?:@([0-9a-f]{{40}}))?", rest)):
            raise BadInput(f"After the #, write NAME, NAME@COMMIT or @COMMIT, with all 40 digits. Got {rest!r}.")
        if not (url.isprintable() and (_URL.fullmatch(url) or _SSH.fullmatch(url))):
            if not url or not Path(url).is_dir():
                raise BadInput(
                    f"{re.sub('//.*@', '//...@', url)!r} is neither a git repository on this machine nor an https, ssh "
                    "or git address without a login in it. Correct it; git's credential helper supplies a login."
                )
            url = str(Path(url).resolve())
        return cls(url, picked[1], picked[2])

    @property
    def is_local(self) -> bool:
        return self.url.startswith(("/", "file:"))

    def __str__(self) -> str:
        return f"{self.url}#{self.name}@{self.commit}"


class PackListing(BaseModel):
    """An index's `index/NAME.json`: a pack's address with its commit, and the key that has to have signed it."""

    pack: str
    key: str


class PackRepository:
    """One commit of a git repository. `commit` is empty when the repository is."""

    def __init__(self, git_dir: Path, url: str = "") -> None:
        self._git_dir, self._url, self.commit = git_dir, url, ""

    @classmethod
    @contextmanager
    def fetched(cls, address: PackAddress) -> Iterator[PackRepository]:
        """A temporary copy of the address's commit, or else of the default branch's last."""
        with TemporaryDirectory(prefix="nightforge-pack-") as scratch:
            copy = cls(Path(scratch), address.url)
            if address.commit:
                copy._run("init", "--bare", "--template=")
                copy._run("fetch", "--depth=1", "--no-tags", "--no-recurse-submodules", address.url, address.commit)
                copy.commit = copy._run("rev-parse", "--verify", f"{address.commit}^{{commit}}").decode().strip()
            else:
                copy._run(
                    "clone", "--bare", "--depth=1", "--no-tags", "--no-local", "--template=", address.url, scratch
                )
                copy.commit = copy._run("rev-list", "-1", "--ignore-missing", "HEAD").decode().strip()
            yield copy

    def names(self) -> list[str]:
        listed = self._run("ls-tree", "-dz", "--name-only", self.commit, "packs/") if self.commit else b""
        return re.findall(rf"(?:^|\0)packs/({NAME})(?=\0)", listed.decode(errors="replace"))

    def pack(self, name: str) -> Files:
        return {path.removeprefix(f"packs/{name}/"): file for path, file in self.read(f"packs/{name}/").items()}

    def entry(self, name: str) -> PackListing | None:
        file = self.read(path := f"index/{name}.json").get(path)
        with invalid_as(BadInput, f"{self._url}, {path}:"):
            return PackListing.model_validate_json(file.data.removeprefix(BOM_UTF8)) if file else None

    def read(self, *paths: str) -> Files:
        """These files, and those in these folders. Their sizes are checked before any is read."""
        listing = self._run("ls-tree", "-rtlz", self.commit, *paths, most=5 * MEGABYTE) if self.commit else b""
        rows = [row.split("\t", 1) for row in listing.decode(errors="surrogateescape").split("\0") if row]
        found = {path: facts.split() for facts, path in rows if not facts.startswith("040000")}
        if odd := [path for path, (mode, *_, size) in found.items() if mode[:3] != "100" or not size.isdecimal()]:
            raise BadInput(f"{odd[0]!r} is a symbolic link or a submodule. A pack holds only plain files.")
        if len(found) > MAX_FILES or sum(int(size) for *_, size in found.values()) > MAX_BYTES:
            raise BadInput(f"The pack is over {MAX_FILES:,} files or {MAX_BYTES // MEGABYTE} MB. It has to be smaller.")
        wanted = "".join(f"{blob}\n" for _, _, blob, _ in found.values())
        blobs, files = BytesIO(self._run("cat-file", "--batch", stdin=wanted.encode())), {}
        for path, (mode, _, _, size) in found.items():
            blobs.readline()
            files[path] = PackFile(blobs.read(int(size) + 1)[:-1], mode == "100755")
        return files

    def push(self, path: str, files: Mapping[str, PackFile], subject: str, author: str) -> str:
        """Put these files in the place of `path` on the default branch, and return the commit. Never forces."""
        if self.read(path) == files:
            return self.commit
        branch = self._run("symbolic-ref", "HEAD").decode().strip()
        parent = f"from {self.commit}\n" if self.commit else ""
        stream = [f"commit {branch}\ncommitter {author}\ndata <<END\n{subject}\nEND\n{parent}D {path}\n".encode()]
        for name, file in files.items():
            mode = "100755" if file.executable else "100644"
            stream += [f"M {mode} inline {name}\ndata {len(file.data)}\n".encode(), file.data, b"\n"]
        self._run("fast-import", "--quiet", stdin=b"".join(stream))
        checked_out = "--receive-pack=git -c receive.denyCurrentBranch=updateInstead receive-pack"
        self._run("push", *[checked_out] * PackAddress(self._url).is_local, self._url, f"{branch}:{branch}")
        return self._run("rev-parse", branch).decode().strip()

    def _run(self, *args: str, stdin: bytes = b"", most: int = 0) -> bytes:
        """The system stops git once a file that it writes, its output included, is over the limit."""
        blocks = (most or MAX_DOWNLOAD) // 512
        limited = [] if args[0] == "push" else ["sh", "-c", f'ulimit -f {blocks}; exec "$@"', "sh"]
        options = ["--literal-pathspecs", *(word for one in _CONFIG for word in ("-c", one))]
        place = [] if args[0] == "clone" else [f"--git-dir={self._git_dir}"]
        with TemporaryFile() as out, TemporaryFile() as err:
            try:
                status = subprocess.run(
                    [*limited, "git", *options, *place, *args],
                    input=stdin,
                    stdout=out,
                    stderr=err,
                    env=os.environ | _ENVIRONMENT,
                    timeout=SECONDS,
                ).returncode
            except subprocess.TimeoutExpired:
                raise Unfinished(f"{self._url}: git {args[0]} took over {SECONDS} s. Try again.") from None
            out.seek(0)
            err.seek(0)
            if status:
                said = one_line(scrub(err.read(10_000).decode(errors="replace")), 600) or "it lists too many files"
                remedy = (
                    f"Check the address, your access, and that the repository is under {MAX_DOWNLOAD // MEGABYTE} MB"
                )
                raise Unfinished(f"{self._url}: git {args[0]} failed ({said}). {remedy}, and try again.")
            return out.read()
