"""`init --pack`: fetching a pack, showing what it would run, and committing it once the user agrees."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files as package_files
from pathlib import Path

from pydantic import BaseModel

from nightforge.cli.console import tell
from nightforge.cli.scaffold import (
    SPEC,
    SUITE,
    NewAgent,
    commit_new,
    id_for,
    keyed_front_matter,
    require_free,
    root_for,
)
from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, read_bytes, shown
from nightforge.services.packs import review
from nightforge.services.packs.manifest import (
    NAME,
    PIN,
    ClaimedAudit,
    Files,
    PackFile,
    check_names,
    verify,
    write_files,
)
from nightforge.services.packs.repository import PackAddress, PackRepository
from nightforge.spec.document import Spec
from nightforge.stores.keys import as_key
from nightforge.stores.project import agent_folders, id_of
from nightforge.text import listed
from nightforge.validation import invalid_as

STARTERS = ("support", "extraction", "classification", "retrieval", "tool-use")
_PLAIN_SPEC = "---\nagent_id: new\nframework: anthropic-sdk\n---\n\n## [SYSTEM_PROMPT]\nAnswer the request.\n"


class PackPin(BaseModel):
    """pack-pin.json: where an installed pack came from, who signed it, and what they claim."""

    repository: str
    name: str
    commit: str
    key: str
    claimed_audit: ClaimedAudit | None

    def lines(self) -> list[str]:
        lines = [f"The pack is {PackAddress(self.repository, self.name, self.commit)}, signed by the key {self.key}."]
        if self.claimed_audit:
            lines.append(f"Its publisher claims, under that key: {self.claimed_audit}. Nothing here has measured that.")
        return list(map(review.visible, lines))


@dataclass
class InstalledPack(NewAgent):
    """What `init --pack` created. A starter has no pin."""

    pin: PackPin | None = None


def install(folder: Path, pack: str, index: str | None, key: str | None, agreed: bool) -> InstalledPack:
    """A suite or a starter may go to an agent that has no evals yet. Nothing is written until all is checked."""
    folder = folder.resolve()
    root, made = root_for(folder), InstalledPack(id_for(folder), folder)
    if pack.replace("_", "-") in STARTERS and not (index or key):
        files = _starter(pack)
        made.notes.append("A model wrote this starter's cases, about an imagined business. Add your own beside them.")
    else:
        made.pin, files = _fetch(pack, index, key, root)
        tell(*made.pin.lines())
    check_names(files)
    if not files.keys() & {SPEC, SUITE}:
        raise BadInput(f"The pack has neither {SPEC} nor {SUITE}. Tell its publisher.")
    is_agent = bool(made.pin) and SPEC in files
    host = Spec.load(folder) if (folder / SPEC).is_file() and not is_agent else None
    if host:
        made.agent_id, made.model = host.agent_id, host.model or ""
        files = {name: file for name, file in files.items() if name != SPEC}
        made.notes.append(f"Its {SPEC} is unchanged.")
        if not made.pin and "tools.py" in files:
            made.notes.append("List each function of tools.py there, under `python_tools`.")
    else:
        files = {**files, SPEC: PackFile(_own_spec(files, made, root, is_agent).encode())}
    pin = PIN if is_agent else f"evals/{PIN}"
    _require_room(folder, [*files, *[pin] * bool(made.pin)], host)
    lines = review.review(files, folder, host)
    if not host and (spec := review.read_spec(files, folder)):
        made.model = spec.model or ""
    if lines:
        _ask(lines, agreed)
    if suite := review.load_suite(files):
        made.cases, made.held_out = len(suite.training) + len(suite.held_out), len(suite.held_out)
    texts = {} if host else {folder / SPEC: files[SPEC].data.decode()}
    texts |= {folder / pin: made.pin.model_dump_json(indent=2, ensure_ascii=True) + "\n"} if made.pin else {}
    subject = f"Add the {'evals of' if host else 'agent'} {made.agent_id} from a pack"
    with _placed({name: file for name, file in files.items() if name != SPEC}, folder) as copied:
        made.notes += commit_new(root, texts, subject, copied=copied)
    return made


@contextmanager
def _placed(files: Files, folder: Path) -> Iterator[list[Path]]:
    """Writes the files, and takes them and their new folders away again if the commit fails."""
    paths = [folder / name for name in files]
    new = {place for path in paths for place in (path, *path.parents) if not place.exists()}
    try:
        write_files(files, folder)
        yield paths
    except BaseException:
        for place in sorted(new, reverse=True):
            with suppress(OSError):
                place.rmdir() if place.is_dir() else place.unlink()
        raise


def _starter(name: str) -> Files:
    home = Path(str(package_files("nightforge.services.packs"))) / "starters" / name.replace("-", "_")
    paths = (path for path in home.rglob("*.*") if path.suffix != ".pyc")
    return {path.relative_to(home).as_posix(): PackFile(path.read_bytes()) for path in paths}


def _fetch(pack: str, index: str | None, key: str | None, root: Path) -> tuple[PackPin, Files]:
    keys = [("--key", key)] if key and as_key(key) else []
    if index:
        address, listed_key = _look_up(pack, PackAddress.parse(index))
        keys.append(("the index", listed_key))
    elif re.fullmatch(NAME, pack) and not Path(pack).is_dir():
        raise BadInput(f"Give {pack} an --index, or a repository's address. The starters are: {', '.join(STARTERS)}.")
    else:
        address = PackAddress.parse(pack)
    with PackRepository.fetched(address) as remote:
        names = remote.names()
        if (name := address.name or (names[0] if len(names) == 1 else "")) not in names:
            remedy = "Add #NAME to its address" if names else "Its owner can publish one with `nightforge pack`"
            raise BadInput(f"{address.url} has these packs: {listed(names, 30) or 'none'}. {remedy}.")
        manifest, files = verify(name, remote.pack(name))
    pin = PackPin(
        repository=address.url, name=name, commit=remote.commit, key=manifest.key, claimed_audit=manifest.audit
    )
    for where, wanted in (*keys, *(() if key else _pinned_keys(root, pin))):
        if wanted != pin.key:
            raise BadInput(
                f"The pack {name} is refused: it is signed by {pin.key}, and {where} has {wanted!r}. If its publisher "
                "confirms a new key, give that as --key, with the repository's address."
            )
    return pin, files


def _look_up(name: str, index: PackAddress) -> tuple[PackAddress, str]:
    with PackRepository.fetched(index) as remote:
        if not (entry := re.fullmatch(NAME, name) and remote.entry(name)):
            raise BadInput(f"The index {index.url} has no pack named {name!r}. Its folder index/ lists them.")
    address = PackAddress.parse(entry.pack)
    if not address.commit or (address.is_local and not index.is_local):
        raise BadInput(f"The index gives {name} no commit, or a path on your machine. Tell whoever keeps it.")
    return address, entry.key


def _pinned_keys(root: Path, new: PackPin) -> Iterator[tuple[str, str]]:
    """The keys of this project's earlier installs of the same pack. None, if one of them has accepted the new key."""

    def origin(pin: PackPin) -> tuple[str, str]:
        return pin.repository.removeprefix("file://").rstrip("/").removesuffix(".git").rstrip("/"), pin.name

    keys: dict[str, str] = {}
    for path in (folder / name for folder in agent_folders(root) for name in (PIN, f"evals/{PIN}")):
        if path.is_file():
            with invalid_as(BadInput, f"{shown(path)} is damaged. Restore it from git:"):
                old = PackPin.model_validate_json(read_bytes(path, MEGABYTE))
            keys |= {shown(path): old.key} if origin(old) == origin(new) else {}
    yield from () if new.key in keys.values() else keys.items()


def _own_spec(files: Files, made: InstalledPack, root: Path, is_agent: bool) -> str:
    """Under the folder's name, and without the publisher's score or history. Only an agent's pack keeps its model."""
    if made.agent_id in map(id_of, agent_folders(root)):
        raise BadInput(f"An agent with the id {made.agent_id} exists already. Choose another folder name.")
    spec = review.read_spec(files, made.folder) or Spec(made.folder / SPEC, _PLAIN_SPEC)
    if SPEC not in files:
        made.notes.append(f"The pack is a suite, so {SPEC} starts with a plain prompt. Write your own there.")
    fresh = {"current_score": "0", "loop_iterations": "0", "last_improved": "null", "lineage": "[]"}
    front = {"agent_id": f'"{made.agent_id}"'} if is_agent else keyed_front_matter(made, root)
    text = spec.with_front_matter(front | {key: value for key, value in fresh.items() if key in spec.front_matter})
    renamed = review.read_spec({**files, SPEC: PackFile(text.encode())}, made.folder)
    if (
        not renamed
        or renamed.agent_id != made.agent_id
        or renamed.front_matter.get("current_score") not in (None, 0, "0")
    ):
        raise BadInput(f"The pack's {SPEC} needs agent_id and current_score as plain lines of its front matter.")
    return text


def _require_room(folder: Path, names: list[str], host: Spec | None) -> None:
    """A new agent's folder has nothing else, since the pack's settings could reach whatever it held."""
    require_free(folder / name for name in names)
    if (
        not host
        and folder.is_dir()
        and {path.name for path in folder.iterdir()} - {".git", ".gitignore", ".env", ".nightforge"}
    ):
        raise BadInput(f"{shown(folder)} is not empty. Give a new folder.")
    if linked := next((name for name in names if (folder / name).resolve() != folder / name), None):
        raise BadInput(f"{shown(folder / linked)} is behind a symbolic link. Choose another folder.")


def _ask(lines: list[str], agreed: bool) -> None:
    tell("This pack has code, commands, addresses or other settings that need your consent:", "", *lines, "")
    if agreed:
        return
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise BadInput("Nothing was installed or run. If you trust all of the above, add --yes.")
    tell("Its code would run as you, with your keys. Install it? [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("Nothing was installed or run.")
