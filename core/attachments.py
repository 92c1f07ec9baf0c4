"""Images and PDFs: recognising them, measuring them, and the limits on their size."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import sha256
from io import BytesIO
from pathlib import Path

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, read_bytes, shown

PDF = "application/pdf"
MAX_BYTES, MAX_PAGES, MAX_SIDE = 20 * MEGABYTE, 100, 8000
"""Bytes and pages are of one request's attachments together, and an image counts as a page."""
TOKENS_PER_PAGE = 3000
"""The least that is allowed for a page's text, since a provider may read text that is only in a scan."""
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    PDF: rb"(\xef\xbb\xbf)?\s*%PDF-",
}
_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"}


@dataclass(frozen=True)
class Attachment:
    """An image or a PDF in a message. A file's content is read only when it is sent."""

    name: str
    media_type: str
    sha256: str
    size: int
    source: Path | bytes = field(repr=False)
    pixels: tuple[int, int] | None = None
    """An image's width and height. None for a PDF."""
    pages: int = 1
    text_tokens: int = 0
    """The most tokens that a PDF's text can make."""

    @classmethod
    def of(cls, name: str, data: bytes, where: str) -> Attachment:
        """Measure an image or a PDF, whose content and not its name says which it is."""
        if not (kind := media_type(data)):
            raise BadInput(f"{where} is not a PNG, JPEG, GIF, WebP or PDF. Save it as one of those.")
        plain = cls(name, kind, sha256(data).hexdigest(), len(data), data)
        try:
            return _measure_pdf(plain, data, where) if kind == PDF else _measure_image(plain, data, where)
        except BadInput:
            raise
        except Exception as error:  # the parsers raise many kinds
            problem = f"is damaged, too large or has a password ({type(error).__name__})"
            raise BadInput(f"{where} {problem}. Save a plain copy of it.") from None

    def read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        if sha256(data := read_bytes(self.source, MAX_BYTES)).hexdigest() != self.sha256:
            raise BadInput(f"{shown(self.source)} changed while it was in use. Run the command again.")
        return data

    def base64(self) -> str:
        return b64encode(self.read()).decode()

    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64()}"


def media_type(data: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)


def from_file(name: str, path: Path) -> Attachment | None:
    """None for a file that is not, and is not named as, an image or a PDF."""
    try:
        with path.open("rb") as file:
            if not media_type(file.read(32)) and path.suffix.lower() not in _SUFFIXES:
                return None
        status = path.stat()
    except OSError as error:
        raise BadInput(f"{shown(path)}: {error.strerror}. Check the path, or create the file.") from None
    return _measured_file(name, path, (status.st_ctime_ns, status.st_size))


def require_within_limits(attachments: Sequence[Attachment], where: str) -> None:
    if sum(attachment.size for attachment in attachments) > MAX_BYTES:
        raise BadInput(f"{where}: the images and PDFs are over {MAX_BYTES // MEGABYTE} MB together. Shrink them.")
    if sum(attachment.pages for attachment in attachments) > MAX_PAGES:
        raise BadInput(f"{where}: there are over {MAX_PAGES} images and PDF pages together. Leave some out.")


@lru_cache(4096)
def _measured_file(name: str, path: Path, version: object) -> Attachment:
    return replace(Attachment.of(name, read_bytes(path, MAX_BYTES), shown(path)), source=path)


def _measure_image(attachment: Attachment, data: bytes, where: str) -> Attachment:
    from PIL import Image

    with Image.open(BytesIO(data), formats=[attachment.media_type.removeprefix("image/")]) as image:
        if max(image.size) > MAX_SIDE:
            raise BadInput(f"{where} is {image.width} x {image.height} pixels. Scale it to {MAX_SIDE} a side or less.")
        if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO is a camera's JPEG with a preview
            raise BadInput(f"{where} is animated, and a model sees one frame at most. Save the frame that matters.")
        return replace(attachment, pixels=image.size)


def _measure_pdf(attachment: Attachment, data: bytes, where: str) -> Attachment:
    from pypdf import PdfReader

    pages = PdfReader(BytesIO(data)).pages
    if not 0 < len(pages) <= MAX_PAGES:
        raise BadInput(f"{where} has {len(pages)} pages. Give a PDF of 1 to {MAX_PAGES} pages.")
    tokens = sum(max(len(page.extract_text().encode(errors="replace")), TOKENS_PER_PAGE) for page in pages)
    return replace(attachment, pages=len(pages), text_tokens=tokens)
