"""A pack's files, and the signed list of them."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import Literal

import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ConfigDict

from nightforge.errors import BadInput
from nightforge.stores.keys import as_key, as_text, is_signed
from nightforge.stores.spec_scores import Audited
from nightforge.validation import invalid_as

MANIFEST, PIN = "pack.json", "pack-pin.json"
NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
_RESERVED = (MANIFEST, PIN, "agent.md", "agent_verse.md", "eval-log.md")


@dataclass(frozen=True)
class PackFile:
    """One file's content, and whether it may be run."""

    data: bytes
    executable: bool = False

    @property
    def fingerprint(self) -> str:
        return sha256(self.data).hexdigest() + " executable" * self.executable


type Files = Mapping[str, PackFile]
"""By their paths from the agent's folder."""


class ClaimedAudit(Audited):
    """What a publisher says that the pack's spec scored on the pack's held-out cases."""

    model: str | None
    objective: str

    def __str__(self) -> str:
        (low, high), model = self.interval, self.model or "its own code"
        measure = f"{self.objective}, {self.cases} held-out cases, {model}, {self.audited_at:%Y-%m-%d}"
        return f"a score of {self.score:.1f}, between {low:.1f} and {high:.1f} ({measure})"


class PackManifest(BaseModel):
    """pack.json. The signature is over the other fields, as RFC 8785 JSON."""

    model_config = ConfigDict(extra="forbid")

    format: Literal["nightforge-pack-1"]
    name: str
    files: dict[str, str]
    audit: ClaimedAudit | None
    key: str
    signature: str = ""

    @property
    def signed(self) -> bytes:
        return rfc8785.dumps(self.model_dump(mode="json", exclude={"signature"}))

    @classmethod
    def read(cls, files: Files) -> PackManifest:
        with invalid_as(BadInput, f"The pack's {MANIFEST} is damaged, or is for a later Nightforge:"):
            return cls.model_validate_json(files[MANIFEST].data if MANIFEST in files else b"{}")


def sign(name: str, files: Files, audit: ClaimedAudit | None, key: Ed25519PrivateKey) -> Files:
    """The files with their manifest."""
    listed = {path: file.fingerprint for path, file in sorted(files.items())}
    manifest = PackManifest(
        format="nightforge-pack-1", name=name, files=listed, audit=audit, key=as_text(key.public_key())
    )
    manifest.signature = as_text(key.sign(manifest.signed))
    return {**files, MANIFEST: PackFile(manifest.model_dump_json(indent=2).encode() + b"\n")}


def verify(name: str, signed: Files) -> tuple[PackManifest, Files]:
    """The manifest and the other files, if they are just as the manifest's key signed them under this name."""
    manifest, files = PackManifest.read(signed), {path: file for path, file in signed.items() if path != MANIFEST}
    found = {path: file.fingerprint for path, file in files.items()}
    changed = [path for path, _ in sorted(found.items() ^ manifest.files.items())]
    try:
        genuine = manifest.name == name and is_signed(as_key(manifest.key), manifest.signature, manifest.signed)
    except rfc8785.CanonicalizationError:
        genuine = False
    if changed or not genuine:
        culprit = changed[0] if genuine else MANIFEST
        raise BadInput(f"The pack {name} is refused: {culprit!r} was changed after signing. Tell its publisher.")
    return manifest, files


def check_names(files: Files) -> None:
    """Refuses a path that leaves the folder, is hidden as git's and other tools' settings are, or adds an agent."""
    alike = {path: PurePosixPath(unicodedata.normalize("NFKC", path).casefold()) for path in files}
    seen = {folder for path in alike.values() for folder in path.parents}
    for path, plain in alike.items():
        odd = not path.isprintable() or len(path.encode()) > 250 or re.search(r"(^|/)([./]|$)|\\", path)
        if odd or (plain.name in _RESERVED and path != "AGENT.md"):
            raise BadInput(f"A pack cannot hold a file named {path!r}. Its publisher has to rename or remove it.")
        if plain in seen:
            raise BadInput(f"The pack's {path!r} is another of its names on some systems. One has to be renamed.")
        seen.add(plain)


def write_files(files: Files, folder: Path) -> None:
    for path, file in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(file.data)
        (folder / path).chmod(0o755 if file.executable else 0o644)
