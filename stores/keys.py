"""A project's Ed25519 key. It signs receipts, tokens and cards."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, read_bytes, shown, write_atomically
from nightforge.stores.project import Project


def public_key_path(project: Project) -> Path:
    return project.root / ".nightforge" / "keys" / "public.pem"


def signing_key(project: Project) -> Ed25519PrivateKey:
    """Made on first use. A lost key is not replaced silently, since it signed what is there."""
    path, public = project.state("keys") / "private.pem", public_key_path(project)
    with project.lock("keys"):
        if not path.exists() and not public.exists() and not any(project.root.glob(".nightforge/receipts/*/*")):
            new = Ed25519PrivateKey.generate()
            _write_private(path, new.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()))
        if not (key := path.exists() and _private_key(path.read_bytes())):
            raise BadInput(
                f"{shown(path)} is missing or damaged. Restore it or, to start over with a new key, move keys/ and "
                "receipts/ out of .nightforge/."
            )
        if not public.exists():
            pem = key.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
            write_atomically(public, pem)
    return key


def install_signing_key(project: Project, pem: str, source: str) -> None:
    """Sign with this private key. `source` says where it came from. A project that has a key keeps it."""
    if not _private_key(data := f"{pem}\n".encode()):
        raise BadInput(f"{source} is not an Ed25519 private key. Make one with: openssl genpkey -algorithm ed25519")
    with project.lock("keys"):
        if not (path := project.state("keys") / "private.pem").exists():
            _write_private(path, data)
    signing_key(project)


def _write_private(path: Path, pem: bytes) -> None:
    path.parent.chmod(0o700)
    write_atomically(path, pem)
    path.chmod(0o600)


def _private_key(pem: bytes) -> Ed25519PrivateKey | None:
    try:
        key = forms.load_pem_private_key(pem, None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        return None
    return key if isinstance(key, Ed25519PrivateKey) else None


def read_public_key(path: Path) -> Ed25519PublicKey:
    try:
        key = forms.load_pem_public_key(read_bytes(path, MEGABYTE))
    except ValueError, UnsupportedAlgorithm:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise BadInput(f"{shown(path)} is not an Ed25519 public key. Give a copy of .nightforge/keys/public.pem.")
    return key


def as_text(data: bytes | Ed25519PublicKey) -> str:
    return urlsafe_b64encode(data if isinstance(data, bytes) else data.public_bytes_raw()).decode().rstrip("=")


def as_bytes(text: str) -> bytes:
    return urlsafe_b64decode(text + "==")


def as_key(text: str) -> Ed25519PublicKey:
    try:
        return Ed25519PublicKey.from_public_bytes(as_bytes(text))
    except ValueError:
        raise BadInput(f"{text[:60]!r} is not an Ed25519 public key, which has 43 characters.") from None


def is_signed(key: Ed25519PublicKey, signature: str, data: bytes) -> bool:
    try:
        key.verify(as_bytes(signature), data)
    except InvalidSignature, ValueError:
        return False
    return as_text(as_bytes(signature)) == signature  # base64 has several spellings of one value
