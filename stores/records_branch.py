"""The branch `nightforge-records` as a store of files. It shares no history with the user's branches."""

from collections.abc import Iterable, Mapping, Sequence

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE
from nightforge.stores.repo import Repo

BRANCH = "nightforge-records"
REF = f"refs/heads/{BRANCH}"
MOST_BYTES = 1000 * MEGABYTE
Blobs = dict[str, str]
"""Git's id of each file's content, by path."""
_SEPARATOR = "\x01"
"""JSON escapes this character, so no record holds it."""


class RecordsBranch:
    """This clone's records branch, and those that it has fetched from its remotes."""

    def __init__(self, repo: Repo) -> None:
        self._repo = repo

    def tips(self) -> list[str]:
        """The newest commits, this clone's own first. There are several if two clones have written unaware."""
        tips = self._repo.run("for-each-ref", "--format=%(objectname)", REF, f"refs/remotes/*/{BRANCH}").split()
        newest = self._repo.run("merge-base", "--independent", *tips).split() if len({*tips}) > 1 else tips
        return [tip for tip in dict.fromkeys(tips) if tip in newest]

    def files(self, commit: str, since: Sequence[str] = (), folder: str = ".") -> Blobs:
        """The files of a commit, less those that it has not changed since it parted from some others."""
        listed = self._repo.run("ls-tree", "-r", "-l", "-z", commit, "--", folder).split("\0")[:-1]
        entries = {path: info.split() for info, _, path in (entry.partition("\t") for entry in listed)}
        entries = {path: entry for path, entry in entries.items() if entry[1] == "blob"}
        if sum(int(size) for *_, size in entries.values()) > MOST_BYTES:
            raise BadInput(f"The branch {BRANCH} holds over {MOST_BYTES // MEGABYTE} MB. Remove its oldest nights.")
        old = self.files(base) if since and (base := self._repo.ask("merge-base", commit, *since)) else {}
        return {path: blob for path, (_, _, blob, _) in entries.items() if old.get(path) != blob}

    def read(self, blobs: Blobs) -> dict[str, str]:
        wanted = "".join(f"{blob}\n" for blob in blobs.values())
        texts = self._repo.run("cat-file", f"--batch={_SEPARATOR}", stdin=wanted).split(f"{_SEPARATOR}\n")[1:]
        if len(texts) != len(blobs):
            raise BadInput(f"The branch {BRANCH} holds a file that is not Nightforge's. Remove it there.")
        return {path: text.removesuffix("\n") for path, text in zip(blobs, texts, strict=True)}

    def commit(self, tips: Sequence[str], texts: Mapping[str, str], message: str) -> str:
        """Move this clone's branch to a commit that joins the tips and has these texts."""
        lines = [f"commit {REF}", "committer Nightforge <nightforge@localhost> now", _data(message)]
        lines += [f"{'merge' if place else 'from'} {tip}" for place, tip in enumerate(tips)]
        for place, tip in enumerate(tips[1:], 1):
            lines += [f"M 100644 {blob} {_quoted(path)}" for path, blob in self.files(tip, tips[:place]).items()]
        lines += [f"M 100644 inline {_quoted(path)}\n{_data(text)}" for path, text in texts.items()]
        self._repo.run("fast-import", "--quiet", "--date-format=now", stdin="\n".join(lines) + "\n")
        return self._repo.run("rev-parse", REF).strip()

    def shortened(self, tips: Iterable[str], folder: str) -> str | None:
        """A file in this folder from which some commit removed or changed a line, if there is one."""
        log = self._repo.run("log", "--format=", "--numstat", "-z", "--no-renames", "--cc", *tips, "--", folder)
        changes = (entry.split("\t", 2) for entry in log.split("\0") if entry.count("\t") > 1)
        return next((path for _, removed, path in changes if removed != "0"), None)


def _data(text: str) -> str:
    return f"data {len(text.encode())}\n{text}"


def _quoted(path: str) -> str:
    """In C's style, as fast-import takes it."""
    return '"' + "".join(f"\\{byte:03o}" for byte in path.encode()) + '"'
