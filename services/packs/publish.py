"""Signing an agent or a suite, and pushing it to a repository."""

import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from nightforge.errors import BadInput
from nightforge.services.packs import review
from nightforge.services.packs.audit import is_unchanged_since
from nightforge.services.packs.contents import PackContents
from nightforge.services.packs.manifest import (
    NAME,
    ClaimedAudit,
    PackFile,
    PackManifest,
    check_names,
    sign,
)
from nightforge.services.packs.repository import PackAddress, PackListing, PackRepository
from nightforge.spec.document import Spec
from nightforge.stores.history import History
from nightforge.stores.keys import as_text, signing_key
from nightforge.stores.project import locate
from nightforge.stores.repo import Repo
from nightforge.stores.spec_scores import audited_score
from nightforge.suite import Suite
from nightforge.text import count


@dataclass
class Publication:
    """What `pack` publishes. `pack` is its pinned address, once it is pushed."""

    name: str
    key: str
    files: list[str]
    left_out: list[str]
    cases: int = 0
    held_out: int = 0
    audit: ClaimedAudit | None = None
    pack: str | None = None
    notes: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        lines = [f"The pack {self.name} has {count(len(self.files), 'file')}:", *(f"  {name}" for name in self.files)]
        lines += [f"Left out: {name}" for name in self.left_out]
        if self.cases:
            lines.append(f"Held-out cases are published too: {self.held_out} of its {count(self.cases, 'case')}.")
        return lines + ([f"Its audit: {self.audit}."] if self.audit else []) + self.notes


class PackPublisher:
    """Makes a pack from the last commit. Nothing leaves the machine before `push`."""

    def __init__(self, agent: str | None, name: str | None, suite_only: bool, more: list[Path]) -> None:
        folder, project, agent_id = locate(agent)
        self._repo, self._spec, name = Repo(project), Spec.load(folder), name or agent_id + "-suite" * suite_only
        if not re.fullmatch(NAME, name):
            raise BadInput(f"A pack's name has only ASCII letters, digits, - and _, got {name!r}. Give another --name.")
        contents = PackContents(self._repo, self._spec, suite_only, [path.resolve() for path in more])
        files, key = contents.files(), signing_key(project)
        self.summary = summary = Publication(name, as_text(key.public_key()), sorted(files), contents.left_out)
        check_names(files)
        with TemporaryDirectory() as empty:  # refuse what `init --pack` would
            review.review(files, Path(empty).resolve())
        if suite := review.load_suite(files):
            summary.cases, summary.held_out = len(suite.training) + len(suite.held_out), len(suite.held_out)
        if not suite_only and not (suite and self._take_audit(suite, contents.paths)):
            summary.notes.append("It has no audit: no night has scored these very files on held-out cases.")
        self._signed = sign(name, files, summary.audit, key)

    def push(self, address: PackAddress, index: PackAddress | None) -> None:
        name, nobody = self.summary.name, f"Nightforge <nightforge@localhost> {int(time.time())} +0000"
        author = self._repo.ask("var", "GIT_COMMITTER_IDENT") or nobody
        if index:  # first, so that a wrong index does not leave the pack published under an error
            with PackRepository.fetched(index) as remote:
                self._require_ours(index, remote.entry(name))
        with PackRepository.fetched(address) as remote:
            self._require_ours(address, PackManifest.read(old) if (old := remote.pack(name)) else None)
            files = {f"packs/{name}/{path}": file for path, file in self._signed.items()}
            commit = remote.push(f"packs/{name}", files, f"Publish the pack {name}", author)
        self.summary.pack = str(PackAddress(address.url, name, commit))
        if index:
            with PackRepository.fetched(index) as remote:  # again, since it may be the pack's own repository
                self._require_ours(index, remote.entry(name))
                entry = PackListing(pack=self.summary.pack, key=self.summary.key).model_dump_json(indent=2) + "\n"
                path = f"index/{name}.json"
                remote.push(path, {path: PackFile(entry.encode())}, f"List the pack {name}", author)

    def _require_ours(self, address: PackAddress, old: PackManifest | PackListing | None) -> None:
        if old and old.key != self.summary.key:
            raise BadInput(f"{address.url} has {self.summary.name} under another key. Give another --name.")

    def _take_audit(self, suite: Suite, paths: list[Path]) -> bool:
        repo, spec = self._repo, self._spec
        audited = audited_score(History(repo.project), spec, suite.digest)
        if audited and is_unchanged_since(audited, repo, spec, paths):
            self.summary.audit = ClaimedAudit(**dict(audited), model=spec.model, objective=suite.objective_name)
        return bool(self.summary.audit)
