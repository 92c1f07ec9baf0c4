"""The documents in an agent's references/ folder, as text and as chunks."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from io import BytesIO
from pathlib import Path

from nightforge.environment import scrub
from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, digest, not_utf8, read_bytes, shown
from nightforge.spec.config import RetrievalConfig
from nightforge.text import sentences

MAX_FILE, MAX_TOTAL, MAX_FILES = 50 * MEGABYTE, 200 * MEGABYTE, 20_000
_UNITS: dict[str, Callable[[str], list[str]]] = {
    "section": re.compile(r"^(?=#{1,6} )", re.MULTILINE).split,
    "paragraph": re.compile(r"\n[^\S\n]*\n").split,
    "sentence": sentences,
}


@dataclass(frozen=True)
class Document:
    """One file in references/."""

    name: str
    path: Path
    data: bytes

    @cached_property
    def key(self) -> str:
        return digest(self.name, sha256(self.data).hexdigest())

    @cached_property
    def text(self) -> str:
        lines = _READERS[self.path.suffix.lower()](self).replace("\xa0", " ").splitlines()
        return scrub("\n".join(map(str.rstrip, lines)))

    def chunks(self, config: RetrievalConfig) -> list[str]:
        """None is longer than `chunk_size`. A heading stays with what follows it."""
        from semantic_text_splitter import MarkdownSplitter, TextSplitter

        size, strategy = config.chunk_size, config.chunk_strategy
        if strategy == "semantic":
            return MarkdownSplitter(size).chunks(self.text)
        if strategy == "fixed":
            return TextSplitter(size, overlap=size // 8).chunks(" ".join(self.text.split()))
        units: list[str] = []
        for unit in filter(None, map(str.strip, _UNITS[strategy](self.text))):
            follows_heading = units and re.fullmatch(r"#{1,6} .*", units[-1])
            units.append(f"{units.pop()}\n{unit}" if follows_heading else unit)
        return [chunk for chunks in TextSplitter(size).chunk_all(units) for chunk in chunks]


class References:
    """An agent's reference documents, read once so that a night sees the same ones throughout."""

    def __init__(self, agent_folder: Path) -> None:
        self.folder = agent_folder / "references"
        named = {path.relative_to(self.folder).as_posix(): path for path in sorted(self.folder.rglob("*"))}
        files = {name: path for name, path in named.items() if path.is_file() and not re.search(r"(^|/)(\.|~\$)", name)}
        self.skipped = [name for name, path in files.items() if path.suffix.lower() not in _READERS]
        paths = {name: path for name, path in files.items() if path.suffix.lower() in _READERS}
        if len(paths) > MAX_FILES or sum(path.stat().st_size for path in paths.values()) > MAX_TOTAL:
            limits = f"{MAX_FILES:,} files or {MAX_TOTAL // MEGABYTE} MB"
            raise BadInput(f"{shown(self.folder)} is over the limit of {limits}. Move some documents out.")
        self.documents = [Document(name, path, read_bytes(path, MAX_FILE)) for name, path in paths.items()]
        self.digest = digest([document.key for document in self.documents])


def _plain(document: Document) -> str:
    try:
        return document.data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(document.path, error) from None


def _html(document: Document) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    converter = MarkdownConverter(
        heading_style="ATX", strip=["a", "img"], escape_underscores=False, escape_asterisks=False
    )
    try:
        return str(converter.convert_soup(BeautifulSoup(document.data, "html.parser")))
    except RecursionError:
        raise BadInput(f"{shown(document.path)}: its tags are nested too deeply. Save it as text.") from None


def _pdf(document: Document) -> str:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        text = "\n\n".join(page.extract_text() for page in PdfReader(BytesIO(document.data)).pages)
    except Exception as error:  # a damaged file can raise nearly anything
        raise BadInput(f"{shown(document.path)} cannot be read as a PDF ({error}). Export it again.") from None
    if not text.strip():
        raise BadInput(f"{shown(document.path)} holds no text. If it is a scan, run OCR on it, or move it out.")
    return text.encode(errors="replace").decode()


_READERS: dict[str, Callable[[Document], str]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx", ".txt", ".text", ".rst"), _plain),
    **dict.fromkeys((".html", ".htm"), _html),
    ".pdf": _pdf,
}
